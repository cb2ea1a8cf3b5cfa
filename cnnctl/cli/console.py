"""Shows progress and notices on stderr, as bars on a terminal and as plain lines in a pipe."""

import sys
import time
from collections.abc import Mapping
from typing import Any, Self

from cnnctl.backends.base import Backend
from cnnctl.backends.select import select_backend
from cnnctl.cli.failures import as_given, say
from cnnctl.core.reporter import Reporter
from cnnctl.program.precision import Precision
from cnnctl.reporting.scores import format_epoch
from cnnctl.training.schedules import Length

REFRESH_SECONDS = 0.1
QUIET_SECONDS = 0.3
"""Work that is done sooner shows no bar."""
EPOCH_LINES = 10
"""A run of many quick epochs shows at least this many of them, and fewer than twice as many."""
SILENT_SECONDS = 10
"""An epoch is shown anyway if none has been for this long."""


class Console(Reporter):
    """The reporter of the command line. Leaving its `with` block closes its progress bars."""

    def __init__(self) -> None:
        super().__init__()
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._bars: dict[str, Any] = {}
        self._length = Length(1, 1)
        self._shown_at = self._refreshed_at = 0.0
        self._unshown: Mapping[str, float] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close_bars()

    def backend(
        self, name: str, threads: int | None, precision: Precision | None = None, ranks: int = 1
    ) -> Backend:
        """Choose a back end, and say which."""
        backend = select_backend(name, threads, precision or "float32")
        each = ", in bfloat16" if backend.precision == "bfloat16" else ""
        each += f", on each of {ranks} MPI ranks" if ranks > 1 else ""
        self.notice(backend.notice or f"Back end: {backend.describe()}{each}")
        return backend

    def show(self, text: str) -> None:
        text = as_given(text)
        if self._bars:
            next(iter(self._bars.values())).write(text, file=sys.stderr)
        else:
            say(text)

    def progress(self, what: str, done: int, total: int) -> None:
        if not self._is_terminal:
            return
        if what not in self._bars:
            self._open_bar(what, total=total or None, unit="", delay=QUIET_SECONDS)
        self._bars[what].update(done - self._bars[what].n)
        if done == total:
            self._bars.pop(what).close()

    def training_began(self, step: int, total: int, per_epoch: int) -> None:
        self._length = length = Length(total, per_epoch)
        if self._is_terminal:
            epoch, batch = divmod(step, length.per_epoch)
            self._open_bar("epochs", total=length.epochs, initial=epoch, unit="epoch", smoothing=0)
            self._open_bar("batches", total=self._batches_in(epoch), initial=batch, unit="batch")

    def stepped(self, step: int, loss: float) -> None:
        if self._is_terminal:
            batches = self._bars["batches"]
            batches.set_postfix_str(f"loss {loss:.4g}", refresh=False)
            batches.update((step - 1) % self._length.per_epoch + 1 - batches.n)
            self._bars["epochs"].refresh()

    def epoch_ended(self, row: Mapping[str, float]) -> None:
        """Show every epoch of a short or a slow run, and else a few. log.csv has them all."""
        self._unshown, epoch, now = row, int(row["epoch"]), time.monotonic()
        if self._is_terminal and now - self._refreshed_at >= REFRESH_SECONDS:
            self._refreshed_at = now
            self._bars["epochs"].update(epoch - self._bars["epochs"].n)
            self._bars["batches"].initial = 0
            self._bars["batches"].reset(self._batches_in(epoch))
        stride = max(1, self._length.epochs // EPOCH_LINES)
        if epoch == 1 or epoch % stride == 0 or now - self._shown_at >= SILENT_SECONDS:
            self._show_epoch()

    def training_ended(self) -> None:
        self._close_bars()
        self._show_epoch()

    def _show_epoch(self) -> None:
        if self._unshown:
            self.show(format_epoch(self._unshown, self._length.epochs))
        self._unshown, self._shown_at = None, time.monotonic()

    def _batches_in(self, epoch: int) -> int:
        total, per_epoch = self._length
        return min(per_epoch, total - epoch * per_epoch) if epoch * per_epoch < total else per_epoch

    def _open_bar(self, name: str, **options: Any) -> None:
        from tqdm import tqdm

        self._bars[name] = tqdm(desc=name, leave=False, dynamic_ncols=True, miniters=1, **options)

    def _close_bars(self) -> None:
        while self._bars:
            self._bars.popitem()[1].close()

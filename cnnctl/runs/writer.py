"""Writes a run's config, log, checkpoint and model into its folder."""

import time

from cnnctl.config.document import format_config
from cnnctl.core.errors import HeldError, RunError
from cnnctl.core.files import replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.inference.spec import Model
from cnnctl.runs.checkpoint import write_checkpoint
from cnnctl.runs.folder import CHECKPOINT, CONFIG, LOG, RunFolder
from cnnctl.runs.model_file import MODEL_NAME, save_model
from cnnctl.runs.provenance import Provenance, write_provenance
from cnnctl.runs.resume import identity
from cnnctl.runs.setup import Setup
from cnnctl.training.state import Row, TrainState, Writer

FLUSH_SECONDS = 0.25


class RunWriter(Writer):
    """Writes a run's files as training goes. Only the first rank has one."""

    def __init__(self, folder: RunFolder, setup: Setup, reporter: Reporter) -> None:
        self._folder, self._setup, self._reporter = folder, setup, reporter
        self._pending: list[str] = []
        self._flush_at = 0.0
        self._has_provenance = False

    def begin(self, history: list[Row]) -> None:
        """Start the log again from `history`, dropping rows that a checkpoint does not cover."""
        self._folder.claim()
        plan = self._setup.plan
        scores = [f"{split}_{key}" for split in plan.splits for key in plan.metrics.logged]
        header = ",".join(["epoch", "step", "learning_rate", *scores])
        with replace_atomically(self._folder.path / LOG) as file:
            file.write("".join([f"{header}\n", *map(_line, history)]).encode())
        config = format_config(self._setup.config.written())
        with replace_atomically(self._folder.path / CONFIG) as file:
            file.write(config.encode(errors="backslashreplace"))

    def log(self, row: Row) -> None:
        self._pending.append(_line(row))
        if time.monotonic() >= self._flush_at:
            self.flush()

    def flush(self) -> None:
        self._flush_at = time.monotonic() + FLUSH_SECONDS
        text, path = "".join(self._pending), self._folder.path / LOG
        try:
            with path.open("ab") as file:
                self._pending.clear()
                file.write(text.encode())
        except PermissionError:
            # Excel holds a file on Windows. The rows wait, and the checkpoint has them too.
            self._reporter.notice(
                f"{path} is open in another program; close it to get its rows, which --resume "
                "also writes if the run has ended by then"
            )
        except OSError as error:
            raise RunError(f"cannot be written: {error.strerror}", file=path) from error

    def checkpoint(self, state: TrainState | None) -> None:
        setup = self._setup
        self._write_provenance()  # It comes first, since resuming from a checkpoint needs it.
        path = self._folder.path / CHECKPOINT
        try:
            write_checkpoint(path, state, setup.plan.spec, identity(setup))
        except HeldError:
            # An older checkpoint resumes to the same end, so this is no reason to stop.
            self._reporter.notice(
                f"{path} is open in another program, so it stays at an earlier step until closed"
            )

    def model(self, model: Model) -> None:
        self._write_provenance()
        try:
            save_model(model, self._folder.path / MODEL_NAME)
        except HeldError as error:
            if self._folder.has(CHECKPOINT):
                error.message += ", and --resume then finishes the run"
            raise

    def _write_provenance(self) -> None:
        """Write, once, the record of which samples the run trains and tests on."""
        if not self._has_provenance:
            dataset = self._setup.dataset
            write_provenance(self._folder.path, Provenance(dataset.history, dataset.held_out))
            self._has_provenance = True


def _line(row: Row) -> str:
    epoch, step, *numbers = row.values()
    return f"{epoch:.0f},{step:.0f}," + ",".join([f"{number:.7g}" for number in numbers]) + "\n"

"""Writes a run's config, log, checkpoint and model into its folder."""

import time
from pathlib import Path

from cnnctl.config.writing import format_config
from cnnctl.core.errors import RunError
from cnnctl.core.files import replace_atomically
from cnnctl.model.file import MODEL_NAME, save_model
from cnnctl.model.spec import Model
from cnnctl.runs.folder import CHECKPOINT, CONFIG, LOG
from cnnctl.runs.provenance import Provenance, write_provenance
from cnnctl.runs.resume import identity
from cnnctl.runs.setup import Setup
from cnnctl.training.checkpoint import Checkpoint, Row, write_checkpoint
from cnnctl.training.fit import Keeper, log_columns

FLUSH_SECONDS = 0.25


class FolderKeeper(Keeper):
    def __init__(self, folder: Path, setup: Setup, history: list[Row]) -> None:
        """Starts the log again from `history`, dropping rows that a checkpoint does not cover."""
        self._folder, self._setup = folder, setup
        self._pending: list[str] = []
        self._flush_at, self._has_provenance = 0.0, False
        with replace_atomically(folder / LOG) as file:
            header = ",".join(log_columns(setup.plan))
            file.write("".join([f"{header}\n", *map(_line, history)]).encode())
        with replace_atomically(folder / CONFIG) as file:
            file.write(format_config(setup.config.written()).encode(errors="backslashreplace"))

    def log(self, row: Row) -> None:
        self._pending.append(_line(row))
        if time.monotonic() >= self._flush_at:
            self.flush()

    def flush(self) -> None:
        self._flush_at = time.monotonic() + FLUSH_SECONDS
        text, path = "".join(self._pending), self._folder / LOG
        self._pending.clear()
        try:
            with path.open("a") as file:
                file.write(text)
        except OSError as error:
            raise RunError(f"cannot be written: {error.strerror}", file=path) from error

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        setup, dataset = self._setup, self._setup.dataset
        if not self._has_provenance:  # first, since a checkpoint resumes by it
            write_provenance(self._folder, Provenance(dataset.lineage, dataset.held_out))
            self._has_provenance = True
        write_checkpoint(self._folder / CHECKPOINT, checkpoint, setup.plan.spec, identity(setup))

    def model(self, model: Model) -> None:
        save_model(model, self._folder / MODEL_NAME)


def _line(row: Row) -> str:
    epoch, step, *numbers = row.values()
    return f"{epoch:.0f},{step:.0f}," + ",".join([f"{number:.7g}" for number in numbers]) + "\n"

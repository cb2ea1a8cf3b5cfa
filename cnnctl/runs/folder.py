"""The folder that a run writes, which no other run may touch."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, numbered
from cnnctl.core.shared_files import holding
from cnnctl.runs.model_file import MODEL_NAME
from cnnctl.runs.provenance import FINGERPRINTS

RUNS = Path("runs")
CONFIG, LOG, CHECKPOINT, CURVES = "config.json", "log.csv", "checkpoint.npz", "curves.png"
REPORT, FOLDS, RESULT = "report.html", "folds.csv", "result.json"
HELD_OUT = "held_out.csv"
LOCK = ".lock"


def fold_name(fold: int) -> str:
    """Return the name of a fold's folder. Names count from 1."""
    return f"fold-{fold + 1}"


RUN_FILES = (
    MODEL_NAME,
    CHECKPOINT,
    LOG,
    CONFIG,
    CURVES,
    REPORT,
    FOLDS,
    FINGERPRINTS,
    RESULT,
    HELD_OUT,
    fold_name(0),
)


class RunFolder:
    """A run's folder. It is made only by `claim`, so that a refused config leaves none behind."""

    def __init__(self, out: Path | None, name: str, resume: bool) -> None:
        self.path = out or RUNS / name
        self.resume = resume
        self._is_chosen = out is not None
        self._is_claimed = False
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def check(self, has_folds: bool) -> None:
        """Refuse a wrong destination early, before the data is loaded."""
        if self.resume:
            self._require_run(has_folds)
        elif self._is_chosen:
            self._require_free()

    def claim(self) -> None:
        """Create the folder, and hold it against other processes."""
        if self._is_claimed:
            return
        try:
            if self._is_chosen:
                self.path.mkdir(parents=True, exist_ok=True)
            else:
                self._create_numbered()
            self._is_claimed = self._held.enter_context(holding(self.path / LOCK))
        except OSError as error:
            message = f"cannot be made a run folder: {error.strerror}; choose another with --out"
            raise InputError(message, file=self.path) from error
        if not self._is_claimed:
            raise InputError("is in use by a run that is still going", file=self.path)
        if not self.resume:
            self._require_free()
        clear_partials(self.path, RUN_FILES)

    def _create_numbered(self) -> None:
        """Create the folder, adding -2, -3 and so on to its name while that is taken."""
        self.path.parent.mkdir(exist_ok=True)
        for name in numbered(self.path.name):
            self.path = self.path.with_name(name)
            with suppress(FileExistsError):
                self.path.mkdir()
                return

    def _require_free(self) -> None:
        found = [name for name in RUN_FILES if self.has(name)]
        if self.has(LOG) or self.has(fold_name(0)):
            remedy = "choose another --out, or continue that run with --resume"
            raise InputError(f"already holds a run; {remedy}", file=self.path)
        if found:
            remedy = "which a run would overwrite; choose another --out"
            raise InputError(f"already holds {found[0]}, {remedy}", file=self.path)

    def _require_run(self, has_folds: bool) -> None:
        if not self._is_chosen:
            raise InputError("needs --out, to name the run to continue", place="--resume")
        if not any(self.has(name) for name in (CHECKPOINT, LOG, LOCK, fold_name(0))):
            remedy = "leave out --resume to start one"
            raise InputError(
                f"holds no run, so no {CHECKPOINT} to resume; {remedy}", file=self.path
            )
        if self.has(MODEL_NAME) and not self.has(CHECKPOINT):
            remedy = f"to go on from its {MODEL_NAME}, name that in network.weights"
            raise InputError(f"has no {CHECKPOINT} to resume; {remedy}", file=self.path)
        has_begun = self.has(LOG) or self.has(fold_name(0))
        if has_begun and self.has(fold_name(0)) != has_folds:
            raise InputError("cannot resume, since data.folds has changed", file=self.path)

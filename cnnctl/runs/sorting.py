"""`predict --sort`: copying pictures into a folder for each predicted class."""

import filecmp
import os
import shutil
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.files import FORBIDDEN_ON_WINDOWS, folded, numbered, replace_atomically
from cnnctl.data.stream import InputStream
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import ModelSpec

OPTION = "--sort"
NO_LABEL = "no label"
VERDICTS = ("normal", "anomalous")
MAX_NAME_CHARACTERS = 50
"""Each character may take 4 of the 255 bytes that a name can have."""


class Sorter:
    """Copies each predicted picture to its class's folder. It never moves or overwrites a file."""

    def __init__(self, spec: ModelSpec, inputs: InputStream, folder: Path) -> None:
        self._labels = spec.postprocessing.python_results(spec.network).get("labels")
        if not self._labels and VERDICTS[1] not in spec.postprocessing.decision_columns:
            raise InputError("needs a model that gives each picture a class", place=OPTION)
        if folder.exists() and not folder.is_dir():
            raise InputError(f"found the file {folder}; name a folder", place=OPTION)
        self._files: dict[str, str] = {}
        for name, path in zip(
            inputs.picture_names(), map(str, inputs.picture_paths()), strict=True
        ):
            if self._files.setdefault(name, path) != path:
                raise InputError(f"cannot tell apart two pictures called {name}", place=OPTION)
        classes = [*spec.postprocessing.classes, NO_LABEL] if self._labels else list(VERDICTS)
        self._folders = {label: folder / name for label, name in folder_names(classes).items()}
        self.copied = 0

    def add(self, predictions: Predictions) -> None:
        """Copy a batch's pictures. One with several labels is copied for each."""
        if self._labels:
            answers = self._labels(predictions.outputs)
        else:
            answers = [VERDICTS[flag] for flag in predictions.columns()[VERDICTS[1]]]
        for name, answer in zip(predictions.names, answers, strict=True):
            for label in [answer] if isinstance(answer, str) else answer or [NO_LABEL]:
                self._copy(Path(self._files[str(name)]), self._folders[label])

    def _copy(self, file: Path, folder: Path) -> None:
        """Copy a file under the first free name, unless the folder has that very file already."""
        if not file.is_file():
            raise InputError(f"is part of a larger file, so {OPTION} cannot copy it", file=file)
        folder.mkdir(parents=True, exist_ok=True)
        for stem in numbered(file.stem):
            copy = folder / f"{stem}{file.suffix}"
            if not os.path.lexists(copy):
                with file.open("rb") as source, replace_atomically(copy) as target:
                    shutil.copyfileobj(source, target)
                os.utime(copy, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
                self.copied += 1
                return
            if copy.is_file() and filecmp.cmp(file, copy, shallow=False):
                return


def folder_names(classes: list[str]) -> dict[str, str]:
    """Return a visible folder name for each class, which is valid and distinct on every system."""

    def safe(name: str) -> str:
        allowed = FORBIDDEN_ON_WINDOWS.sub("_", name[:MAX_NAME_CHARACTERS]) or "_"
        return f"_{allowed[1:]}" if allowed.startswith(".") else allowed

    names, taken = {}, set()
    # Classes whose names need no change come first, so that they keep them.
    for label in sorted(dict.fromkeys(classes), key=lambda label: safe(label) != label):
        names[label] = next(name for name in numbered(safe(label)) if folded(name) not in taken)
        taken.add(folded(names[label]))
    return names

"""A run as its folder holds it, whether it ended, was stopped, or left only a model file."""

import os
import re
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from cnnctl.config.source import read_config
from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.config import PATH_KEYS, SourceConfig
from cnnctl.inference.spec import Model
from cnnctl.runs.folder import CHECKPOINT, CONFIG, fold_name
from cnnctl.runs.model_file import MODEL_NAME, load_model
from cnnctl.runs.provenance import Provenance, read_provenance
from cnnctl.runs.result import read_result
from cnnctl.tasks import task_of
from cnnctl.tasks.base import Task

FROM_WINDOWS = re.compile(r"(^|/)([A-Za-z]:|\\)\\")


class Place(NamedTuple):
    """Where some samples lie: one split of a source, and how it is read."""

    source: SourceConfig
    split: SplitName
    skip_unreadable: bool
    cache: str | None

    @property
    def address(self) -> tuple[object, ...]:
        """A key that is equal for places with the same samples, whichever columns are read."""
        source = self.source
        paths = (getattr(source, key) for key in PATH_KEYS)
        return (*paths, source.sheet, source.split_column, self.split)


@dataclass(frozen=True, eq=False)
class SavedRun:
    """A model, with what its run folder says of how it was made."""

    name: str
    file: Path
    model: Model
    provenance: Provenance
    config: Config | None
    """The run's config. Paths inside `home` are cut to file names, so that runs agree on them."""
    result: dict[str, Any] | None
    folds: list["SavedRun"]
    home: Path
    """The run folder, which for a fold is that of the whole run."""
    moved_to: Path | None
    """Where the user says that the data is now."""

    @property
    def task(self) -> Task:
        return task_of(self.model.spec)

    @property
    def tested(self) -> list["SavedRun"]:
        """The runs whose models have samples held out: the folds, or else this run itself."""
        return self.folds or [self]

    @property
    def is_finished(self) -> bool:
        has_own_model = all(fold.file != self.file for fold in self.folds)
        was_stopped = self.result and self.result["stopped"]
        return has_own_model and self.file.name != CHECKPOINT and not was_stopped

    @property
    def test_place(self) -> Place | None:
        if (found := self.provenance.held_out) is None:
            return None
        return Place(found.source, found.role, found.skip_unreadable, found.cache)

    def place_of(self, split: SplitName, source: SourceConfig | None = None) -> Place | None:
        """Return a split of `source` or of the training source, if the run has a config."""
        if not (data := self.config.data if self.config else None):
            return None
        return Place(
            (source or data.train).resolved(self.home), split, data.skip_unreadable, data.cache
        )

    @property
    def validation_place(self) -> Place | None:
        if not (data := self.config.data if self.config else None):
            return None
        source = (data.validation or data.train).resolved(self.home)
        if self.moved_to and not Path(source.inputs).exists():
            source = _moved(source, self.moved_to)
        return self.place_of("train" if data.validation_rate else "validation", source)


def open_run(path: Path, data: Path | None = None, home: Path | None = None) -> SavedRun:
    """Open a run folder or a model file.

    `data` is where its data is now, if that has moved. `home` is the folder of the run that this is
    a fold of.
    """
    folder = path if path.is_dir() else path.parent
    folds = []
    home = home or folder.resolve()
    file = _model_in(path) if path.is_dir() else path
    belongs_to_folder = file is None or file.name in (MODEL_NAME, CHECKPOINT)
    if belongs_to_folder:
        folders = takewhile(_model_in, (folder / fold_name(fold) for fold in count()))
        folds = [open_run(each, data, home) for each in folders]
    if not (file := file or (folds[-1].file if folds else None)):
        raise InputError(f"holds no {MODEL_NAME}; name a run folder or a model file", file=path)
    model, provenance = load_model(file), read_provenance(file)
    # A model that was copied into a folder has nothing to do with a config that lies there.
    belongs_to_folder &= bool(provenance.history.splits.size or not model.spec.lineage)
    has_config = belongs_to_folder and (file.parent / CONFIG).exists()
    config = read_config(file.parent / CONFIG).config if has_config else None
    if held_out := provenance.held_out:
        source = _moved(held_out.source, data) if data else _kept_in(home, held_out.source)
        provenance = provenance._replace(held_out=held_out.model_copy(update={"source": source}))
    if config and config.data:
        sources = {name: getattr(config.data, name) for name in SPLIT_NAMES}
        named: dict[str, SourceConfig] = {
            name: _by_name(_kept_in(home, each), home) for name, each in sources.items() if each
        }
        config = config.model_copy(update={"data": config.data.model_copy(update=named)})
    result = read_result(folder) if belongs_to_folder and file.name == MODEL_NAME else None
    return SavedRun(str(path), file, model, provenance, config, result, folds, home, data)


def _model_in(folder: Path) -> Path | None:
    """Return a folder's model file or, for a run that was killed, its checkpoint."""
    files = (folder / name for name in (MODEL_NAME, CHECKPOINT))
    return next((file for file in files if file.exists()), None)


def _paths(source: SourceConfig) -> dict[str, Path]:
    """Return a source's paths by their keys, even if they were written on Windows."""
    return {
        key: Path(path.replace("\\", "/") if FROM_WINDOWS.search(path) else path)
        for key in PATH_KEYS
        if (path := getattr(source, key))
    }


def _kept_in(home: Path, source: SourceConfig) -> SourceConfig:
    """Look for missing files in the run folder, which holds any data given from Python."""
    gone = {key: home / path.name for key, path in _paths(source).items() if not path.exists()}
    return source.model_copy(update={key: str(path) for key, path in gone.items() if path.exists()})


def _by_name(source: SourceConfig, home: Path) -> SourceConfig:
    """Cut the paths of files in the run folder to their names."""
    inside = {key: path.name for key, path in _paths(source).items() if path.parent == home}
    return source.model_copy(update=inside)


def _moved(source: SourceConfig, data: Path) -> SourceConfig:
    """Move a source's inputs to `data`, and its other files too if they have moved along."""
    if not data.exists():
        raise InputError("no such file or folder", file=data)
    update, paths = {"inputs": str(data.resolve())}, _paths(source)
    for key, path in paths.items():
        if path.anchor.lower() == paths["inputs"].anchor.lower():
            there = os.path.normpath(data.resolve() / os.path.relpath(path, paths["inputs"]))
            update[key] = there if Path(there).exists() else str(path)
    return source.model_copy(update=update)

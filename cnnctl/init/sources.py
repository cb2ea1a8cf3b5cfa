"""The `data` sources and the task for the paths that a user names."""

from pathlib import Path

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.arrays.series import SeriesFile, is_series_file
from cnnctl.data.arrays.source import open_arrays, series_parts
from cnnctl.data.collection import Collection, role_of
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import entries, is_image_name
from cnnctl.data.images.source import open_folders
from cnnctl.data.opening import kind_of, read_side
from cnnctl.data.tables.dialect import open_table
from cnnctl.data.tables.image_names import find_file_column
from cnnctl.data.tables.numbers import Notation
from cnnctl.data.tables.source import TargetCells
from cnnctl.data.tables.suspects import sample_columns
from cnnctl.init.draft import Draft, Fields
from cnnctl.init.labelled_folders import (
    as_whole_folder,
    refuse_unread_labels,
    spans_parts,
    training_labels,
)
from cnnctl.init.table_source import describe_table
from cnnctl.init.targets import (
    as_numbers_if_possible,
    settle_task,
    wants_targets,
)
from cnnctl.tasks import TaskName
from cnnctl.tasks.good_labels import is_good_name

LABEL_TABLES = (".csv", ".tsv")


def choose_sources(
    draft: Draft,
    path: Path,
    targets: list[str],
    task: TaskName | None,
    test: Path | None,
    reading: Fields | None = None,
) -> None:
    """Fill in the draft's task and sources. `reading` has keys such as `sheet`."""
    folder = path.resolve()
    labels, has_parts = training_labels(draft, folder, task, targets)
    path = labels or _label_table(folder, bool(targets))
    source: Fields = {"inputs": str(path)}
    source |= {key: value for key, value in (reading or {}).items() if value is not None}
    draft.sources["train"] = source
    if kind_of(path) == "table":
        describe_table(draft, source, targets, task, test is not None or has_parts)
        if has_parts or (labels and spans_parts(source)):
            as_whole_folder(source, folder, bool(targets))
    else:
        _describe_other(draft, source, targets, task)
    if test is not None:
        draft.sources["test"] = _test_source(source, _label_table(test.resolve(), "file" in source))
    elif is_series_file(path):
        parts = series_parts(path.parent, path.stem)
        if parts.get("train") == path and "test" in parts:
            draft.sources["test"] = {"inputs": str(parts["test"])}
            draft.explain("split", f"the set's own, with {parts['test'].name} to test on")


def _label_table(path: Path, is_wanted: bool) -> Path:
    """The table in a folder whose images are labelled by it, or else the path itself."""
    if kind_of(path) != "images" or not path.is_dir():
        return path
    folders, files = entries(path)
    tables = [name for name in files if name.lower().endswith(LABEL_TABLES)]
    if not tables or (not is_wanted and _has_class_folders(path, folders)):
        return path
    if len(tables) > 1:
        raise InputError(f"holds the tables {listing(tables)}; name the one to use", file=path)
    return path / tables[0]


def _has_class_folders(path: Path, folders: list[str]) -> bool:
    parts = [name for name in folders if role_of(name) == "train"]
    if parts and not any(map(is_image_name, entries(path / parts[0])[1])):
        return True
    return sum(role_of(name) is None for name in folders) > 1


def _describe_other(
    draft: Draft, source: Fields, targets: list[str], task: TaskName | None
) -> None:
    """Arrays, for which `--target` names a file, and folders of images."""
    path = Path(source["inputs"])
    if kind_of(path) == "images":
        if targets or not path.is_dir():
            raise InputError(
                "give a folder of class folders, or a table of image names with --target", file=path
            )
        parts = open_folders(path, wants_targets(task), Reporter())
    else:
        parts = open_arrays(SourceConfig(inputs=str(path)), with_targets=not targets)
    first = parts.get("train") or next(iter(parts.values()))
    raw = first.targets
    if targets:
        if len(targets) > 1 or not Path(targets[0]).is_file():
            raise InputError("has no columns; for arrays, --target names a file", file=path)
        source["targets"] = str(Path(targets[0]).resolve())
        raw = read_side(Path(targets[0]), TargetCells(), Reporter())
    values = None if raw is None else raw.values
    if kind_of(path) == "images" and not task and _are_good(first, parts.get("test")):
        draft.task = "anomaly"
        draft.explain("task", "anomaly (there are only good pictures to train on)")
        return
    if kind_of(path) == "images" and not task and (values is None or len(np.unique(values)) < 2):
        refuse_unread_labels(path)
    if values is not None and kind_of(path) == "images" and not task:
        draft.explain("task", "classification (a folder for each class)")
        return
    if values is not None and isinstance(first.inputs, SeriesFile) and not (task or targets):
        draft.task = "classification" if values.dtype.kind == "U" else "regression"
        draft.explain("task", f"{draft.task} (as the file's header says)")
        return
    if values is not None and values.dtype.kind == "U" and targets:
        values = as_numbers_if_possible(values, [Notation()] * values.shape[1])
    settle_task(draft, task, values, values is not None and values.dtype.kind in "iu")


def _are_good(train: Collection, test: Collection | None) -> bool:
    """By their folder's name or, if they lie loose, by that of a folder in the test part."""
    if train.targets:
        return all(map(is_good_name, train.targets.labels({})[0]))
    return bool(test and test.targets and any(map(is_good_name, test.targets.labels({})[0])))


def _test_source(train: Fields, path: Path) -> Fields:
    """A test table finds its columns by the training table's names, so it needs just its images."""
    source: Fields = {"inputs": str(path)}
    if "file" in train and kind_of(path) == "table":
        table = open_table(SourceConfig(inputs=str(path)), Reporter())
        position = table.position(train["file"])
        if found := find_file_column(table, sample_columns(table), [position], "test"):
            source["folder"] = str(found[1])
    return source

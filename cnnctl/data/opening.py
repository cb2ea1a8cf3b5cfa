"""Telling what kind of source a path is, and opening it."""

import difflib
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.archives import source_on_disk
from cnnctl.data.arrays.files import is_array_file
from cnnctl.data.arrays.series import SeriesFile, is_series_file
from cnnctl.data.arrays.source import array_files, open_arrays, read_side_array
from cnnctl.data.collection import SPLIT_NAMES, Collection, SplitName, TableRows, roles_in
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import ImageFiles, entries, is_image_name
from cnnctl.data.images.source import by_part_folders, groups_in_names, open_folders
from cnnctl.data.tables.picture_rows import one_row_each
from cnnctl.data.tables.source import (
    TableLayout,
    TargetCells,
    open_training_table,
    read_side_table,
    table_collection,
)
from cnnctl.data.tables.table import Table, is_table_file
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import RawTargets

Kind = Literal["arrays", "table", "images"]

TABLE_KEYS = (
    "target",
    "file",
    "folder",
    "ignore",
    "text",
    "dates",
    "sheet",
    "delimiter",
    "header",
    "skip_rows",
    "time",
    "split_column",
)
OTHER_FORMATS = {
    "save it as CSV, xlsx, Parquet or JSON Lines": (".numbers", ".arff", ".feather"),
    "unpack it and give the folder": (".tar", ".tgz", ".xz", ".7z", ".rar"),
    "save its arrays with numpy.savez": (".pkl", ".pickle", ".pt", ".h5", ".hdf5", ".mat"),
}
JSON_ESCAPES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
r"""A config's "data\train" is valid JSON, with a tab in it."""


@dataclass(frozen=True)
class Opened:
    """A source's parts. One that has no parts of its own has just "train"."""

    parts: dict[SplitName, Collection]
    layout: TableLayout | None
    table: Table | None

    def role_for(self, wanted: SplitName) -> SplitName:
        """Return the split to use where the source is given as `wanted`."""
        return next(role for role in (wanted, "test", "train") if role in self.parts)


def kind_of(path: Path) -> Kind:
    """Return what a path holds, by its name. A file of an unknown kind is tried as a table."""
    require_present(path)
    if path.is_dir():
        folders, files = entries(path)
        # An archive's folder has a picture of the series beside them.
        series, images = (
            sum(is_series_file(Path(name)) for name in files),
            sum(map(is_image_name, files)),
        )
        if series > max(len(folders), images - 1):
            return "arrays"
        return "arrays" if len(array_files(path)) > len(folders) and not images else "images"
    if is_array_file(path) or is_series_file(path):
        return "arrays"
    for advice, suffixes in OTHER_FORMATS.items():
        if path.name.lower().removesuffix(".gz").endswith(suffixes):
            raise InputError(f"this format is not read; {advice}", file=path)
    return "images" if is_image_name(path.name) else "table"


def require_present(path: Path) -> None:
    try:
        path.stat()
    except (OSError, ValueError) as error:
        if (shown := str(path).translate(JSON_ESCAPES)) != str(path):
            message = "no such file or folder; in JSON, write a backslash twice, or use / in paths"
            raise InputError(message, file=shown) from None
        if not isinstance(error, FileNotFoundError):
            reason = getattr(error, "strerror", error)
            raise InputError(f"cannot be read: {reason}", file=path) from error
        siblings = [sibling.name for sibling in islice(path.parent.glob("*"), 1000)]
        nearest = difflib.get_close_matches(path.name, siblings, 1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"no such file or folder{hint}", file=path) from None


def open_source(
    source: SourceConfig,
    target_reader: TargetReader,
    reporter: Reporter,
    like: TableLayout | None = None,
    skip_unreadable: bool = False,
    cache: str | None = None,
) -> Opened:
    """Find a source's parts and their targets. A table's columns are matched to `like`."""
    source = source_on_disk(source, reporter, cache)
    if own := target_reader.open(source, skip_unreadable, reporter):
        parts = _usual_roles(own)
        parts["train"] = _with_side_files(parts["train"], source, target_reader, reporter)
        return Opened(parts, None, None)
    cells = target_reader.cells
    source = _with_label_table(source, like)
    path, layout, table = Path(source.inputs), None, None
    kind, with_targets = kind_of(path), cells is not None and source.targets is None
    if with_targets and (labelled := _by_label_files(source, kind, target_reader, reporter, like)):
        return labelled
    if kind == "table":
        is_described = source.file is not None and source.target is not None
        if like and (like.file or source.file is None) and not is_described:
            table, layout = like.open(source, reporter).in_memory(), like
        else:
            table, layout = open_training_table(source, reporter)
        rows = table_collection(table, layout, source, cells, reporter)
        is_merged = bool(like and like.row_per_label)
        if cells and cells.may_be_empty and (merged := one_row_each(rows, is_merged)):
            rows, layout = merged, layout.model_copy(update={"row_per_label": True})
        parts = _by_split_column(rows, source, table)
    elif given := [key for key in TABLE_KEYS if getattr(source, key) not in (None, [])]:
        raise InputError(f"is not a table, so its source takes no {listing(given)}", file=path)
    elif kind == "arrays":
        parts = open_arrays(source, with_targets)
    elif path.is_dir():
        parts = open_folders(path, with_targets, reporter)
    else:
        raise InputError("is one image; give a folder of class folders", file=path)
    parts = _usual_roles(parts)
    if source.targets is not None and len(parts) > 1:
        raise InputError('has parts with their own targets; remove "targets"', file=path)
    parts["train"] = _with_side_files(parts["train"], source, target_reader, reporter)
    if target_reader.default_label:
        parts = {
            role: _labelled(part, target_reader.default_label, reporter)
            for role, part in parts.items()
        }
    return Opened(
        {role: _checked(part, target_reader) for role, part in parts.items()}, layout, table
    )


def _by_label_files(
    source: SourceConfig,
    kind: Kind,
    target_reader: TargetReader,
    reporter: Reporter,
    like: TableLayout | None,
) -> Opened | None:
    """Open pictures that have label files, or such a file whose columns nobody has named."""
    is_folder = kind == "images" and Path(source.inputs).is_dir()
    is_bare = (
        not (like or target_reader.default_label) and source.file is None and source.target is None
    )
    if not (is_folder or (kind == "table" and is_bare)):
        return None
    from cnnctl.data.tables.label_files import find_label_files

    if like and source.target is None:
        source = source.model_copy(update={"missing_targets": like.missing_targets})
    trained, is_strict = (
        like.targets if like else [],
        bool(target_reader.default_label) and not source.target,
    )
    found, first = find_label_files(source, trained, reporter, is_strict), None
    parts: dict[SplitName, Collection] = {}
    for role in filter(found.__contains__, SPLIT_NAMES):
        if (own := found[role]).file is not None and own.target is None:
            if target_reader.default_label:
                return None
            message = 'has no column that is plainly the label; give the source its "target"'
            raise InputError(message, file=own.inputs)
        if own.file is not None:
            reporter.status(f"{own.inputs}: its columns of labels: {listing(own.target_columns)}")
        opened = open_source(own, target_reader, reporter, like)
        first, like = first or opened, like or opened.layout
        parts |= opened.parts if role == "train" else {role: opened.parts[opened.role_for(role)]}
    if not first:
        return None
    if list(parts) == ["train"] and is_folder:
        parts = by_part_folders(parts["train"])
    return replace(first, parts=_usual_roles(parts))


def _with_label_table(source: SourceConfig, like: TableLayout | None) -> SourceConfig:
    """Read `targets` beside a folder of images as a table that names them."""
    if source.targets is None or kind_of(Path(source.inputs)) != "images":
        return source
    if not is_table_file(Path(source.targets)):
        raise InputError(
            "images are joined to targets by name, never by position; give a table of file names "
            "and targets",
            file=source.targets,
        )
    update: dict[str, object] = {"inputs": source.targets, "folder": source.inputs, "targets": None}
    if not (like and like.file):
        from cnnctl.data.tables.label_files import usual_columns

        update |= usual_columns(source.model_copy(update=update))
    return source.model_copy(update=update)


def _by_split_column(
    rows: Collection, source: SourceConfig, table: Table
) -> dict[SplitName, Collection]:
    if source.split_column is None:
        return {"train": rows}
    name, cells = table.names[table.position(source.split_column)], rows.marks["split_column"]
    roles = roles_in(name, np.unique(cells).tolist())
    if unknown := [repr(cell) for cell, role in roles.items() if role is None]:
        raise InputError(
            f"column {name!r} holds {listing(unknown, 5)}; give each row train, val or test",
            file=table.path,
        )
    return {
        role: rows.select(np.isin(cells, [cell for cell in roles if roles[cell] == role]))
        for role in roles.values()
        if role
    }


def _usual_roles(parts: dict[SplitName, Collection]) -> dict[SplitName, Collection]:
    if "train" not in parts:
        return {"train": parts.get("test") or parts["validation"]}
    if "validation" in parts and "test" not in parts:
        return {"train": parts["train"], "test": parts["validation"]}
    return parts


def _with_side_files(
    part: Collection, source: SourceConfig, target_reader: TargetReader, reporter: Reporter
) -> Collection:
    if source.targets is not None and target_reader.cells:
        part = replace(part, targets=read_side(Path(source.targets), target_reader.cells, reporter))
    if source.groups is not None:
        if isinstance(part.inputs, ImageFiles):
            raise InputError(
                'images have no order; use "group_pattern", or "group" in a table',
                file=source.groups,
            )
        groups = read_side(Path(source.groups), TargetCells(), reporter)
        return replace(part, groups=groups.values.reshape(-1))
    if source.group_pattern is not None:
        if not isinstance(part.inputs, ImageFiles):
            raise InputError('has no file names for "group_pattern"', file=source.inputs)
        return replace(part, groups=groups_in_names(part.inputs, source.group_pattern))
    if source.group is not None and part.groups is None:
        raise InputError('has no columns for "group"; use "group_pattern"', file=source.inputs)
    return part


def _labelled(part: Collection, label: str, reporter: Reporter) -> Collection:
    if part.targets is not None:
        return part
    reporter.status(f"{part.inputs}: has no labels, so every sample counts as {label}")
    return replace(part, targets=RawTargets(np.full((len(part), 1), label), str(part.inputs)))


def read_side(path: Path, cells: TargetCells, reporter: Reporter) -> RawTargets:
    """Read targets or groups from a file of their own."""
    kind = kind_of(path)
    if path.is_dir() or kind == "images" or is_series_file(path):
        raise InputError("must be an array file or a table, with a row per sample", file=path)
    return read_side_array(path) if kind == "arrays" else read_side_table(path, cells, reporter)


def _checked(part: Collection, target_reader: TargetReader) -> Collection:
    origin = str(part.inputs)
    if part.targets is None and target_reader.cells:
        advice = 'give the source "targets" (or --targets), or use an .npz with x and y'
        if isinstance(part.inputs, TableRows):
            advice = f'give the source a "target" among {listing(part.inputs.table.names, 30)}'
        elif isinstance(part.inputs, SeriesFile):
            advice = "its header needs @classLabel true or @targetLabel true"
        elif isinstance(part.inputs, ImageFiles):
            advice = "put the images in a folder per class, or give a table of names and targets"
        raise InputError(f"has no targets; {advice}", file=origin)
    if part.targets and len(part.targets.values) != len(part):
        raise InputError(
            f"has {len(part):,} samples, but {part.targets.origin} has "
            f"{len(part.targets.values):,} targets; there must be one for each",
            file=origin,
        )
    if part.groups is not None and len(part.groups) != len(part):
        raise InputError(
            f"has {len(part):,} samples, but {len(part.groups):,} groups are given", file=origin
        )
    return part

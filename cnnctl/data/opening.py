"""Opening a source, which is the config's entry for a data file or folder, such as `data.train`.

The result is a `Collection` for each split: its inputs, targets and groups, not yet decoded. A
table's layout records which column has which role. A manifest lists pictures with their labels,
masks and splits.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.archives import source_on_disk
from cnnctl.data.arrays.series import SeriesFile, is_series_file
from cnnctl.data.arrays.source import open_arrays, read_side_array
from cnnctl.data.collection import SPLIT_NAMES, Collection, SplitName, TableRows, splits_of_cells
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.label_files import with_label_columns, with_usual_columns
from cnnctl.data.discover.listing import Query
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.discover.manifest_file import manifest_columns
from cnnctl.data.discover.search import discover
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.kinds import kind_of
from cnnctl.data.scans.rows import sliced, with_slices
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

TABLE_KEYS = (
    *("target", "file", "folder", "ignore", "text", "dates", "time", "split_column"),
    *("sheet", "delimiter", "header", "skip_rows"),
)
"""These keys of a source have a meaning only for a table."""


@dataclass(frozen=True)
class OpenedSource:
    """A source's splits. One that has no splits of its own has just "train"."""

    splits: dict[SplitName, Collection]
    layout: TableLayout | None = None
    table: Table | None = None

    def split_for(self, wanted: SplitName) -> SplitName:
        """Return the split to use when this source serves as `wanted`: that, or test, or train."""
        return next(split for split in (wanted, "test", "train") if split in self.splits)


def open_source(
    source: SourceConfig,
    target_reader: TargetReader,
    reporter: Reporter,
    like: TableLayout | None = None,
    skip_unreadable: bool = False,
    cache: str | None = None,
) -> OpenedSource:
    """Find a source's splits and their targets.

    `like` is the training table's layout, to which another table's columns are matched.
    """
    source = _with_label_table(source_on_disk(source, reporter, cache), like)
    source, path = target_reader.checked(source), Path(source.inputs)
    kind = kind_of(path)
    is_manifest = source.file is None and source.target is None and manifest_columns(path)
    if kind == "images" or is_manifest or target_reader.annotations in (("masks",), ("boxes",)):
        opened = _open_pictures(source, target_reader, reporter, like, skip_unreadable)
    elif kind == "table":
        if "nothing" not in target_reader.annotations and not like:
            source = with_label_columns(source, reporter)
        opened = _open_table(source, target_reader.cells, reporter, like)
        opened.splits.update({split: sliced(each) for split, each in opened.splits.items()})
    else:
        _refuse_table_keys(source)
        with_targets = "labels" in target_reader.annotations and source.targets is None
        opened = OpenedSource(open_arrays(source, with_targets))
    splits = _usual_splits(opened.splits)
    if source.targets is not None and len(splits) > 1:
        raise InputError('has parts with their own targets; remove "targets"', file=path)
    splits["train"] = _with_side_files(splits["train"], source, target_reader, reporter)
    splits = {split: _checked(each, target_reader, reporter) for split, each in splits.items()}
    return replace(opened, splits=splits)


def _open_pictures(
    source: SourceConfig,
    target_reader: TargetReader,
    reporter: Reporter,
    like: TableLayout | None,
    skip_unreadable: bool,
) -> OpenedSource:
    """Open a folder of pictures, in whichever arrangement it has, or a manifest file."""
    if like and source.target is None:
        source = source.model_copy(update={"missing_targets": like.missing_targets})
    found = discover(
        Query(target_reader.annotations, source, like.targets if like else ()), reporter
    )
    tables = found.manifest.tables
    # A file of labels names its unused pictures itself, and other files beside it do not matter.
    if not (tables and Path(source.inputs).is_file()):
        found.report(reporter)
    if not found.manifest.annotations and not source.masks:
        _refuse_table_keys(source)
    opened = _open_label_tables(found.manifest, target_reader.cells, reporter, like)
    rest = replace(found.manifest, rows=[r for r in found.manifest.rows if r.split not in tables])
    for split, samples in with_slices(rest).splits().items():
        collection = target_reader.collect(samples, source, skip_unreadable, reporter)
        opened.splits.setdefault(split, collection)
    return replace(opened, splits={s: opened.splits[s] for s in SPLIT_NAMES if s in opened.splits})


def _open_label_tables(
    manifest: Manifest, cells: TargetCells | None, reporter: Reporter, like: TableLayout | None
) -> OpenedSource:
    """Read the targets of each split that has a table. Several splits may share one table."""
    tables: dict[str, OpenedSource] = {}
    splits: dict[SplitName, Collection] = {}
    for split, samples in manifest.splits().items():
        if not (source := manifest.tables.get(split)):
            continue
        if source.inputs not in tables:
            columns = listing(source.target_columns)
            reporter.status(f"{source.inputs}: its columns of labels: {columns}")
            tables[source.inputs] = _open_table(source, cells, reporter, like)
            like = like or tables[source.inputs].layout
        whole = tables[source.inputs]
        is_shared = sum(each.inputs == source.inputs for each in manifest.tables.values()) > 1
        if not is_shared:
            own_split = {split: whole.splits[whole.split_for(split)]}
            splits |= whole.splits if split == "train" else own_split
        elif source.split_column is not None:
            splits |= whole.splits
        elif isinstance((rows := whole.splits["train"]).inputs, ImageFiles):
            own = set(samples.images.names)
            splits[split] = rows.select(np.array([name in own for name in rows.inputs.names]))
    training = manifest.tables.get("train")
    opened = tables[training.inputs] if training else OpenedSource({})
    return replace(opened, splits={split: sliced(each) for split, each in splits.items()})


def _open_table(
    source: SourceConfig, cells: TargetCells | None, reporter: Reporter, like: TableLayout | None
) -> OpenedSource:
    """Open a table whose rows hold inputs, or name pictures."""
    is_described = source.file is not None and source.target is not None
    if like and (like.file or source.file is None) and not is_described:
        table, layout = like.open(source, reporter).in_memory(), like
    else:
        table, layout = open_training_table(source, reporter)
    rows = table_collection(table, layout, source, cells, reporter)
    is_merged = bool(like and like.row_per_label)
    if cells and cells.may_be_empty and (merged := one_row_each(rows, is_merged)):
        rows, layout = merged, layout.model_copy(update={"row_per_label": True})
    return OpenedSource(_by_split_column(rows, source, table), layout, table)


def _refuse_table_keys(source: SourceConfig) -> None:
    if given := [key for key in TABLE_KEYS if getattr(source, key) not in (None, [])]:
        message = f"is not a table, so its source takes no {listing(given)}"
        raise InputError(message, file=source.inputs)


def _with_label_table(source: SourceConfig, like: TableLayout | None) -> SourceConfig:
    """Turn a folder of images with a `targets` table into a source of that table."""
    if source.targets is None or kind_of(Path(source.inputs)) != "images":
        return source
    if not is_table_file(Path(source.targets)):
        raise InputError(
            "images are joined to targets by name, never by position; give a table of file names "
            "and targets",
            file=source.targets,
        )
    update = {"inputs": source.targets, "folder": source.inputs, "targets": None}
    table = source.model_copy(update=update)
    return table if like and like.file else with_usual_columns(table)


def _by_split_column(
    rows: Collection, source: SourceConfig, table: Table
) -> dict[SplitName, Collection]:
    """Divide a table's rows among the splits that its `split_column` names, if it has one."""
    if source.split_column is None:
        return {"train": rows}
    name, cells = table.names[table.position(source.split_column)], rows.marks["split_column"]
    splits = splits_of_cells(name, np.unique(cells).tolist())
    if unknown := [repr(cell) for cell, split in splits.items() if split is None]:
        raise InputError(
            f"column {name!r} holds {listing(unknown, 5)}; give each row train, val or test",
            file=table.path,
        )
    return {
        split: rows.select(np.isin(cells, [cell for cell in splits if splits[cell] == split]))
        for split in splits.values()
        if split
    }


def _usual_splits(splits: dict[SplitName, Collection]) -> dict[SplitName, Collection]:
    """Use test or validation data for a missing training split, and validation data for test."""
    if "train" not in splits:
        return {"train": splits.get("test") or splits["validation"]}
    if "validation" in splits and "test" not in splits:
        return {"train": splits["train"], "test": splits["validation"]}
    return splits


def _with_side_files(
    collection: Collection, source: SourceConfig, target_reader: TargetReader, reporter: Reporter
) -> Collection:
    """Add the targets and groups that a source gives in other files, or by a name pattern."""
    if source.targets is not None:
        assert target_reader.cells is not None  # `checked` has removed or refused the key.
        targets = read_side(Path(source.targets), target_reader.cells, reporter)
        collection = replace(collection, targets=targets)
    if source.groups is not None:
        if isinstance(collection.inputs, ImageFiles):
            raise InputError(
                'images have no order; use "group_pattern", or "group" in a table',
                file=source.groups,
            )
        groups = read_side(Path(source.groups), TargetCells(), reporter)
        return replace(collection, groups=groups.values.reshape(-1))
    if source.group_pattern is not None:
        if not isinstance(collection.inputs, ImageFiles):
            raise InputError('has no file names for "group_pattern"', file=source.inputs)
        return replace(collection, groups=_groups_in_names(collection.inputs, source.group_pattern))
    if source.group is not None and collection.groups is None:
        raise InputError('has no columns for "group"; use "group_pattern"', file=source.inputs)
    return collection


def _groups_in_names(images: ImageFiles, pattern: str) -> Array:
    """Return what the pattern, or its first group, matches in each image's path."""
    matches = [re.search(pattern, name) for name in images.names]
    if unmatched := [name for name, match in zip(images.names, matches, strict=True) if not match]:
        raise InputError(
            f"the group_pattern {pattern!r} finds no group in {listing(unmatched, 5)}",
            file=images.folder,
        )
    return np.array([str(match[min(1, match.re.groups)]) for match in matches if match])


def read_side(path: Path, cells: TargetCells, reporter: Reporter) -> RawTargets:
    """Read targets or groups from a file of their own."""
    kind = kind_of(path)
    if path.is_dir() or kind == "images" or is_series_file(path):
        raise InputError("must be an array file or a table, with a row per sample", file=path)
    return read_side_array(path) if kind == "arrays" else read_side_table(path, cells, reporter)


def _checked(collection: Collection, target_reader: TargetReader, reporter: Reporter) -> Collection:
    """Return a collection that has one target and group for each sample, or refuse it."""
    inputs = collection.inputs
    if collection.targets is None:
        advice = 'give the source "targets" (or --targets), or use an .npz with x and y'
        if isinstance(inputs, TableRows):
            advice = f'give the source a "target" among {listing(inputs.table.names, 30)}'
        elif isinstance(inputs, SeriesFile):
            advice = "its header needs @classLabel true or @targetLabel true"
        elif isinstance(inputs, ImageFiles):
            advice = "put the images in a folder per class, or give a table of names and targets"
        collection = target_reader.without_targets(collection, advice, reporter)
    count = len(collection)
    if collection.targets and len(collection.targets.values) != count:
        raise InputError(
            f"has {count:,} samples, but {collection.targets.origin} has "
            f"{len(collection.targets.values):,} targets; there must be one for each",
            file=str(inputs),
        )
    if collection.groups is not None and len(collection.groups) != count:
        raise InputError(
            f"has {count:,} samples, but {len(collection.groups):,} groups are given",
            file=str(inputs),
        )
    return collection

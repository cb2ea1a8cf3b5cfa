"""Recognising a table that labels pictures, and finding its columns of file names and labels.

A source (`SourceConfig`) is the config's entry for a data file: its `file` is the column of image
names and its `target` the label columns. A `Query` wraps a source with what the caller needs.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import SplitName
from cnnctl.data.config import ColumnKey, SourceConfig
from cnnctl.data.discover.label_columns import find_file_column, obvious_labels
from cnnctl.data.discover.listing import Query, parent
from cnnctl.data.discover.name_matching import readings
from cnnctl.data.tables.dialect import open_table
from cnnctl.data.tables.numbers import MISSING_LABELS
from cnnctl.data.tables.suspects import sample_columns
from cnnctl.data.tables.table import Table
from cnnctl.data.targets import LABEL_END

WELL_KNOWN = re.compile(r"metadata\.(csv|jsonl|parquet)|_classes\.csv|\w*annotations\.txt")
"""Hugging Face, Roboflow and Tiny ImageNet give their label files these names."""
NO_LABELS = {*MISSING_LABELS, "-1"}
"""A test split whose labels are kept secret has nothing but these."""


class LabelFile(NamedTuple):
    """A table that names pictures. Its source has no `target` if the labels are in doubt."""

    source: SourceConfig
    table: Table

    def names(self) -> list[str]:
        """Return the name that each row gives its picture."""
        return self._cells(self.source.file or 0)

    def labels(self) -> list[str]:
        """Return each row's labels, joined by `;`. A 0/1 column adds its name where it is 1."""
        keys = self.source.target_columns
        if len(keys) == 1:
            return [cell.rstrip(LABEL_END).replace(LABEL_END, ";") for cell in self._cells(keys[0])]
        rows = zip(*map(self._cells, keys), strict=True)
        return [
            ";".join(
                str(key) if cell == "1" else cell
                for key, cell in zip(keys, cells, strict=True)
                if cell != "0"
            )
            for cells in rows
        ]

    def follows_folders(self) -> bool:
        """Return whether the table adds nothing to the folders, as each holds a single label."""
        folders = [parent(readings(name)[0]) for name in self.names()]
        pairs = set(zip(folders, self.labels(), strict=True))
        return "" in folders or len(pairs) == len(set(folders))

    def is_about_one_folder(self) -> bool:
        """Return whether all the pictures lie in one folder, which is not the table's own."""
        folders = {parent(readings(name)[0]) for name in self.names()}
        is_elsewhere = Path(self.source.folder or "") != Path(self.source.inputs).parent
        return len(folders) == 1 and (is_elsewhere or folders != {""})

    def _cells(self, key: ColumnKey) -> list[str]:
        return list(self.table.texts(self.table.position(key)).tolist())


def read_label_file(path: Path, query: Query, split: SplitName = "train") -> LabelFile | None:
    """Find a table's columns of pictures and of labels, or return None if it names no pictures."""
    source = query.source.model_copy(update={"inputs": str(path)})
    table = open_table(source, Reporter())
    columns, positions = sample_columns(table), range(len(table.names))
    if table.names[0] == "input" and "confidence" in table.names:  # `predict` has written this.
        return None
    if source.file is not None:
        positions = range(first := table.position(source.file), first + 1)
    if not (found := find_file_column(table, columns, positions, split)):
        return None
    file, folder = found
    targets = _targets(table, columns, file, source, query.trained_targets)
    target = targets if len(targets) > 1 else next(iter(targets), None)
    keys = {"file": file, "folder": source.folder or str(folder), "target": target}
    return LabelFile(source.model_copy(update=keys), table)


def _targets(
    table: Table, columns: list[list[str]], file: int, source: SourceConfig, trained: Sequence[str]
) -> list[ColumnKey]:
    """Return the label columns: those that the user named or a model was trained on, or guessed."""
    own = [table.names[position] for position in obvious_labels(table, columns, file)]
    if len(own) > 1 and len(trained) > 1 and source.target is None:
        # There is a column for each class, and a split need not have them all.
        return [name for name in table.names if name in own or name in trained]
    if keys := source.target_columns or [*trained]:
        with suppress(InputError):
            cells = set().union(*(columns[table.position(key)] for key in keys))
            return keys if cells - NO_LABELS else []
    return [*own] if source.target is None else []


def with_label_columns(source: SourceConfig, reporter: Reporter) -> SourceConfig:
    """Fill in the columns of a table that labels pictures, if its source names none."""
    if source.file is not None or source.target is not None or source.targets is not None:
        return source
    if not (file := read_label_file(Path(source.inputs), Query(source=source))):
        return source
    if file.source.target is None:
        message = 'has no column that is plainly the label; give the source its "target"'
        raise InputError(message, file=source.inputs)
    reporter.status(
        f"{source.inputs}: its columns of labels: {listing(file.source.target_columns)}"
    )
    return file.source


def with_usual_columns(source: SourceConfig) -> SourceConfig:
    """Fill in a missing `file` and `target` with the first and the last column.

    In a file with a `WELL_KNOWN` name, they are detected if possible.
    """
    if WELL_KNOWN.fullmatch((path := Path(source.inputs)).name.lower()):
        with suppress(InputError):
            file = read_label_file(path, Query(source=source))
            source = file.source if file and file.source.target is not None else source
    file_key = 0 if source.file is None else source.file
    target = -1 if source.target is None else source.target
    return source.model_copy(update={"file": file_key, "target": target})

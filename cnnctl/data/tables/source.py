"""Opening a table as a data set, whose rows hold either inputs or image names.

`source` is the config's entry for the table. A `Collection` is the result: inputs, targets and
groups, not yet encoded. A column's notation says how it writes numbers, such as its decimal mark.
"""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import counted, listing
from cnnctl.data.collection import Collection, TableRows, split_of
from cnnctl.data.config import MissingTargets, SourceConfig
from cnnctl.data.discover.name_matching import match_names
from cnnctl.data.images.folders import ImageFiles, entries
from cnnctl.data.tables.dialect import ExpectedSchema, open_cells, open_table, record_table
from cnnctl.data.tables.notation import only_mark, with_notations
from cnnctl.data.tables.numbers import MISSING_LABELS, Decimal, Notation, parse_column
from cnnctl.data.tables.row_hashes import hash_rows
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.totals import without_totals
from cnnctl.data.targets import RawTargets


class TableLayout(StrictModel):
    """The names and roles of the training table's columns. Later tables are matched against it."""

    names: list[str]
    """All of its columns."""
    has_header: bool
    """Whether the names come from the file, or are just positions."""
    features: list[str]
    """The columns that are inputs."""
    targets: list[str] = Field(default=[])
    """The columns that are targets."""
    file: str | None = None
    """The column of image names."""
    delimiter: str = ","
    """The character between the training table's cells."""
    decimal: Decimal | None = None
    """The decimal mark of the columns that `notations` lacks."""
    notations: dict[str, Notation] = Field(default={})
    """How the numbers of each input and target are written."""
    encoding: str | None = None
    """The training table's encoding, if it is not UTF-8."""
    missing_targets: MissingTargets = "stop"
    """What was done with rows without a target."""
    row_per_label: bool = Field(default=False, exclude_if=operator.not_)
    """Whether an image has a row for each of its labels."""

    def open(self, source: SourceConfig, reporter: Reporter) -> Table:
        """Open another table, and match its columns to this layout's names."""
        return self.matched(open_cells(source, reporter, self.expected_schema), source.decimal)

    def open_records(self, records: Table, reporter: Reporter) -> Table:
        """Match the columns of rows that are in memory, such as a frame's, to this layout."""
        return self.matched(record_table(records, reporter, self.expected_schema))

    @property
    def expected_schema(self) -> ExpectedSchema:
        expected = [*self.features, *filter(None, [self.file])] if self.has_header else []
        names = set(self.names)
        unique = [name for name in (*expected, *self.targets) if f"{name}.1" not in names]
        return ExpectedSchema(expected, self.has_header, self.delimiter, self.encoding, unique)

    def matched(self, table: Table, decimal: Decimal | None = None) -> Table:
        """Apply this layout to another table: its notations, and its names if it had no header."""
        if not self.has_header:
            table = self._named_by_position(table)
        usual, trained = Notation(decimal=self.decimal), {}
        positions = {name: position for position, name in enumerate(table.names)}
        for name in (*self.features, *self.targets):
            # A missing column is reported where it is needed.
            with suppress(InputError):
                position = positions[name] if name in positions else table.position(name)
                trained[position] = self.notations.get(name, usual)
        return with_notations(table, decimal, trained, self.delimiter)

    def _named_by_position(self, table: Table) -> Table:
        """Name a table's columns by position. It may lack the targets, or hold only the inputs."""
        untargeted = [name for name in self.names if name not in self.targets]
        choices = (self.names, untargeted, [self.file] if self.file else self.features)
        for names in choices:
            if len(names) == len(table.names):
                return replace(table, names=names)
        widths = " or ".join(map(str, sorted({len(names) for names in choices})))
        raise InputError(
            f"has {counted(len(table.names), 'column')}; the training table had no header, so "
            f"columns are matched by position, and there must be {widths}",
            file=table.path,
        )


@dataclass(frozen=True)
class TargetCells:
    """How a task wants the cells of a target column to be read."""

    as_numbers: bool = False
    may_be_empty: bool = False
    """Whether an empty cell is a value, as an empty list of labels is, and not a missing target."""
    faults: list[InputError] | None = None
    """A list that collects the cells with text in place of a number, which then count as missing.
    Without a list, such a cell is an error."""


def open_training_table(source: SourceConfig, reporter: Reporter) -> tuple[Table, TableLayout]:
    """Open a table and give each column the use that `source` says."""
    singles = [key for key in (source.file, *source.marking_columns.values()) if key is not None]
    keys = [*source.target_columns, *singles, *source.ignore]
    named = [key for key in keys if isinstance(key, str) and not key.isdecimal()]
    targets = [key for key in source.target_columns if isinstance(key, str)]
    table = open_table(source, reporter, ExpectedSchema(named, unique=targets), hold=True)
    used = {table.position(key) for key in keys}
    if source.time is not None and table.position(source.time) in map(table.position, source.dates):
        used.remove(table.position(source.time))
    features = [name for position, name in enumerate(table.names) if position not in used]
    if source.file is None and not features:
        raise InputError(
            f"has no column left as an input among {listing(table.names)}; if it has more "
            'columns than these, give the source its "delimiter"',
            file=table.path,
        )
    unread = used - {table.position(key) for key in source.target_columns}
    return table, TableLayout(
        names=table.names,
        has_header=table.has_header,
        features=features if source.file is None else [],
        targets=[table.names[table.position(key)] for key in source.target_columns],
        file=None if source.file is None else table.names[table.position(source.file)],
        delimiter=table.file.delimiter,
        decimal=only_mark(notation.decimal for notation in table.notations),
        notations={
            name: table.notation(i) for i, name in enumerate(table.names) if i not in unread
        },
        encoding=table.file.encoding,
        missing_targets=source.missing_targets,
    )


def table_collection(
    table: Table,
    layout: TableLayout,
    source: SourceConfig,
    cells: TargetCells | None,
    reporter: Reporter,
) -> Collection:
    """Read the groups, the image names and, if `cells` says how, the targets.

    The inputs are only hashed, since their encoding is learnt after the split.
    """
    keys = (source.target_columns or layout.targets) if cells and source.targets is None else []
    targets = [table.position(key) for key in keys]
    table, raw = without_totals(table, reporter), None
    lines = _lines(table)
    if cells and targets:
        policy = source.missing_targets if source.target is not None else layout.missing_targets
        raw, missing = read_targets(table, targets, cells, policy)
        if missing.any():
            _allow_missing(raw, missing, policy, reporter)
            table, raw, lines = table.without(lines[missing]), raw.select(~missing), lines[~missing]
    marks = {use: table.texts(table.position(key)) for use, key in source.marking_columns.items()}
    groups = marks.pop("group", None)
    if groups is not None and (is_unknown := np.isin(groups, list(MISSING_LABELS))).any():
        # A row of no known group is a group of its own. No cell ends in a space, as these do.
        groups = np.where(is_unknown, np.strings.add(lines.astype(str), " "), groups)
    if (file := layout.file if source.file is None else source.file) is not None:
        names = _image_names(table, table.position(file), lines)
        return Collection(named_images(source, names, reporter), raw, groups, marks)
    features = [table.position(name) for name in layout.features]
    others = sorted(set(range(len(table.names))) - {*features, *targets})
    identities, content_hashes = hash_rows(table, features, others)
    numbers = np.concatenate([block.indices for block in table.blocks()])
    inputs = TableRows(table, lines, identities, content_hashes, numbers)
    return Collection(inputs, raw, groups, marks)


def named_images(source: SourceConfig, names: Sequence[str], reporter: Reporter) -> ImageFiles:
    """Find the image files that a table's cells name."""
    table = Path(source.inputs)
    folder = Path(source.folder or table.parent)
    # `train/1.png` and `test/1.png` may both be there; the `1` in `test.csv` means the second.
    if source.folder is None and (split := split_of(table.stem)):
        own = [name for name in entries(folder)[0] if split_of(name) == split]
        if len(own) == 1 and not any("/" in name or "\\" in name for name in names):
            folder /= own[0]
    return match_names(folder, names, reporter)


def read_side_table(path: Path, cells: TargetCells, reporter: Reporter) -> RawTargets:
    """Read targets or groups from a table of their own, which has a row for each sample."""
    table = open_table(SourceConfig(inputs=str(path)), reporter, hold=True)
    raw, missing = read_targets(table, range(len(table.names)), cells, "stop")
    if missing.any():
        raise raw.fault("has no value; fill it in", int(missing.argmax()))
    return raw


def read_targets(
    table: Table, positions: Sequence[int], cells: TargetCells, policy: str
) -> tuple[RawTargets, Array]:
    """Return the targets in these columns, and for each row whether it lacks one."""
    columns = [table.names[position] for position in positions] if table.has_header else []
    lines, pieces = _lines(table), []
    if cells.as_numbers or len(positions) > 1:
        for block in table.blocks():
            pieces.append(np.hstack([block.numbers([position]) for position in positions]))
            for row, index in np.argwhere(np.isinf(pieces[-1])):
                error = table.fault_in(block, row, positions[index])
                if cells.faults is None:
                    raise error
                cells.faults.append(error)
        values = np.concatenate(pieces)
        return RawTargets(values, str(table), columns, lines), ~np.isfinite(values).all(axis=1)
    labels = table.texts(positions[0])
    if not cells.may_be_empty and table.notation(positions[0]).decimal == ",":
        texts, codes = np.unique(labels, return_inverse=True)
        is_number = np.isfinite(parse_column(texts.tolist(), ","))
        labels = np.where(is_number, np.strings.replace(texts, ",", "."), texts)[codes]
    words = {""} if policy == "class" else MISSING_LABELS
    words = words - {""} if cells.may_be_empty else words
    raw = RawTargets(labels[:, None], str(table), columns, lines)
    names, codes = raw.distinct
    return raw, np.isin(names, list(words))[codes]


def _lines(table: Table) -> Array:
    if not (lines := [block.lines for block in table.blocks()]):
        raise InputError("has no rows of data", file=table.path)
    return np.concatenate(lines)


def _allow_missing(raw: RawTargets, missing: Array, policy: str, reporter: Reporter) -> None:
    """Refuse the rows without a target, unless the source says to drop them."""
    lines = np.asarray(raw.lines)[missing].tolist()
    where = f"{'lines' if len(lines) > 1 else 'line'} {listing(lines, 20)}"
    if policy != "drop" or missing.all():
        raise InputError(
            'the target is missing; fill it in, or give the source "missing_targets": "drop" to '
            'leave such rows out, or "class" if NA is a class',
            file=raw.origin,
            place=where,
        )
    reporter.notice(f"{raw.origin}: dropped {counted(len(lines), 'row')} without a target: {where}")


def _image_names(table: Table, position: int, lines: Array) -> list[str]:
    cells = table.texts(position)
    if (empty := cells == "").any():
        raise InputError(
            f"column {table.names[position]!r} is empty; fill it in or remove the row",
            file=table.path,
            place=f"line {listing(lines[empty].tolist())}",
        )
    return list(cells.tolist())

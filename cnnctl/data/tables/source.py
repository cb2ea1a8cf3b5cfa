"""Sources made of a table: of inputs and targets, or of image names and targets."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import counted, listing
from cnnctl.data.collection import Collection, TableRows, role_of
from cnnctl.data.config import MissingTargets, SourceConfig
from cnnctl.data.images.folders import ImageFiles, entries
from cnnctl.data.images.name_matching import match_names
from cnnctl.data.store import digests
from cnnctl.data.tables.dialect import Precedent, find_dialect, open_table
from cnnctl.data.tables.notation import with_notations
from cnnctl.data.tables.numbers import MISSING_LABELS, Decimal, Notation, parse_column
from cnnctl.data.tables.row_identities import row_identities
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.totals import Totals
from cnnctl.data.targets import RawTargets, TargetReader


class TableLayout(StrictModel):
    """The training table's columns by name, which later tables are matched against."""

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
    """Its delimiter."""
    decimal: Decimal | None = None
    """The decimal mark of the columns that `notations` lacks."""
    notations: dict[str, Notation] = Field(default={})
    """How the numbers of each input and target are written."""
    encoding: str | None = None
    """Its encoding, if not UTF-8."""
    missing_targets: MissingTargets = "stop"
    """What was done with rows without a target."""
    row_per_label: bool = Field(default=False, exclude_if=operator.not_)
    """Whether an image has a row for each of its labels."""

    def open(self, source: SourceConfig, reporter: Reporter) -> Table:
        """Open another table, whose columns then answer to this one's names."""
        return self.matched(find_dialect(source, reporter, self.precedent), source.decimal)

    @property
    def precedent(self) -> Precedent:
        expected = [*self.features, *filter(None, [self.file])] if self.has_header else []
        names = set(self.names)
        unique = [name for name in (*expected, *self.targets) if f"{name}.1" not in names]
        return Precedent(expected, self.has_header, self.delimiter, self.encoding, unique)

    def matched(self, table: Table, decimal: Decimal | None = None) -> Table:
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


def open_training_table(source: SourceConfig, reporter: Reporter) -> tuple[Table, TableLayout]:
    """Open a table and give each column the use that `source` says."""
    singles = [key for key in (source.file, *source.marking_columns.values()) if key is not None]
    keys = [*source.target_columns, *singles, *source.ignore]
    named = [key for key in keys if isinstance(key, str) and not key.isdecimal()]
    targets = [key for key in source.target_columns if isinstance(key, str)]
    table = open_table(source, reporter, Precedent(named, unique=targets), hold=True)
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
        decimal=table.decimal,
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
    task: type[TargetReader],
    reporter: Reporter,
) -> Collection:
    """Read the targets, groups and image names; inputs wait until their encoding is known."""
    has_targets = task.has_targets and source.targets is None
    keys = (source.target_columns or layout.targets) if has_targets else []
    targets = [table.position(key) for key in keys]
    file = layout.file if source.file is None else source.file
    singles = [
        table.position(key) for key in (file, *source.marking_columns.values()) if key is not None
    ]
    features = [table.position(name) for name in layout.features]
    totals = Totals(table)
    scanned, cells, identities = _scan(table, [*targets, *singles], features, totals)
    rows = ~np.isin(scanned, totals.lines(reporter))
    lines, cells, identities = scanned[rows], cells[rows], identities[rows]
    raw, keep = None, np.ones(len(lines), bool)
    if targets:
        policy = source.missing_targets if source.target is not None else layout.missing_targets
        raw, missing = read_targets(table, targets, lines, cells, task, policy, reporter)
        keep = ~_settle_missing(raw, missing, policy, reporter)
        raw = raw.select(keep)
    marking = cells[keep, cells.shape[1] - len(source.marking_columns) :]
    marks = dict(zip(source.marking_columns, marking.astype(str).T, strict=True))
    groups = marks.pop("group", None)
    if groups is not None:
        # A row of no known group is a group of its own. No cell ends in a space.
        unknown = np.strings.add(lines[keep].astype(str), " ")
        groups = np.where(np.isin(groups, list(MISSING_LABELS)), unknown, groups)
    if file is not None:
        names = _filled(table, singles[0], lines[keep], cells[keep, len(targets)])
        return Collection(named_images(source, names.tolist(), reporter), raw, groups, marks)
    table = table.without(np.concatenate([scanned[~rows], lines[~keep]]))
    unused = set(range(len(table.names))) - {*features, *targets}
    content_hashes = identities[keep] + _scan(table, [], sorted(unused))[2]
    inputs = TableRows(table, lines[keep], identities[keep], content_hashes)
    return Collection(inputs, raw, groups, marks)


def named_images(source: SourceConfig, names: Sequence[str], reporter: Reporter) -> ImageFiles:
    table = Path(source.inputs)
    folder = Path(source.folder or table.parent)
    # `train/1.png` and `test/1.png` may both be there; the `1` in `test.csv` means the second.
    if source.folder is None and (role := role_of(table.stem)):
        own = [name for name in entries(folder)[0] if role_of(name) == role]
        if len(own) == 1 and not any("/" in name or "\\" in name for name in names):
            folder /= own[0]
    return match_names(folder, names, reporter)


def read_side_table(path: Path, task: type[TargetReader], reporter: Reporter) -> RawTargets:
    """Targets or groups in a table of their own, a row per sample."""
    table = open_table(SourceConfig(inputs=str(path)), reporter, hold=True)
    positions = list(range(len(table.names)))
    lines, cells, _ = _scan(table, positions, [])
    raw, missing = read_targets(table, positions, lines, cells, task, "stop", reporter)
    if missing.any():
        raise raw.fault("has no value; fill it in", int(missing.argmax()))
    return raw


def read_targets(
    table: Table,
    positions: list[int],
    lines: Array,
    cells: Array,
    task: type[TargetReader],
    policy: str,
    reporter: Reporter,
) -> tuple[RawTargets, Array]:
    """The targets in the first columns of `cells`, and whether each row lacks one."""
    text = cells[:, : len(positions)]
    columns = [table.names[position] for position in positions] if table.has_header else []
    if task.takes_numbers or len(positions) > 1:
        values = np.column_stack(
            [
                table.notation(position).parse(text[:, i].tolist())
                for i, position in enumerate(positions)
            ]
        )
        for row, column in np.argwhere(np.isinf(values)):
            cell = text[row, column]
            reporter.faulty_row(table.not_a_number(lines[row], positions[column], cell))
        return RawTargets(values, str(table), columns, lines), ~np.isfinite(values).all(axis=1)
    labels = text.astype(str)
    if task.has_classes and table.notation(positions[0]).decimal == ",":
        is_number = np.isfinite(parse_column(text[:, 0].tolist(), ","))[:, None]
        labels = np.where(is_number, np.strings.replace(labels, ",", "."), labels)
    words = {""} if policy == "class" else MISSING_LABELS
    # An empty list of labels is a multilabel target like any other.
    words = words - {""} if task.takes_empty else words
    return RawTargets(labels, str(table), columns, lines), np.isin(labels[:, 0], list(words))


def _scan(
    table: Table, kept: list[int], hashed: list[int], totals: Totals | None = None
) -> tuple[Array, Array, Array]:
    """Each row's line, its `kept` cells, and a hash of its `hashed` cells."""
    lines, cells, identities = [], [], []
    salts = digests(table.names[position].casefold().encode() for position in hashed)
    for block in table.blocks():
        if totals:
            totals.add(block)
        lines.append(block.lines)
        columns = np.array([block.text(position) for position in kept], object)
        cells.append(columns.reshape(len(kept), len(block)).T)
        identities.append(row_identities(block, hashed, salts))
    if not lines:
        raise InputError("has no rows of data", file=table.path)
    return np.concatenate(lines), np.concatenate(cells), np.concatenate(identities)


def _settle_missing(raw: RawTargets, missing: Array, policy: str, reporter: Reporter) -> Array:
    if not missing.any():
        return missing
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
    return missing


def _filled(table: Table, position: int, lines: Array, cells: Array) -> Array:
    if (empty := cells == "").any():
        raise InputError(
            f"column {table.names[position]!r} is empty; fill it in or remove the row",
            file=table.path,
            place=f"line {listing(lines[empty].tolist())}",
        )
    return cells.astype(str)

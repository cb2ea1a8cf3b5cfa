"""Some rows of a table, held by column."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.tables.cells import Cells
from cnnctl.data.tables.numbers import Decimal, Notation, are_mostly_numbers, parse_cells
from cnnctl.data.tables.units import split_unit

JUDGED_ROWS = 32


@dataclass(frozen=True, eq=False)
class Block:
    """What a reader of any format gives: every column's cells as text, and each row's line."""

    lines: Array
    width: int
    cells: Cells
    """One column after another, so that one call can read many short ones."""
    notations: Sequence[Notation] = ()
    _parsed: dict[Decimal | None, tuple[Array, set[int]]] = field(default_factory=dict)
    """For each decimal mark, numbers as [columns, rows], and the columns that are there yet."""
    _measured: dict[tuple[int, str], Array] = field(default_factory=dict)
    """The numbers of columns with a unit, by position and notation."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def nbytes(self) -> int:
        """Once its numbers are read too."""
        return len(self.cells.data) + self.cells.offsets.nbytes + 8 * len(self.cells)

    def column(self, position: int, count: int = 1) -> Cells:
        return self.cells.between(position * len(self), (position + count) * len(self))

    def text(self, position: int) -> list[str]:
        return self.column(position).texts()

    def cell(self, row: int, position: int) -> str:
        return self.cells.text(position * len(self) + row)

    def row(self, index: int) -> list[str]:
        return [self.cell(index, position) for position in range(self.width)]

    def numbers(self, positions: Sequence[int]) -> Array:
        """Float64 [rows, positions]: NaN where a cell is missing, infinite where it is text."""
        notations = [self.notations[position] for position in positions]
        if measured := [index for index, notation in enumerate(notations) if notation.unit]:
            values, plain = np.empty((len(positions), len(self))), np.delete(positions, measured)
            values[np.isin(positions, plain)] = self.numbers(plain.tolist()).T
            for index in measured:
                values[index] = self._measures(positions[index])
            return values.T
        values = self.parse(positions, [notation.decimal for notation in notations])
        for start, stop in _runs(positions, [(each.decimal, each.scale) for each in notations]):
            cells = self.column(positions[start], stop - start)
            notations[start].mark_faults(cells, values[start:stop].reshape(-1))
        return values.T

    def without_units(self, positions: Collection[int]) -> "Block":
        """With the bare numbers in these columns."""
        if not positions:
            return self
        columns = [self.column(position) for position in range(self.width)]
        for position in positions:
            names, codes = columns[position].distinct()
            columns[position] = Cells.of([split_unit(name)[0] for name in names]).take(codes)
        return Block(self.lines, self.width, Cells.joined(columns))

    def parse(self, positions: Sequence[int], marks: Sequence[Decimal | None]) -> Array:
        """`parse_cells` as [positions, rows]. No column is read twice with one decimal mark."""
        for mark in set(marks) - set(self._parsed):
            self._parsed[mark] = np.empty((self.width, len(self))), set()
        are_known = [p in self._parsed[mark][1] for p, mark in zip(positions, marks, strict=True)]
        values = np.empty((len(positions), len(self)))
        for start, stop in _runs(positions, list(zip(marks, are_known, strict=True))):
            parsed, known = self._parsed[marks[start]]
            first, count = positions[start], stop - start
            if not are_known[start]:
                numbers = parse_cells(self.column(first, count), marks[start])
                parsed[first : first + count] = numbers.reshape(count, len(self))
                known.update(positions[start:stop])
            values[start:stop] = parsed[first : first + count]
        return values

    def are_numeric(self) -> list[bool]:
        """For each column, whether at most half of its filled cells are text, judged by a few."""
        rows = np.arange(0, len(self), 1 + len(self) // JUDGED_ROWS)
        verdicts = are_mostly_numbers(self._cells_of(rows), self.width)
        for position, notation in enumerate(self.notations):
            verdicts[position] |= bool(notation.unit)
        return verdicts

    def select(self, flags: Array) -> "Block":
        if flags.all():
            return self
        rows = np.flatnonzero(flags)
        parsed = {
            mark: (values[:, rows], {*known}) for mark, (values, known) in self._parsed.items()
        }
        return replace(
            self, lines=self.lines[rows], cells=self._cells_of(rows), _parsed=parsed, _measured={}
        )

    def without_empty_rows(self) -> "Block":
        is_filled = ~self.column(0).are_blank()
        if len(unsure := np.flatnonzero(~is_filled)):
            blanks = self._cells_of(unsure).are_blank().reshape(self.width, -1)
            is_filled[unsure] = ~blanks.all(axis=0)
        return self.select(is_filled)

    def _measures(self, position: int) -> Array:
        notation = self.notations[position]
        if (key := (position, notation.model_dump_json())) not in self._measured:
            self._measured[key] = notation.read(self.column(position))
        return self._measured[key]

    def _cells_of(self, rows: Array) -> Cells:
        return self.cells.take(np.add.outer(np.arange(self.width) * len(self), rows).reshape(-1))


def _runs(positions: Sequence[int], kinds: Sequence[object]) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch of `positions` that are neighbours and of one kind."""
    gaps, start = (position - index for index, position in enumerate(positions)), 0
    for _, run in groupby(zip(gaps, kinds, strict=True)):
        yield start, (start := start + len(list(run)))

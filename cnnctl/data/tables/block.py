"""A block: consecutive rows of a table as a polars frame, with each row's line in its file.

Tables are read block by block to bound memory. A column's `Notation` says how it writes numbers,
such as its decimal mark and unit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.tables.numbers import Notation, is_number, is_text
from cnnctl.data.tables.values import as_text, cell_text, factorize_texts, series_of

if TYPE_CHECKING:
    from polars import DataFrame, Series

JUDGED_ROWS = 32
"""About this many rows of a block show whether a column holds numbers."""
BYTES_PER_NUMBER, BYTES_PER_TEXT = 16, 40


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows, as every format's reader yields them. The columns are named by position."""

    lines: Array
    frame: "DataFrame"
    notations: Sequence[Notation] = ()
    indices: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """Each row's index among all rows of the table, empty ones too. `Table.blocks` sets them."""
    read_text: Callable[[Sequence[int], Array], "DataFrame"] | None = None
    """This reads some columns of some lines again as text, since a label `007` is not `7`.

    Only a text file has it, whose columns of plain numbers were parsed as they were read.
    """
    _parsed: dict[int, Array] = field(default_factory=dict, init=False)
    _factorized: dict[int, tuple[list[str], Array]] = field(default_factory=dict, init=False)

    @staticmethod
    def of(lines: Array, columns: Sequence["Series"]) -> "Block":
        import polars as pl

        named = [column.alias(str(position)) for position, column in enumerate(columns)]
        return Block(lines, pl.DataFrame(named))

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def are_typed(self) -> list[bool]:
        """Whether the frame holds each column as numbers, and not as text."""
        return [dtype.is_numeric() for dtype in self.frame.dtypes]

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that the block takes once its numbers have been parsed."""
        sizes = (BYTES_PER_NUMBER if is_typed else BYTES_PER_TEXT for is_typed in self.are_typed)
        return max(len(self) * sum(sizes), int(self.frame.estimated_size()))

    def text_columns(self, positions: Sequence[int]) -> list["Series"]:
        """Return these columns as the file writes them, without the space around each cell."""
        if self.read_text and any(self.are_typed[position] for position in positions):
            return self.read_text(positions, self.lines).get_columns()
        return [as_text(self.frame.to_series(position)) for position in positions]

    def distinct(self, position: int) -> tuple[list[str], Array]:
        """Return a column's distinct texts, and each row's index among them."""
        if position not in self._factorized:
            self._factorized[position] = factorize_texts(*self.text_columns([position]))
        return self._factorized[position]

    def text(self, position: int) -> list[str]:
        return self.text_columns([position])[0].to_list()

    def head(self, rows: int) -> list[list[str]]:
        """Return the texts in the first rows, as a list for each column."""
        first = self.take(np.arange(min(rows, len(self))))
        return [column.to_list() for column in first.text_columns(range(self.frame.width))]

    def cell(self, row: int, position: int) -> str:
        return self.take(np.array([row])).text(position)[0]

    def numbers(self, positions: Sequence[int]) -> Array:
        """Return float64 [rows, positions], with NaN for a missing cell and infinity for text."""
        are_plain = np.array(
            [self.are_typed[p] and self.notations[p].takes_bare_numbers for p in positions], bool
        )
        if are_plain.any():
            typed = self.frame[[str(position) for position in compress(positions, are_plain)]]
            plain: Array = typed.to_numpy(writable=True).astype(np.float64, copy=False)
            # Only its text tells `inf`, which counts as missing, from `1e999`, which is a fault.
            if are_plain.all() and not np.isinf(plain).any():
                return plain
        values = np.empty((len(self), len(positions)), order="F")
        if are_plain.any():
            values[:, are_plain] = plain
            are_plain[are_plain] = ~np.isinf(plain).any(axis=0)
        for index in np.flatnonzero(~are_plain).tolist():
            values[:, index] = self._parse(positions[index])
        return values

    def are_numeric(self) -> list[bool]:
        """Flag the columns in which at most half of the filled cells of a few rows are text."""
        flags = list(self.are_typed)
        for position in [p for p, is_typed in enumerate(flags) if not is_typed]:
            column, step = self.frame.to_series(position), 1 + len(self) // JUDGED_ROWS
            cells = [cell_text(column.item(row)) for row in range(0, len(self), step)]
            has_unit = bool(self.notations and self.notations[position].unit)
            flags[position] = has_unit or sum(map(is_number, cells)) >= sum(map(is_text, cells))
        return flags

    def take(self, rows: Array) -> "Block":
        indices = self.indices[rows] if len(self.indices) else self.indices
        return replace(self, lines=self.lines[rows], frame=self.frame[rows], indices=indices)

    def select(self, flags: Array) -> "Block":
        return self if flags.all() else self.take(np.flatnonzero(flags))

    def without_empty_rows(self) -> "Block":
        is_empty = np.ones(len(self), bool)
        for column in self.frame.iter_columns():
            if column.dtype.is_numeric() and not column.has_nulls():
                return self
            is_blank = column.is_null() if column.dtype.is_numeric() else as_text(column) == ""
            is_empty &= is_blank.to_numpy()
            if not is_empty.any():
                break
        return self.select(~is_empty)

    def _parse(self, position: int) -> Array:
        """Return a column's cells as numbers, by its notation. The result is cached."""
        if position not in self._parsed:
            notation, head = self.notations[position], self.frame.to_series(position).head(100)
            if 2 * head.n_unique() < len(head):  # Cells that repeat are parsed only once.
                names, codes = self.distinct(position)
                self._parsed[position] = notation.parse(series_of(names))[codes]
            else:
                self._parsed[position] = notation.parse(*self.text_columns([position]))
        return self._parsed[position]

"""A cell that holds a whole picture or signal, as numbers in a row, spread over columns."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.cells import SPACE, Cells
from cnnctl.data.tables.formats.base import TableFile, require_few_columns
from cnnctl.data.tables.numbers import is_number
from cnnctl.data.tables.table import Table

MIN_NUMBERS, JUDGED_ROWS = 32, 10
CELLS_AT_ONCE, BYTES_PER_CELL = 1_000_000, 100
AS_SPACES = bytes.maketrans(b",;[]()\t\r\n", b" " * 9)
DECIMAL_COMMAS = re.compile(r"[\[( ]*(-?\d+(,\d+)?[;\s]+)+-?\d+(,\d+)?[;\s)\]]*")
"""As in `0,5 1,25`, which would otherwise pass for four numbers."""


@dataclass(frozen=True, kw_only=True)
class SpreadFile(TableFile):
    packed: TableFile
    position: int
    count: int

    @property
    def positions(self) -> range:
        return range(self.position, self.position + self.count)

    def blocks(self, memory: int) -> Iterator[Block]:
        step = max(1, min(CELLS_AT_ONCE, memory // BYTES_PER_CELL) // self.count)
        for whole in self.packed.blocks(memory):
            whole = whole.without_empty_rows()
            for start in range(0, len(whole), step):
                yield self._spread(whole.select(np.arange(len(whole)) // step == start // step))

    def _spread(self, block: Block) -> Block:
        rows, first, last = len(block), self.position, self.position + 1
        cells, packed = block.cells, block.column(first).translated(AS_SPACES)
        is_filled = np.frombuffer(packed.data, np.uint8) != SPACE
        # The edge of a cell also ends a number.
        is_edge = np.zeros(len(is_filled) + 1, bool)
        is_edge[packed.offsets] = True
        starts = np.flatnonzero(is_filled & (is_edge[:-1] | np.append(True, ~is_filled[:-1])))
        stops = np.flatnonzero(is_filled & (is_edge[1:] | np.append(~is_filled[1:], True))) + 1
        counts = np.diff(starts.searchsorted(packed.offsets))
        for row in np.flatnonzero(counts != self.count)[:1]:
            raise InputError(
                f"a cell holds {counts[row]:,} numbers where the first rows hold {self.count:,}; "
                "correct or remove the row",
                file=self.path,
                place=f"line {block.lines[row]}",
            )
        # Cut the column's text into numbers and the gaps between them, and take the numbers.
        bounds = np.column_stack([starts, stops]).reshape(-1) + cells.offsets[first * rows]
        before, after = cells.offsets[: first * rows + 1], cells.offsets[last * rows :]
        pieces = Cells(cells.data, np.concatenate([before, bounds, after]).astype(np.int32))
        numbers = len(before) + 2 * np.arange(len(starts)).reshape(rows, -1).T.reshape(-1)
        later = len(before) + len(bounds) + np.arange(len(after) - 1)
        wanted = np.concatenate([np.arange(first * rows), numbers, later])
        return Block(block.lines, self.width, pieces.take(wanted))


def with_spread_cell(table: Table, head: Sequence[list[str]], named: Collection[str]) -> Table:
    """`pixels` as `pixels[0]`, `pixels[1]` and on, unless the source `named` it for another use."""
    rows = [row for row in head[:JUDGED_ROWS] if len(row) >= len(table.names) and any(row)]
    long = (p for row in rows[:1] for p, cell in enumerate(row) if len(cell) > MIN_NUMBERS)
    for position in long:
        if position >= len(table.names) or (name := table.names[position]) in named:
            continue
        if not table.has_header and position < len(table.names) - 1:
            continue  # the columns after it are known by positions, which must not move
        words = [row[position].encode().translate(AS_SPACES).decode().split() for row in rows]
        count = len(words[0])
        is_usual = 2 * sum(len(each) == count for each in words) > len(words)
        if count < MIN_NUMBERS or not is_usual or not all(map(is_number, words[0])):
            continue
        if any("," in row[position] and DECIMAL_COMMAS.fullmatch(row[position]) for row in rows):
            raise InputError(
                f"the commas in column {name!r} could be decimal marks or part its numbers; write "
                "decimals with points, and part all numbers alike",
                file=table.path,
            )
        width, old = len(table.names) + count - 1, table.file
        require_few_columns(width, table.path)
        file = SpreadFile(
            **{each.name: getattr(old, each.name) for each in fields(TableFile)},
            packed=old,
            position=position,
            count=count,
        )
        pointed = {each + (count - 1) * (each > position) for each in old.pointed}
        file = replace(
            file, width=width, padded_width=width, pointed=frozenset({*pointed, *file.positions})
        )
        names = list(table.names)
        names[position : position + 1] = [f"{name}[{index}]" for index in range(count)]
        names = names if table.has_header else list(map(str, range(width)))
        return replace(table, file=file, names=names)
    return table

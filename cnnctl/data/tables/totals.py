"""Finding the rows that sum up other rows, by their numbers.

A row is one if the chance that a sample would match the other rows' sums or means so well is tiny.
"""

import re
from collections.abc import Iterator

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import is_text
from cnnctl.data.tables.sums import Marks, NumberRow, Sums
from cnnctl.data.tables.table import Table

CLOSING_ROWS = 8
LARGEST_CHANCE = 1e-5
LABEL_CHANCE = 1e-3
MISFIT = 4.0
"""How much a cell that sums up nothing, such as a ratio, speaks for a sample."""
MAX_LABELS = 50
SEARCHED_CELLS = 8000
"""How far ahead the next subtotal is sought at once."""
WORDS = re.compile(r"((grand |sub-?)?totals?|sum|mean|average|median|min|max|count|std)\W*", re.I)


def _number_row(block: Block, index: int, values: Array, marks: Marks) -> NumberRow:
    return NumberRow(int(block.lines[index]), block.row(index), values.copy(), marks)


class _Subtotals:
    """Follows the rows that are each the sum of those since the one before."""

    def __init__(self, first: NumberRow) -> None:
        self.lines: list[int] = []
        self.chance = 1.0
        self._marks, self._empty = first.marks, Sums.of(first.values[None][:0])
        self.closed = self._empty
        """Of the rows that a subtotal follows."""
        self._open = Sums.of(first.values[None])

    def add(self, block: Block, values: Array, sums: Sums) -> None:
        """`values` are those of the block's last rows."""
        start, step = 0, max(CLOSING_ROWS, SEARCHED_CELLS // max(values.shape[1], 1))
        # Only columns of one sign count, and there a sum that has outgrown the cells stays so.
        while start < len(values) and (self._one_sign(self._open) & self._within(sums)).any():
            start += self._search(block, values[start : start + step], len(values) - start)
        self._open += Sums.of(values[start:]) if start else sums

    def _search(self, block: Block, values: Array, left: int) -> int:
        """Take rows up to the first subtotal, and say how many. The block has `left` to go."""
        filled = np.where(np.isfinite(values), values, 0)
        above = self._open.totals + np.cumsum(filled, axis=0) - filled
        near = (np.abs(above - filled) < 0.005 * np.abs(filled)).sum(axis=1)
        for index in np.flatnonzero(4 * near > np.count_nonzero(filled, axis=1)).tolist():
            row = _number_row(block, len(block) - left + index, values[index], self._marks)
            if self._closes(row, self._open + Sums.of(values[:index])):
                return index + 1
        self._open += Sums.of(values)
        return len(values)

    def _within(self, sums: Sums) -> Array:
        return np.asarray(np.abs(self._open.totals) < 1.01 * np.maximum(-sums.low, sums.high))

    @staticmethod
    def _one_sign(sums: Sums) -> Array:
        return np.asarray((sums.low >= 0) | (sums.high <= 0))

    def _closes(self, row: NumberRow, section: Sums) -> bool:
        match = section.match(row)
        chance = np.prod(match.sums[self._one_sign(section)]) * MISFIT ** match.misfits.sum()
        is_repeat = section.rows == 1 and bool(self.lines) and not match.misfits.any()
        if not is_repeat and not chance < 0.2:
            return False
        self.lines.append(row.line)
        self.chance *= chance
        self.closed, self._open = self.closed + section, self._empty
        return True


class Totals:
    """Takes a table's blocks in order, keeping only sums and the few rows that may be totals."""

    def __init__(self, table: Table, is_predicting: bool = False) -> None:
        self._table, self._is_predicting = table, is_predicting
        self._is_started = False
        self._last: list[NumberRow] = []

    @property
    def undecided_line(self) -> int:
        """The rows above this line do not close the table."""
        return self._last[0].line if self._last else 0

    @np.errstate(all="ignore")
    def add(self, block: Block) -> None:
        if not len(block) or self._table.file.has_only_records:
            return
        start = 0 if self._is_started else self._start(block)
        for position, seen in self._labels.items():
            if len(seen) <= MAX_LABELS:
                names, codes = block.column(position).between(start, len(block)).distinct()
                if not seen.keys() >= set(names):
                    lines = block.lines[start + np.unique(codes, return_index=True)[1]].tolist()
                    self._labels[position] = dict(zip(names[::-1], lines[::-1], strict=True)) | seen
        values = block.numbers(self._numeric)[start:]
        kept = max(0, len(values) - CLOSING_ROWS)
        waiting = self._last + [
            _number_row(block, start + index, values[index], self._first.marks)
            for index in range(kept, len(values))
        ]
        passed, self._last = waiting[:-CLOSING_ROWS], waiting[-CLOSING_ROWS:]
        early = Sums.of(values[:kept])
        self._body += self._sums(passed) + early
        self._subtotals.add(block, values, early + Sums.of(values[kept:]))

    @np.errstate(all="ignore")
    def lines(self, reporter: Reporter) -> list[int]:
        """The lines of the totals, once all blocks are added."""
        found = self._with_subtotals() or self._closing() or self._opening() if self._last else []
        if found:
            reporter.notice(
                f"{self._table}: {'lines' if len(found) > 1 else 'line'} {listing(found)}: "
                "taken for the columns' totals, and not for samples"
            )
        return found

    def _start(self, block: Block) -> int:
        """Set the first row apart, and say where the others start."""
        positions = range(len(self._table.names))
        self._numeric = np.flatnonzero(block.are_numeric()).tolist()
        others = set(positions) - set(self._numeric)
        self._labels: dict[int, dict[str, int]] = {position: {} for position in others}
        """For each column of few texts, the first line of each below the first row."""
        marks = [(position, self._table.notation(position).decimal) for position in self._numeric]
        values = block.numbers(self._numeric)
        self._first = _number_row(block, 0, values[0], marks)
        self._body, self._subtotals = self._sums([]), _Subtotals(self._first)
        self._is_started = True
        return 1

    def _sums(self, rows: list[NumberRow]) -> Sums:
        return Sums.of(np.reshape([row.values for row in rows], (len(rows), len(self._numeric))))

    def _with_subtotals(self) -> list[int]:
        """Subtotals are trusted only if they account for every sample."""
        lines, body = self._subtotals.lines, self._subtotals.closed
        if len(lines) < 2 or self._subtotals.chance > LARGEST_CHANCE**2:
            return []
        rest = [row for row in self._last if row.line > lines[-1]]
        if len(rest) < CLOSING_ROWS and all(self._may_close(row, body) for row in rest):
            return lines + [row.line for row in rest]
        return []

    def _closing(self) -> list[int]:
        found: list[int] = []
        for start in reversed(range(len(self._last))):
            body = self._body + self._sums([self._first, *self._last[:start]])
            rows = self._last[start:]
            if self._is_summary(rows[0], body):
                found = [row.line for row in rows if self._may_close(row, body)]
            elif not found and all(self._may_close(row, body) for row in rows):
                # Such as a row of counts above the totals.
                has_summary = any(self._is_summary(row, body) for row in rows[1:])
                found = [row.line for row in rows if has_summary]
        return found

    def _opening(self) -> list[int]:
        body = self._body + self._sums(self._last)
        return [self._first.line] if self._is_summary(self._first, body) else []

    def _may_close(self, row: NumberRow, body: Sums) -> bool:
        """Whether a row beside the totals is like them, such as a maximum or a footnote."""
        is_odd = self._oddity(row, body) < 1 or body.is_extreme(row)
        return (is_odd and not self._usual_labels(row)) or self._is_summary(row, body)

    def _is_summary(self, row: NumberRow, body: Sums) -> bool:
        if body.rows < 2:
            return False
        match, oddity, usual = body.match(row), self._oddity(row, body), self._usual_labels(row)
        is_telling = (match.sums < 1).any() or not np.isfinite(row.values).any()
        if self._has_word(row) and (match.beyond.any() or (is_telling and not match.misfits.any())):
            return bool(self._numeric) or not any(row.cells[1:])
        doubt = oddity * MISFIT ** (match.misfits.sum() + usual)
        if (match.sums < 1).any() and np.prod(match.sums * match.means) * doubt < LARGEST_CHANCE:
            return True
        # A sample whose gaps were filled with the means looks the same, but for its labels.
        is_bare = not self._is_predicting and not match.misfits.any()
        is_marked = oddity == LABEL_CHANCE or (oddity < 1 and not match.misfits.any())
        limit = LABEL_CHANCE if self._has_word(row) else LARGEST_CHANCE
        return bool(not usual and (is_marked or is_bare) and np.prod(match.means) * doubt < limit)

    def _has_word(self, row: NumberRow) -> bool:
        """Whether it has a word such as `Total`, which no other row has."""
        texts = [*self._labels, *self._stray_texts(row)]
        words = [position for position in texts if WORDS.fullmatch(row.cells[position])]
        return not all(self._is_seen(row, position) for position in words)

    def _stray_texts(self, row: NumberRow) -> list[int]:
        unread = (self._numeric[index] for index in np.flatnonzero(np.isinf(row.values)))
        return [position for position in unread if is_text(row.cells[position])]

    def _is_seen(self, row: NumberRow, position: int) -> bool:
        cell = row.cells[position]
        is_first = row is not self._first and cell == self._first.cells[position]
        return is_first or self._labels.get(position, {}).get(cell, row.line) != row.line

    def _usual_labels(self, row: NumberRow) -> int:
        filled = [position for position in self._labels if row.cells[position]]
        return sum(self._is_seen(row, position) for position in filled)

    def _oddity(self, row: NumberRow, body: Sums) -> float:
        """The chance that a sample has such a label, or such a gap."""
        if self._has_word(row) or self._stray_texts(row):
            return LABEL_CHANCE
        is_new = (np.isnan(row.values) & (body.counts == body.rows)).any() or any(
            not self._is_seen(row, position)
            and (len(seen) <= min(MAX_LABELS, body.rows / 2) or not row.cells[position])
            for position, seen in self._labels.items()
        )
        return max(1 / max(body.rows, 1), 2 * LABEL_CHANCE) if is_new else 1


def without_totals(table: Table, reporter: Reporter) -> Table:
    """The table less its totals, at the cost of a pass over it."""
    totals = Totals(table)
    for block in table.blocks():
        totals.add(block)
    return table.without(totals.lines(reporter))


def blocks_to_answer(table: Table, reporter: Reporter) -> Iterator[Block]:
    """Every row down to the last sample, empty or not, so that each answer keeps its position."""
    if table.file.has_only_records:
        yield from table.blocks(keeps_empty=True)
        return
    totals, last_line = Totals(table, is_predicting=True), 0
    waiting: list[tuple[Block, Block]] = []
    for block in table.blocks(keeps_empty=True):
        filled = block.without_empty_rows()
        totals.add(filled)
        waiting.append((block, filled))
        while waiting and waiting[0][0].lines[-1] < totals.undecided_line:
            ready, filled = waiting.pop(0)
            last_line = ready.lines[-1]
            yield ready
    closing = totals.lines(reporter)
    for _, filled in waiting:
        last_line = filled.lines[~np.isin(filled.lines, closing)].max(initial=last_line)
    yield from filter(len, (block.select(block.lines <= last_line) for block, _ in waiting))

"""Finding the rows of a spreadsheet that sum up other rows, and so are not samples.

A row is dropped only if its numbers are the sums of other rows and no sample could be so by chance.
If it is unclear which rows around such a total are samples, the table is refused.

Tables are read in blocks, which are batches of rows.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.table import Table

CLOSING_ROWS = 8
TOLERANCE = 1e-3
"""A total may differ from the exact sum by this share, since the cells may be shown rounded."""
LARGE, HUGE = 2.01, 5
"""These are multiples of a column's largest value. A series that doubles stays below the first."""
MAX_SECTION_CELLS, MIN_ROWS_PER_SUBTOTAL = 50_000, 3
SUMMARY_WORD = re.compile(
    r"((grand |sub-?)?total[es]?|sum|summe|somme|suma|gesamt|итого|合計|合计|mean|average|moyenne"
    r"|mittelwert|median|min|max|count|std)\W*",
    re.IGNORECASE,
)


class _Row(NamedTuple):
    """A row that may hold totals, with its line in the file and its numbers."""

    line: int
    values: Array
    has_word: bool
    """Whether it has a word such as `Total`, which is no category in its column."""


@dataclass(frozen=True)
class _Statistics:
    """The count, the sum and the largest magnitude of the numbers in each column of some rows."""

    counts: Array
    sums: Array
    largest: Array

    @staticmethod
    def of(values: Array) -> "_Statistics":
        counts = np.full(values.shape[1], len(values))
        if not (known := np.isfinite(values)).all():
            counts, values = known.sum(axis=0), np.where(known, values, 0)
        largest = np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0))
        return _Statistics(counts, values.sum(axis=0), largest)

    def __add__(self, more: "_Statistics") -> "_Statistics":
        largest = np.maximum(self.largest, more.largest)
        return _Statistics(self.counts + more.counts, self.sums + more.sums, largest)

    def plus(self, rows: Sequence[_Row]) -> "_Statistics":
        return self + _Statistics.of(np.array([row.values for row in rows])) if rows else self

    def exceeded_by(self, row: _Row, factor: float) -> Array:
        """Flag the columns in which a row exceeds `factor` times the largest magnitude."""
        return np.asarray(np.isfinite(row.values) & (np.abs(row.values) > factor * self.largest))

    def are_summed_by(self, row: _Row) -> bool:
        """Return whether most of a row's numbers are sums or means, and not by chance."""
        is_judged = np.isfinite(row.values) & (self.counts > 1) & (self.sums != 0)
        is_sum = is_judged & _are_close(row.values, self.sums)
        is_mean = is_judged & _are_close(row.values * self.counts, self.sums)
        if 2 * (is_sum | is_mean).sum() < max(is_judged.sum(), 1):
            return False
        large, huge = ((is_sum & self.exceeded_by(row, factor)).sum() for factor in (LARGE, HUGE))
        return bool(row.has_word or large > 1 or huge)


def _are_close(values: Array, exact: Array) -> Array:
    return np.isclose(values, exact, rtol=TOLERANCE, atol=0)


class _TotalsFinder:
    """Takes a table's blocks in order, and keeps its first and last rows and the others' sums."""

    def __init__(self, first: Block) -> None:
        self.numeric = np.flatnonzero(first.are_numeric()).tolist()
        self._sample, self._middle = first, _Statistics.of(np.zeros((0, len(self.numeric))))
        self.first: list[_Row] = []
        self.last: list[_Row] = []

    def add(self, block: Block) -> None:
        values, start = block.numbers(self.numeric), int(not self.first)
        stop = max(start, len(block) - CLOSING_ROWS)
        rows = self._rows(block, values, np.r_[:start, stop : len(block)])
        self.first += rows[:start]
        waiting = self.last + rows[start:]
        self._middle = self._middle.plus(waiting[:-CLOSING_ROWS])
        self._middle += _Statistics.of(values[start:stop])
        self.last = waiting[-CLOSING_ROWS:]

    def _rows(self, block: Block, values: Array, indices: Array) -> list[_Row]:
        """Return these rows of a block, noting which have a word such as `Total`."""
        has_word = np.zeros(len(indices), bool)
        textual = [position for position, is_typed in enumerate(block.are_typed) if not is_typed]
        for position in textual:
            column = block.frame.to_series(position)
            for index, row in enumerate(indices.tolist()):
                if SUMMARY_WORD.fullmatch(cell := str(column[row]).strip()):
                    occurrences = (self._sample.text_columns([position])[0] == cell).sum()
                    has_word[index] |= occurrences <= (block is self._sample)
        return list(map(_Row, block.lines[indices].tolist(), values[indices], has_word.tolist()))

    def _above(self, index: int) -> _Statistics:
        return self._middle.plus(self.first + self.last[:index])

    def opening_lines(self) -> list[int]:
        """Return the first row's line if that row is the total of the others."""
        return [row.line for row in self.first if self._middle.plus(self.last).are_summed_by(row)]

    def closing_lines(self) -> list[int]:
        """Return the last rows' lines, if one is a total and the others are summaries or notes."""
        for start, row in enumerate(self.last):
            rows, above = self.last[start:], self._above(start)
            are_totals = list(map(above.are_summed_by, rows))
            fit = (
                is_total or each.has_word or not np.isfinite(each.values).any()
                for each, is_total in zip(rows, are_totals, strict=True)
            )
            if (are_totals[0] or row.has_word) and any(are_totals) and all(fit):
                return [each.line for each in rows]
        return []

    def ambiguous_line(self) -> int | None:
        """Find a total that cannot be dropped safely: it lies among samples, or is out of date."""
        for index, row in enumerate(self.last):
            bodies = [self._above(start) for start in range(index + 1)]
            is_named = row.has_word and bodies[-1].exceeded_by(row, HUGE).any()
            if is_named or any(
                body.are_summed_by(row) and body.exceeded_by(row, HUGE).any() for body in bodies
            ):
                return row.line
        return None


def _subtotal_rows(values: Array) -> list[int]:
    """Find the rows that each sum up those since the one before, if that accounts for all rows."""
    filled, limit = np.where(np.isfinite(values), values, 0), MAX_SECTION_CELLS // values.shape[1]
    rows, start = [], 0
    while len(section := filled[start : start + limit]) > 1:
        above, cells = np.cumsum(section, axis=0)[:-1], section[1:]
        is_large = np.abs(cells) > np.maximum.accumulate(np.abs(section))[:-1]
        is_large[0] = cells[0] != 0  # The subtotal of one row repeats it.
        sums = (_are_close(cells, above) & is_large).sum(axis=1)
        if not (is_subtotal := 2 * sums > np.count_nonzero(cells, axis=1)).any():
            break
        rows.append(start + 1 + int(is_subtotal.argmax()))
        start = rows[-1] + 1
    sizes = np.diff([-1, *rows]) - 1
    if (sizes > 1).sum() < 2 or sizes.mean() < MIN_ROWS_PER_SUBTOTAL:
        return []
    samples = _Statistics.of(np.delete(values[:start], rows, axis=0))
    rest = range(start, len(values))
    is_whole = all(samples.are_summed_by(_Row(row, values[row], True)) for row in rest)
    return [*rows, *rest] if is_whole else []


@np.errstate(all="ignore")
def without_totals(table: Table, reporter: Reporter) -> Table:
    """Drop the totals. Subtotals are sought only in a table that fits into one block."""
    if table.file.has_only_records or not (first := next(blocks := table.blocks(), None)):
        return table
    finder, is_whole = _TotalsFinder(first), True
    finder.add(first)
    for block in blocks:
        finder.add(block)
        is_whole = False
    subtotals = _subtotal_rows(first.numbers(finder.numeric)) if is_whole and finder.numeric else []
    lines = first.lines[subtotals].tolist() or finder.closing_lines() or finder.opening_lines()
    if not lines and (line := finder.ambiguous_line()):
        raise InputError(
            "this row seems to sum up others, but not plainly those above it; remove it, and any "
            "other rows that are no samples",
            file=table.path,
            place=f"line {line}",
        )
    _report(table, lines, reporter)
    return table.without(lines)


def blocks_to_answer(table: Table, reporter: Reporter) -> Iterator[Block]:
    """Yield the rows to predict on, without closing totals.

    Empty rows above the last sample are kept, so that the predictions line up with the file.
    """
    if table.file.has_only_records:
        yield from table.blocks(keeps_empty=True)
        return
    finder, last_line = None, 0
    waiting: list[tuple[Block, Array]] = []
    for block in _read_ahead(table.blocks(keeps_empty=True)):
        if len(filled := block.without_empty_rows()):
            finder = finder or _TotalsFinder(filled)
            with np.errstate(all="ignore"):
                finder.add(filled)
        waiting.append((block, filled.lines))
        # A block is ready once it lies above all of the rows that may close the table.
        while finder and finder.last and waiting[0][0].lines[-1] < finder.last[0].line:
            last_line = waiting[0][0].lines[-1]
            yield waiting.pop(0)[0]
    with np.errstate(all="ignore"):
        closing = finder.closing_lines() if finder else []
    _report(table, closing, reporter)
    for _, lines in waiting:
        last_line = lines[~np.isin(lines, closing)].max(initial=last_line)
    yield from filter(len, (block.select(block.lines <= last_line) for block, _ in waiting))


def _read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Have a thread read the next block while the caller works on this one."""
    with ThreadPoolExecutor(1) as executor:
        coming = executor.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = executor.submit(next, blocks, None)
            yield block


def _report(table: Table, lines: list[int], reporter: Reporter) -> None:
    if lines:
        reporter.notice(
            f"{table}: {'lines' if len(lines) > 1 else 'line'} {listing(lines)}: "
            "taken for the columns' totals, and not for samples"
        )

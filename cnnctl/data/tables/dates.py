"""Finding a column of dates, and reading it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import MISSING_NUMBERS
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.times import (
    LEADING_PAIR,
    MONTHS,
    UNCLEAR_ORDER,
    is_sorted,
    possible_orders,
    split_clock,
    start_of_day,
    start_of_days,
)

YEAR = r"(1[6-9]|2[01])\d\d"
WITH_YEAR = re.compile(
    rf"{YEAR}[-/]\d\d|{YEAR}([-/.])\d\d?\3\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?{YEAR}|\d\d?/\d\d?/\d\d"
    rf"|\d\d[-.]\d\d[-.]\d\d|\d\d?[- ][a-z]{{3,9}}[- ]\d\d"
    rf"|(?=.*[a-z]{{3}}).*(?<!\d){YEAR}\b.*|\d\d?[-/]{YEAR}",
    re.IGNORECASE,
)
"""The library would also make dates of `1.2.3` and `SEP15`."""
SHORT_DATE = re.compile(r"(\d\d)[-/.]\d\d[-/.]([0-2]\d|3[01])")
ISO_DAY = re.compile(r"\d{4}-\d\d-(\d\d)")
COMPACT = re.compile(rf"{YEAR}(0[1-9]|1[0-2])[0-3]\d")
NO_DATES = {*MISSING_NUMBERS, "nat", "0000-00-00", "0000-00-00 00:00:00"}
EPOCH = datetime(1970, 1, 1)
FEW_DATES, JUDGED_CELLS = 10, 50


def are_dates(counts: Counter[str]) -> bool:
    """Whether a column with these cells holds dates. A few that recur are better as categories."""
    filled = (cell for cell in counts if cell.casefold() not in NO_DATES)
    cells = list(islice(filled, JUDGED_CELLS))
    if len(cells) < FEW_DATES and 2 * len(cells) <= sum(counts[cell] for cell in cells):
        return False
    return any(map(_is_date, cells[:3])) and sum(map(_is_date, cells)) > 0.8 * len(cells)


def are_compact_dates(cells: Sequence[str]) -> bool:
    """As 20241231, which only a column's name tells from a number."""
    return any(cells) and all(map(COMPACT.fullmatch, filter(None, cells)))


def _is_date(cell: str) -> bool:
    for day_first in (True, False):
        with suppress(ValueError):
            if WITH_YEAR.fullmatch(split_clock(cell)[0]):
                return math.isfinite(_seconds(cell, day_first))
    return False


def iso_seconds(cell: str) -> float:
    return (datetime.fromisoformat(cell).replace(tzinfo=None) - EPOCH).total_seconds()


def _seconds(cell: str, day_first: bool) -> float:
    """Since 1970, by the clock as it is written: a shop's noon is noon in any time zone."""
    if cell.casefold() in NO_DATES:
        return math.nan
    with suppress(ValueError):
        return iso_seconds(cell)
    date, clock = split_clock(cell)
    if not WITH_YEAR.fullmatch(date):
        raise ValueError(f"{cell!r} is no date; write it as 2024-12-31")
    return start_of_day(date, day_first) + clock


def _may_start_with_years(dates: Iterable[str]) -> bool:
    """Whether, in dates such as 24-01-15, the last number varies more, as a day would."""
    matches = [SHORT_DATE.fullmatch(date) for date in dates]
    firsts, lasts = ({int(match[end]) for match in matches if match} for end in (1, 2))
    return all(matches) and min(firsts, default=0) > MONTHS and len(lasts) > len(firsts)


class DateReader:
    """Reads one column of a table. `trained` is the order that a model's training table had."""

    def __init__(self, table: Table, position: int, trained: bool | None = None) -> None:
        self._table, self._position, self._trained = table, position, trained
        self.day_first = table.day_first
        """None until it is stated, or a cell has needed it."""

    def seconds(self, block: Block) -> Array:
        """NaN for a missing date."""
        names, codes = block.column(self._position).distinct()
        if self.day_first is None and any(map(LEADING_PAIR.match, names)):
            self.day_first = self._find_order()
        values = np.empty(len(names))
        for index, name in enumerate(names):
            try:
                values[index] = _seconds(name, bool(self.day_first))
            except ValueError as error:
                raise self._fault(str(error), block.lines[(codes == index).argmax()]) from None
        return np.asarray(values[codes])

    def _find_order(self) -> bool:
        """By a number over 12 anywhere in the column, else as in training, else by the rows."""
        dates: dict[str, None] = {}
        iso_days: set[int] = set()
        for block in self._table.blocks():
            names = block.column(self._position).distinct()[0]
            iso_days.update(int(match[1]) for match in map(ISO_DAY.match, names) if match)
            with suppress(ValueError):  # which is reported with its line
                dates.update(
                    (split_clock(name)[0], None) for name in names if LEADING_PAIR.match(name)
                )
        orders = possible_orders(dates)
        if 0 < max(iso_days, default=0) <= MONTHS and all(
            len(possible_orders([date])) == 1 for date in dates
        ):
            raise self._fault(
                "a spreadsheet seems to have converted only the dates up to the 12th, and so may "
                "have swapped their days and months; import the original again"
            )
        if self._trained is None and _may_start_with_years(dates):
            raise self._fault(
                "its dates may start with the year; write them as 2024-12-31, or if they do not, "
                'give --day-first or "day_first": true'
            )
        pairs = filter(None, map(LEADING_PAIR.match, dates))
        is_shown = any(max(int(pair[1]), int(pair[3])) > MONTHS for pair in pairs)
        if not is_shown and self._trained is not None:
            return self._trained
        if len(orders) > 1 and len(dates) >= FEW_DATES:
            with suppress(ValueError):
                orders = [each for each in orders if is_sorted(start_of_days(list(dates), each))]
        if len(orders) != 1:
            raise self._fault(UNCLEAR_ORDER)
        return orders[0]

    def _fault(self, problem: str, line: int | None = None) -> InputError:
        return InputError(
            f"column {self._table.names[self._position]!r}: {problem}",
            file=self._table.path,
            place=None if line is None else f"line {line}",
        )

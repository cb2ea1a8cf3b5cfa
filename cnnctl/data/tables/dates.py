"""Recognising and parsing dates and clock times.

`parse_moment` reads one cell. `DateReader` uses it for the calendar features of a column, and
`parse_times` for the order of its rows.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import islice

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import MISSING_NUMBERS, is_number, parse_column
from cnnctl.data.tables.table import Table

YEAR = r"(1[6-9]|2[01])\d\d"
DATE = re.compile(
    rf"{YEAR}[-/]\d\d|{YEAR}([-/.]) ?\d\d?\3 ?\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?{YEAR}|\d\d?/\d\d?/\d\d"
    rf"|\d\d[-.]\d\d[-.]\d\d|\d\d?[- ][a-z]{{3,9}}[- ]\d\d"
    rf"|(?=.*[a-z]{{3}}).*(?<!\d){YEAR}\b.*|\d\d?[-/]{YEAR}",
    re.IGNORECASE,
)
"""A date must have a year, since dateutil would also make dates of `1.2.3` and `SEP15`."""
LOOSE_DATE = re.compile(r"\d\d?([-.])\d\d?\1\d\d|.*[a-z]{3}.*\d\d.*|", re.IGNORECASE)
"""These also serve to order rows: `1.2.24`, `Jan 15`, or no date at all before a clock time."""
CLOCK = re.compile(
    r"T?(?<!\d)(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?(.*)", re.IGNORECASE
)
CLOSING_YEAR = re.compile(r" \d{4}$")
"""The year may follow the time, as in `Mon Jan 15 10:00:00 UTC 2024`."""
LEADING_PAIR = re.compile(r"(?:[a-z]+\.?,? )?(\d{1,2})([-/.]) ?(\d{1,2})[-/.]", re.IGNORECASE)
"""This matches the day and the month of a date such as `01/02/2024`, whose order is open."""
SHORT_DATE = re.compile(r"(\d\d)[-/.]\d\d[-/.]([0-2]\d|3[01])")
ISO_DAY = re.compile(r"\d{4}-\d\d-(\d\d)")
COMPACT = re.compile(rf"{YEAR}(0[1-9]|1[0-2])[0-3]\d")
EASTERN_MARKS = str.maketrans("年月", "--", "日")
OFFSET = re.compile(r"([+−-])(\d\d?):?(\d\d)?(?!\d)")
ZONE_NAME = re.compile(r"[A-Za-z]+(?:/[\w/-]+)?")
ZONE_HOURS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2,
    "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9,
    "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5,
    "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip
NO_DATES = {*MISSING_NUMBERS, "nat", "0000-00-00", "0000-00-00 00:00:00"}
EPOCH = datetime(1970, 1, 1)
MONTHS = 12
MIN_DATES, JUDGED_CELLS = 10, 50
UNCLEAR_ORDER = (
    'its days and months cannot be told apart; give --day-first or --month-first, or "day_first" '
    "in the source, or write dates as 2024-12-31"
)


def parse_moment(cell: str, day_first: bool, needs_year: bool = True) -> tuple[float, str]:
    """Return the seconds since 1970 by the clock as written, and the text of the time zone.

    Raises ValueError with the reason if the cell is no date.
    """
    with suppress(ValueError):
        moment = datetime.fromisoformat(cell)
        if moment.tzinfo is None:
            return (moment - EPOCH).total_seconds(), ""
        return (moment.replace(tzinfo=None) - EPOCH).total_seconds(), str(moment.tzinfo)
    date, seconds, zone = _split_clock(cell)
    if not DATE.fullmatch(date) and (needs_year or not cell or not LOOSE_DATE.fullmatch(date)):
        example = "2024-12-31" if needs_year else "2024-12-31 23:59:59"
        raise ValueError(f"{cell!r} is no date; write it as {example}")
    return (_start_of_day(date, day_first) if date else 0) + seconds, zone


def _split_clock(cell: str) -> tuple[str, float, str]:
    """Split a cell into its date, the seconds since midnight, and its time zone."""
    if not (clock := CLOCK.search(cell)):
        return cell.translate(EASTERN_MARKS), 0, ""
    date, zone = cell[: clock.start()].strip(" ,:").translate(EASTERN_MARKS), clock[5]
    if year := CLOSING_YEAR.search(cell, clock.end(2)):
        date, zone = date + year[0], zone.removesuffix(year[0].strip())
    hours, half = int(clock[1]), (clock[4] or "").lower()
    hours = hours % 12 + 12 * (half == "pm") if half else hours
    seconds = 3600 * hours + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))
    return date, seconds, zone.strip()


@lru_cache(maxsize=50_000)
def _start_of_day(date: str, day_first: bool) -> float:
    from dateutil.parser import parse

    pair = LEADING_PAIR.match(date)
    try:
        # Left to itself, dateutil swaps a day and a month that do not fit.
        if pair and int(pair[3 if day_first else 1]) > MONTHS:
            raise ValueError
        start = datetime(2000, 1, 1)
        moment = parse(date, default=start, dayfirst=bool(pair) and day_first, ignoretz=True)
    except (ValueError, OverflowError):
        order = f" with the {'day' if day_first else 'month'} first" if pair else ""
        raise ValueError(f"{date!r} is no date{order}; write it as 2024-12-31") from None
    return (moment - EPOCH).total_seconds()


def _zone_offset(zone: str) -> int:
    """Return the seconds by which a zone's clock is ahead of UTC."""
    if offset := OFFSET.search(zone):
        seconds = 3600 * int(offset[2]) + 60 * int(offset[3] or 0)
        return seconds if offset[1] == "+" else -seconds
    name = ZONE_NAME.search(zone)
    if name and name[0].upper() not in ZONE_HOURS:
        raise ValueError(f"the time zone {name[0]!r} is unknown; write it as +01:00")
    return 3600 * ZONE_HOURS[name[0].upper()] if name else 0


def _possible_orders(cells: Iterable[str], usual: bool | None = None) -> list[bool]:
    """Return the possible values of `day_first`. `usual` settles it if the cells do not."""
    pairs = [match for cell in cells if (match := LEADING_PAIR.match(cell))]
    numbers = np.array([(match[1], match[3]) for match in pairs], int).reshape(-1, 2)
    first, second = numbers.max(axis=0, initial=0)
    if max(first, second) > MONTHS:
        return [bool(first > MONTHS)]
    if usual is not None:
        return [usual]
    has_points = all(match[2] == "." for match in pairs)  # No country writes 12.31.2024.
    return [True] if has_points or (numbers[:, 0] == numbers[:, 1]).all() else [True, False]


def is_sorted(values: Array, share: float = 1.0) -> bool:
    """Return whether at least `share` of the successive differences go the same way."""
    steps = np.diff(values)
    return bool(max((steps >= 0).sum(), (steps <= 0).sum()) >= share * len(steps))


def parse_times(cells: Sequence[str], day_first: bool | None = None) -> Array:
    """Turn dates, clock times or numbers into numbers in the same order, or raise ValueError."""
    for mark in (".", ","):
        if is_number(cells[0]) and np.isfinite(numbers := parse_column(cells, mark)).all():
            return numbers
    orders = _possible_orders(set(cells)) if day_first is None else [day_first]
    readings = [_universal_seconds(cells, order) for order in orders]
    if np.array_equal(readings[0].argsort(kind="stable"), readings[-1].argsort(kind="stable")):
        return readings[0]
    for times in filter(is_sorted, readings):
        return times
    raise ValueError(UNCLEAR_ORDER)


def _universal_seconds(cells: Sequence[str], day_first: bool) -> Array:
    """Return seconds in UTC. A zone that all cells share is ignored, so it may be unknown."""
    moments = {cell: parse_moment(cell, day_first, False) for cell in dict.fromkeys(cells)}
    zones = {zone for _, zone in moments.values()} - {""}
    offsets = {zone: _zone_offset(zone) for zone in zones if len(zones) > 1}
    in_order = (moments[cell] for cell in cells)
    return np.array([seconds - offsets.get(zone, 0) for seconds, zone in in_order])


def are_dates(counts: Counter[str]) -> bool:
    """Tell if a column with these cells holds dates. A few that recur are better as categories."""
    filled = (cell for cell in counts if cell.casefold() not in NO_DATES)
    cells = list(islice(filled, JUDGED_CELLS))
    if len(cells) < MIN_DATES and 2 * len(cells) <= sum(counts[cell] for cell in cells):
        return False
    return any(map(_is_date, cells[:3])) and sum(map(_is_date, cells)) > 0.8 * len(cells)


def are_compact_dates(cells: Sequence[str]) -> bool:
    """Return whether all filled cells look like 20241231, which could also be a plain number."""
    return any(cells) and all(map(COMPACT.fullmatch, filter(None, cells)))


def _is_date(cell: str) -> bool:
    for day_first in (True, False) if DATE.fullmatch(_split_clock(cell)[0]) else ():
        with suppress(ValueError):
            return math.isfinite(parse_moment(cell, day_first)[0])
    return False


def _may_start_with_years(dates: Iterable[str]) -> bool:
    """Return whether, in dates such as 24-01-15, the last number varies more, as a day would."""
    matches = [SHORT_DATE.fullmatch(date) for date in dates]
    firsts, lasts = ({int(match[end]) for match in matches if match} for end in (1, 2))
    return all(matches) and min(firsts, default=0) > MONTHS and len(lasts) > len(firsts)


class DateReader:
    """Parses a column of dates. `trained` is the `day_first` of a model's training table."""

    def __init__(self, table: Table, position: int, trained: bool | None = None) -> None:
        self._table, self._position, self._trained = table, position, trained
        self.day_first = table.day_first
        """This is None until the config states it or a cell has needed it."""

    def seconds(self, block: Block) -> Array:
        """Return each row's seconds since 1970, or NaN where the date is missing.

        The time zone is ignored, since the local time of day is what makes a useful feature.
        """
        column = block.frame.to_series(self._position)
        if column.dtype.is_temporal():
            if hasattr(column.dtype, "time_zone"):
                column = column.dt.replace_time_zone(None)
            return np.asarray(column.dt.epoch("us").to_numpy() / 1e6)
        names, codes = block.distinct(self._position)
        if self.day_first is None and any(map(LEADING_PAIR.match, names)):
            self.day_first = self._find_order()
        values = np.full(len(names), math.nan)
        for index, name in enumerate(names):
            try:
                if name.casefold() not in NO_DATES:
                    values[index] = parse_moment(name, bool(self.day_first))[0]
            except ValueError as error:
                raise self._fault(str(error), block.lines[(codes == index).argmax()]) from None
        return np.asarray(values[codes])

    def _find_order(self) -> bool:
        """Return whether the day comes before the month.

        The evidence is a number over 12, else the training table, else which reading sorts the
        rows.
        """
        dates: dict[str, None] = {}
        iso_days: set[int] = set()
        for block in self._table.blocks():
            names = block.distinct(self._position)[0]
            iso_days.update(int(match[1]) for match in map(ISO_DAY.match, names) if match)
            dates |= {_split_clock(name)[0]: None for name in filter(LEADING_PAIR.match, names)}
        has_only_early_iso_days = 0 < max(iso_days, default=0) <= MONTHS
        if has_only_early_iso_days and all(len(_possible_orders([date])) == 1 for date in dates):
            raise self._fault(
                "a spreadsheet seems to have converted only the dates up to the 12th, and so may "
                "have swapped their days and months; import the original again"
            )
        if self._trained is None and _may_start_with_years(dates):
            raise self._fault(
                "its dates may start with the year; write them as 2024-12-31, or if they do not, "
                'give --day-first or "day_first": true'
            )
        orders = _possible_orders(dates, self._trained)
        if len(orders) > 1 and len(dates) >= MIN_DATES:
            with suppress(ValueError):
                orders = [each for each in orders if is_sorted(_universal_seconds([*dates], each))]
        if len(orders) != 1:
            raise self._fault(UNCLEAR_ORDER)
        return orders[0]

    def _fault(self, problem: str, line: int | None = None) -> InputError:
        return InputError(
            f"column {self._table.names[self._position]!r}: {problem}",
            file=self._table.path,
            place=None if line is None else f"line {line}",
        )

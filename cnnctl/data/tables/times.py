"""Putting a column of dates, clock times or numbers in order."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.tables.numbers import is_number, parse_column

CLOCK = re.compile(
    r"T?(?<!\d)(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?(.*)", re.IGNORECASE
)
OFFSET = re.compile(r"([+−-])(\d\d?):?(\d\d)?(?!\d)")
ZONE_NAME = re.compile(r"[A-Za-z]+(?:/[\w/-]+)?")
ZONE_HOURS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2,
    "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9,
    "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5,
    "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip
DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{1,4}|\d{4}[-/]\d\d|\d\d?[-/]\d{4}|.*[a-z]{3}.*\d\d.*|",
    re.IGNORECASE,
)
LEADING_PAIR = re.compile(r"(?:[a-z]+\.?,? )?(\d{1,2})([-/.]) ?(\d{1,2})[-/.]", re.IGNORECASE)
CLOSING_YEAR = re.compile(r" \d{4}$")
"""As in `Mon Jan 15 10:00:00 UTC 2024`."""
EASTERN_MARKS = str.maketrans("年月", "--", "日")
MONTHS = 12
UNCLEAR_ORDER = (
    'its days and months cannot be told apart; give --day-first or --month-first, or "day_first" '
    "in the source, or write dates as 2024-12-31"
)


def parse_times(cells: Sequence[str], day_first: bool | None = None) -> Array:
    """Numbers in the order of the cells' times. Raises ValueError, with the reason."""
    for mark in (".", ","):
        if is_number(cells[0]) and np.isfinite(numbers := parse_column(cells, mark)).all():
            return numbers
    with suppress(ValueError):
        return np.array([_seconds(datetime.fromisoformat(cell)) for cell in cells])
    dates, local = zip(*map(split_clock, cells), strict=True)
    clocks = np.subtract(local, _zone_offsets(cells))
    orders = possible_orders(set(dates)) if day_first is None else [day_first]
    readings = [start_of_days(dates, order) + clocks for order in orders]
    if np.array_equal(readings[0].argsort(kind="stable"), readings[-1].argsort(kind="stable")):
        return np.asarray(readings[0])
    for times in filter(is_sorted, readings):
        return np.asarray(times)
    raise ValueError(UNCLEAR_ORDER)


def _zone_offsets(cells: Sequence[str]) -> list[int]:
    """The seconds by which each cell's clock is ahead of UTC, if the cells' zones differ."""
    zones = [
        CLOSING_YEAR.sub("", clock[5]).strip() if clock else ""
        for clock in map(CLOCK.search, cells)
    ]
    if len(set(zones) - {""}) < 2:
        return [0] * len(cells)
    offsets = {zone: _zone_offset(zone) for zone in set(zones)}
    return [offsets[zone] for zone in zones]


def _zone_offset(zone: str) -> int:
    if offset := OFFSET.search(zone):
        seconds = 3600 * int(offset[2]) + 60 * int(offset[3] or 0)
        return seconds if offset[1] == "+" else -seconds
    name = ZONE_NAME.search(zone)
    if name and name[0].upper() not in ZONE_HOURS:
        raise ValueError(f"the time zone {name[0]!r} is unknown; write it as +01:00")
    return 3600 * ZONE_HOURS[name[0].upper()] if name else 0


def possible_orders(dates: Iterable[str]) -> list[bool]:
    """Whether the day comes first: both answers, if that matters and the numbers do not show it."""
    pairs = [match for date in dates if (match := LEADING_PAIR.match(date))]
    numbers = np.array([(match[1], match[3]) for match in pairs], int).reshape(-1, 2)
    first, second = numbers.max(axis=0, initial=0)
    if max(first, second) > MONTHS:
        return [bool(first > MONTHS)]
    # No country writes the month first with points.
    has_points = all(match[2] == "." for match in pairs)
    return [True] if has_points or (numbers[:, 0] == numbers[:, 1]).all() else [True, False]


def is_sorted(values: Array, share: float = 1.0) -> bool:
    """Whether that share of the steps go one way."""
    steps = np.diff(values)
    return bool(max((steps >= 0).sum(), (steps <= 0).sum()) >= share * len(steps))


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def split_clock(cell: str) -> tuple[str, float]:
    """The date, which many rows share and which is slow to read, and the seconds since 0:00."""
    clock = CLOCK.search(cell)
    date = cell[: clock.start()].strip(" ,:") if clock else cell
    if clock and (year := CLOSING_YEAR.search(cell, clock.end(2))):
        date += year[0]
    if not date.isascii():
        date = date.translate(EASTERN_MARKS)
    if not cell or not DATE.fullmatch(date):
        raise ValueError(f"{cell!r} is no date or time; write it as 2024-12-31 23:59:59")
    if not clock:
        return date, 0
    hours, half = int(clock[1]), (clock[4] or "").lower()
    hours = hours % 12 + 12 * (half == "pm") if half else hours
    return date, 3600 * hours + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))


def start_of_days(dates: Sequence[str], day_first: bool) -> Array:
    """In seconds since 1970."""
    seconds = {date: start_of_day(date, day_first) for date in dict.fromkeys(dates) if date}
    return np.array([seconds.get(date, 0.0) for date in dates])


@lru_cache(maxsize=50_000)
def start_of_day(date: str, day_first: bool) -> float:
    from dateutil.parser import parse

    pair = LEADING_PAIR.match(date)
    try:
        # Left to itself, the library swaps a day and a month that do not fit.
        if pair and int(pair[3 if day_first else 1]) > MONTHS:
            raise ValueError
        start = datetime(2000, 1, 1)
        return _seconds(
            parse(date, default=start, dayfirst=bool(pair) and day_first, ignoretz=True)
        )
    except (ValueError, OverflowError):
        order = f" with the {'day' if day_first else 'month'} first" if pair else ""
        raise ValueError(f"{date!r} is no date{order}; write it as 2024-12-31") from None

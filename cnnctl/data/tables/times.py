"""Putting a column of dates, clock times or numbers in order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.tables.numbers import is_number, parse_column

CLOCK = re.compile(r"T?(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?.*", re.IGNORECASE)
DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}[-/]\d\d|.*[a-z]{3}.*\d\d.*|", re.IGNORECASE
)
LEADING_PAIR = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.]")
MONTHS = 12


def parse_times(cells: Sequence[str]) -> Array:
    """Numbers in the order of the cells' times. Raises ValueError, with the reason."""
    for mark in (".", ","):
        if is_number(cells[0]) and np.isfinite(numbers := parse_column(cells, mark)).all():
            return numbers
    with suppress(ValueError):
        return np.array([_seconds(datetime.fromisoformat(cell)) for cell in cells])
    dates, clocks = zip(*map(_split_clock, cells), strict=True)
    pairs = [match.groups() for date in set(dates) if (match := LEADING_PAIR.match(date))]
    first, second = np.array(pairs, int).reshape(-1, 2).max(axis=0, initial=0)
    if not pairs or max(first, second) > MONTHS:
        return np.add(_days(dates, bool(first > MONTHS)), clocks)
    one, other = (_days(dates, day_first) + clocks for day_first in (True, False))
    if np.array_equal(np.argsort(one, kind="stable"), np.argsort(other, kind="stable")):
        return np.asarray(one)
    for times in filter(is_sorted, (one, other)):
        return np.asarray(times)
    raise ValueError("its days and months cannot be told apart; write dates as 2024-12-31")


def is_sorted(values: Array, share: float = 1.0) -> bool:
    """Whether that share of the steps go one way."""
    steps = np.diff(values)
    return bool(max((steps >= 0).sum(), (steps <= 0).sum()) >= share * len(steps))


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _split_clock(cell: str) -> tuple[str, float]:
    """The date, which many rows share and which is slow to read, and the seconds since 0:00."""
    clock = CLOCK.search(cell)
    date = cell[: clock.start()].strip(" ,") if clock else cell
    if not cell or not DATE.fullmatch(date):
        raise ValueError(f"{cell!r} is no date or time; write it as 2024-12-31 23:59:59")
    if not clock:
        return date, 0
    hours, half = int(clock[1]), (clock[4] or "").lower()
    hours = hours % 12 + 12 * (half == "pm") if half else hours
    return date, 3600 * hours + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))


def _days(dates: Sequence[str], day_first: bool) -> Array:
    from dateutil.parser import parse

    start, seconds = datetime(2000, 1, 1), {"": 0.0}
    for date in dict.fromkeys(filter(None, dates)):
        try:
            seconds[date] = _seconds(parse(date, default=start, dayfirst=day_first, ignoretz=True))
        except (ValueError, OverflowError):
            raise ValueError(f"{date!r} is no date; write it as 2024-12-31") from None
    return np.array([seconds[date] for date in dates])

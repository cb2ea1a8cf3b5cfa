"""Turning dates into features: the time of day, the weekday, the season and so on.

The features are also called the parts of a date.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array

DAY, YEAR_DAYS = 86_400, 365.2425
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)


class CalendarFeature(NamedTuple):
    """One feature of a date, and the training dates from which it can be learnt."""

    compute: Callable[[Array], Array]
    """This computes the feature from the days since 1970."""
    meaning: str
    min_span: float
    """The training dates must span this many days, or the feature would merely identify them."""
    max_step: float
    """The feature is left out if the median gap between dates exceeds this many days."""


def _weekday(index: int) -> CalendarFeature:
    """Return the one-hot feature of a weekday. Day 0, 1970-01-01, was a Thursday."""
    meaning = f"1 on a {WEEKDAYS[index].title()}, else 0"
    return CalendarFeature(lambda days: (np.floor(days) + 3) % 7 == index, meaning, 13, 27)


def _month(index: int) -> CalendarFeature:
    def compute(days: Array) -> Array:
        return np.asarray(_months(days).astype(int) % 12 == index)

    return CalendarFeature(compute, f"1 in {MONTHS[index].title()}, else 0", 1.9 * YEAR_DAYS, 300)


def _months(days: Array) -> Array:
    return np.asarray(np.floor(days).astype("datetime64[D]").astype("datetime64[M]"))


def _day_of_month(days: Array) -> Array:
    return np.asarray(np.floor(days) - _months(days).astype("datetime64[D]").astype(int) + 1)


def _wave(wave: np.ufunc, period: float, step: float) -> CalendarFeature:
    """Return the sine or cosine of a date's phase in a cycle of `period` days."""
    meaning = f"{wave.__name__}(2 pi days / {period})"
    return CalendarFeature(
        lambda days: wave(2 * np.pi * (days % period) / period), meaning, 0.9 * period, step
    )


PARTS = {
    "days": CalendarFeature(
        np.asarray, "days since 1970-01-01 0:00 by the clock as written", 0, np.inf
    ),
    "day_sin": _wave(np.sin, 1, np.inf),
    "day_cos": _wave(np.cos, 1, np.inf),
    **{name: _weekday(index) for index, name in enumerate(WEEKDAYS)},
    "day_of_month": CalendarFeature(_day_of_month, "from 1 to 31", 90, 27),
    "year_sin": _wave(np.sin, YEAR_DAYS, 300),
    "year_cos": _wave(np.cos, YEAR_DAYS, 300),
    **{name: _month(index) for index, name in enumerate(MONTHS)},
}
"""Every feature that a date can give, by the name under which a model stores it."""


def choose_parts(seconds: Array) -> dict[str, float]:
    """Return the features that can be learnt from these training dates, each with its mean."""
    days = seconds / DAY
    steps = np.diff(np.unique(days))
    span, step = np.ptp(days), np.median(steps) if len(steps) else 0
    parts = {}
    for name, part in PARTS.items():
        if span >= part.min_span and step <= part.max_step:
            values = part.compute(days).astype(np.float64)
            if name == "days" or np.ptp(values) > 1e-6:
                parts[name] = float(values.mean())
    return parts


def calendar_features(seconds: Array, parts: Mapping[str, float]) -> Array:
    """Return the features as [rows, parts]. A missing date, which is NaN, takes their means."""
    days = np.nan_to_num(seconds) / DAY
    features = np.column_stack([PARTS[name].compute(days) for name in parts])
    return np.where(np.isnan(seconds)[:, None], list(parts.values()), features)

"""Shortcuts in a table: columns that were filled in once the target was known.

A column that predicts well may just be a good measurement. So only two patterns are refused: one
value, such as an empty cell, that marks an outcome (a class or a range of the target), and a column
that is computed from the target.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.shortcuts.scoring import (
    CHANCE,
    MIN_SAMPLES,
    NEARLY_PERFECT,
    NOTABLE,
    Outcomes,
    Shortcut,
    code_values,
)
from cnnctl.data.tables.column import MISSING_CATEGORY, Column

PLACEHOLDER_NUMBERS = (0, -1, -9, -99, -999, -9999, 999, 9999)
PLACEHOLDER_WORDS = {"0", "-", "--", "none", "nil", "no", "n/a", "not applicable", "unknown"}
TYPO_RATE = 0.02
"""The share of rows that may break a rule, as mistakes in typing do."""
PLACEHOLDER_SCORE = 0.85
"""The score of a column that one outcome never fills and the other fills in 70% of its rows."""
FEW_VALUES = 30
MIN_BAND_SPREAD = 0.7
"""Cutting a continuous target into k bands leaves about 1/k² of its variance within them, or more.
With less than this part of that, the column is a cause that moves the target in steps."""


class ColumnValues(NamedTuple):
    """A column's sampled cells as numbers: amounts, or codes for categories and dates."""

    column: Column
    values: Array
    is_empty: Array
    placeholders: dict[float, str]
    """The values that may stand for "does not apply", with their spellings."""


def column_shortcuts(
    samples: Array, columns: Sequence[Column], outcomes: Outcomes, targets: Array
) -> Iterator[Shortcut]:
    """Yield the shortcuts in encoded rows. `targets` has classes, or a column for each output."""
    ends = np.cumsum([len(column.features) for column in columns])
    for column, features in zip(columns, np.split(samples, ends[:-1], axis=1), strict=True):
        cells = _decode(column, features)
        if column.is_number:
            scores = outcomes.score_numbers(cells.values)
        else:
            scores = outcomes.score(code_values(cells.values)[1])
        if scores.max() > CHANCE and (found := _judge(cells, scores, outcomes, targets)):
            yield found


def _judge(
    cells: ColumnValues, scores: Array, outcomes: Outcomes, targets: Array
) -> Shortcut | None:
    """Return the shortcut that a column is, unless it is only a good measurement."""
    name = cells.column.name
    if marker := _marker(cells, outcomes):
        return marker
    if targets.ndim == 1:
        is_function = _is_function_of_class(cells.values, targets)
    else:
        is_function = any(_is_function_of_number(cells, target) for target in targets.T)
    if is_function:
        return Shortcut(name, float(scores.max()), "is a fixed function of the target")
    # Words that settle every outcome may be a status. Numbers that do are just good measurements.
    if not cells.column.is_number and scores.min() >= 1 - TYPO_RATE:
        return Shortcut(name, float(scores.mean()))
    empty_score = float(outcomes.score(cells.is_empty).max())
    return Shortcut(name, empty_score) if empty_score >= NOTABLE else None


def _decode(column: Column, features: Array) -> ColumnValues:
    """Turn a column's encoded features back into one value for each row."""
    if column.categories is not None:
        values = np.where(features.any(axis=1), features.argmax(axis=1), -1)
        names = dict(enumerate(column.categories))
        empty = [code for code, name in names.items() if name == MISSING_CATEGORY]
        words = {float(c): name for c, name in names.items() if name.lower() in PLACEHOLDER_WORDS}
        return ColumnValues(column, values, np.isin(values, empty), words)
    is_empty = (features == np.array(list(column.fills.values()), features.dtype)).all(axis=1)
    if column.is_number:
        numbers = {float(number): str(number) for number in PLACEHOLDER_NUMBERS}
        return ColumnValues(column, features[:, 0], is_empty, numbers)
    return ColumnValues(column, np.unique(features, axis=0, return_inverse=True)[1], is_empty, {})


def _marker(cells: ColumnValues, outcomes: Outcomes) -> Shortcut | None:
    """Find a value that only the rows of one outcome hold, or that only they lack."""
    common, codes = code_values(cells.values)
    if not len(common):
        return None
    most_predictive = common[np.abs(outcomes.contrast(codes)[: len(common)]).max(axis=1).argmax()]
    # Each candidate has the least score at which it counts as a giveaway.
    candidates = [("is empty", cells.is_empty, PLACEHOLDER_SCORE)]
    # The 0 of a flag is no placeholder, and among many classes one may truly measure 0.
    if len(np.unique(cells.values)) > 2:
        least = PLACEHOLDER_SCORE if len(outcomes.names) <= 2 else 1 - TYPO_RATE / 2
        candidates += [
            (f"holds {spelling}", cells.values == value, least)
            for value, spelling in cells.placeholders.items()
            if value in common
        ]
    candidates.append(("holds one value", cells.values == most_predictive, 1 - TYPO_RATE / 2))
    for text, holds, least in candidates:
        scores = outcomes.score(holds)
        best = int(scores.argmax())
        if scores[best] < least:
            continue
        flags = outcomes.flags(best)
        inside, outside = holds[flags].mean(), holds[~flags].mean()
        if max(inside, outside) >= 1 - TYPO_RATE or scores[best] >= NEARLY_PERFECT:
            where = "for" if inside > outside else "except for"
            giveaway = f"{text} {where} {outcomes.names[best]}"
            return Shortcut(cells.column.name, float(scores[best]), giveaway)
    return None


def _is_function_of_class(values: Array, classes: Array) -> bool:
    """Tell if all rows of a class hold the same value, as with a code for it or for its family."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    pairs, sizes = np.unique(classes.astype(np.int64) * len(counts) + codes, return_counts=True)
    agreeing = np.zeros(classes.max() + 1, np.int64)
    np.maximum.at(agreeing, pairs // len(counts), sizes)
    return bool(len(values) - agreeing.sum() <= TYPO_RATE * (len(values) - counts.max()))


def _is_function_of_number(cells: ColumnValues, target: Array) -> bool:
    """Return whether the column follows from the target, as other units and bands do."""
    values, target = cells.values[~cells.is_empty], target[~cells.is_empty].astype(np.float64)
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    levels, classes = np.unique(target, return_inverse=True)
    varying = len(values) - counts.max(initial=0)
    if varying < 2 * MIN_SAMPLES or len(levels) < 2:
        return False
    means = (np.bincount(codes, target) / counts)[codes]
    are_bands = len(counts) <= min(FEW_VALUES, len(levels) / 3)
    if are_bands and np.var(target - means) < MIN_BAND_SPREAD * target.var() / len(counts) ** 2:
        return False
    if len(levels) <= min(FEW_VALUES, len(target) / MIN_SAMPLES):
        return _is_function_of_class(values, classes)
    if not cells.column.is_number:  # Categories have no order of their own.
        return are_bands and _is_nearly_sorted(means, target, int(TYPO_RATE * varying))
    return any(
        _is_nearly_sorted(sign * values, target, int(TYPO_RATE * varying)) for sign in (1, -1)
    )


def _is_nearly_sorted(values: Array, target: Array, max_exceptions: int) -> bool:
    """Return whether nearly all values rise with the target (longest increasing subsequence)."""
    # Ties are sorted too, since a rounded target may hide differences that the column shows.
    values = values[np.lexsort((values, target))]
    if np.count_nonzero(np.diff(values) < 0) > max_exceptions:
        return False
    tails: list[float] = []
    for value in values.tolist():
        place = bisect_right(tails, value)
        tails[place : place + 1] = [value]
    return len(values) - len(tails) <= max_exceptions

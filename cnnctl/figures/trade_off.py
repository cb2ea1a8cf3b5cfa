"""The trade-off between misses and false alarms that a threshold sets, as a curve and a table."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.splits.split import evenly_spaced
from cnnctl.figures.sections import Scatter, make_axis
from cnnctl.figures.tables import TextTable

FOUND_SHARES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
"""The table has the highest threshold that finds each of these shares of the positives."""
MAX_POINTS = 400


@dataclass(frozen=True)
class TradeOff:
    """A curve of misses against false alarms, beside a table of some thresholds on it."""

    kind: ClassVar[str] = "trade_off"
    note: str
    curve: Scatter
    table: TextTable


def trade_off(scores: Array, is_positive: Array, threshold: float, note: str) -> list[TradeOff]:
    """Return the section, if there is anything to trade. Scores from a threshold up are flagged."""
    is_scored = np.isfinite(scores)
    scores, is_positive = scores[is_scored].astype(np.float64), is_positive[is_scored]
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    # Each threshold lies halfway between two scores, so that rounding changes no decision.
    levels = np.unique(np.append(scores, 0))
    if not (len(positives) and len(negatives) and len(levels) > 1):
        return []
    thresholds = np.append((levels[:-1] + levels[1:]) / 2, threshold)
    misses = positives.searchsorted(thresholds)
    alarms = len(negatives) - negatives.searchsorted(thresholds)
    current, total = len(thresholds) - 1, len(positives)

    def fewest_alarms(allowed_misses: float) -> int:
        return max(0, int(misses[:-1].searchsorted(allowed_misses, "right")) - 1)

    def row(index: int) -> list[str]:
        is_current = index == current
        text = f"{threshold:.4g}" if is_current else _between(*levels[index : index + 2])
        missed = f"{misses[index]:,} of {total:,}"
        return [text, missed, f"{alarms[index]:,}", "in use" if is_current else ""]

    wanted = [fewest_alarms(round((1 - share) * total, 6)) for share in FOUND_SHARES]
    wanted.append(fewest_alarms(misses[alarms == alarms[:-1].min()].min()))
    # Of the thresholds with the same false alarms, the one with the fewest misses is listed.
    best = {alarms[index]: index for index in sorted(wanted, reverse=True)}
    listed = {(misses[index], alarms[index]): index for index in [*best.values(), current]}
    rows = [row(index) for index in sorted(listed.values(), key=lambda index: -thresholds[index])]

    drawn = np.union1d(evenly_spaced(current, MAX_POINTS), [*wanted, current])
    drawn = drawn[thresholds[drawn].argsort()]
    x, y = (
        make_axis(title, counts[drawn], np.append(counts[drawn], (0, 1)))
        for title, counts in (("false alarms", alarms), ("misses", misses))
    )
    curve = Scatter("", x, y, is_line=True, mark=int(np.argmax(drawn == current)))
    table = TextTable([["threshold", "misses", "false alarms", ""], *rows], left=(0, 3))
    return [TradeOff(note, curve, table)]


def _between(low: float, high: float) -> str:
    """Write a number near the middle of a range, with as few digits as that takes."""
    middle = (low + high) / 2
    texts = (f"{middle:.{digits}g}" for digits in range(2, 18))
    return next(text for text in texts if abs(float(text) - middle) <= (high - low) / 4)

"""Whether two models' scores on the same samples differ by more than chance.

If the models are equally good, it is chance which of them gave which answers to a unit of
samples. Swapping a unit's answers flips the sign of its share of the difference, so the p-value is
how often random signs give as large a sum. For accuracy that is McNemar's test.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.metrics.formulas import share_below
from cnnctl.metrics.intervals import Z_95, widening

LEVEL = 0.05
MAX_ENUMERATED, MAX_SUMS = 50, 4096
"""The largest shares take every combination of signs. The sum of the rest is near normal."""

FOLD_WIDENING = math.sqrt(2)
"""Under cross-validation two samples each sway the other's answer, which can double the variance
of a difference (Bengio and Grandvalet, 2004)."""

Score = Callable[[Array], Array]
"""From sums over samples to a score, along any leading axes."""


class Paired(NamedTuple):
    first: float
    second: float
    interval: list[float]
    """The 95% interval of the second's score less the first's. It holds 0 unless p < 0.05."""
    p_value: float


def compare_sums(
    score: Score, first: Array, second: Array, group_ids: Array, step: float
) -> Paired:
    """For a score of sums, to which each sample adds its row of `first` or `second`.

    `step` is what one answer can change in a score between 0 and 1; for other scores it is 0.
    """
    first, second = _by_unit(first, group_ids), _by_unit(second, group_ids)
    totals = first.sum(axis=0), second.sum(axis=0)
    # No swap moves the middle, so the shares stay the same whatever their signs.
    middle, halves = (totals[0] + totals[1]) / 2, (second - first) / 2
    shares = score(middle + halves) - score(middle - halves)
    without_each = score(totals[1] - second) - score(totals[0] - first)
    deviation = float(without_each.std()) * (len(first) - 1) / math.sqrt(len(first))
    return _conclude((float(score(totals[0])), float(score(totals[1]))), shares, deviation, step)


def compare_rankings(first: Array, second: Array, is_positive: Array, group_ids: Array) -> Paired:
    """For ROC AUC. Ranks are swapped, since each model scores on a scale of its own."""
    ranks = [share_below(scores, scores) for scores in (first, second)]
    areas, shares, influences = [], np.zeros(len(group_ids)), np.zeros(len(group_ids))
    for flags, way in ((~is_positive, -1), (is_positive, 1)):
        own, others = ([way * each[chosen] for each in ranks] for chosen in (flags, ~flags))
        pooled = np.concatenate(others)
        shares[flags] = (share_below(own[1], pooled) - share_below(own[0], pooled)) / flags.sum()
        places = [share_below(*pair) for pair in zip(own, others, strict=True)]
        areas = [float(each.mean()) for each in places]
        influences[flags] = (places[1] - places[0] - areas[1] + areas[0]) / flags.sum()
    deviation = float(np.linalg.norm(_by_unit(influences, group_ids)))
    step = 0.5 / min(is_positive.sum(), (~is_positive).sum())
    return _conclude((areas[0], areas[1]), _by_unit(shares, group_ids), deviation, float(step))


def across_folds(paired: Paired) -> Paired:
    """Allow for answers that are not independent, since the folds share their training data."""
    difference, normal = paired.second - paired.first, NormalDist()
    z = normal.inv_cdf(max(paired.p_value / 2, 1e-300)) / FOLD_WIDENING
    p_value = math.erfc(-z / math.sqrt(2))
    margin = FOLD_WIDENING * max(abs(end - difference) for end in paired.interval)
    margin = _agreeing_margin(difference, margin, p_value)
    return paired._replace(interval=[difference - margin, difference + margin], p_value=p_value)


def adjusted(p_values: Sequence[float]) -> list[float]:
    """Holm's p-values, which keep the chance of any false finding among them to the level."""
    order, result = np.argsort(p_values), np.zeros(len(p_values))
    result[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(each, 1.0) for each in result.tolist()]


def _conclude(scores: tuple[float, float], shares: Array, deviation: float, step: float) -> Paired:
    difference = scores[1] - scores[0]
    p_value = min(1.0, 2 * _tail(shares * np.sign(difference))) if difference else 1.0
    # Models that agree on a few samples may yet differ, so one answer more counts each way.
    margin = Z_95 * widening(len(shares)) * math.hypot(deviation, step, step)
    margin = _agreeing_margin(difference, margin, p_value)
    most = 1.0 if step else math.inf
    interval = [max(difference - margin, -most), min(difference + margin, most)]
    return Paired(*scores, interval, p_value)


def _agreeing_margin(difference: float, margin: float, p_value: float) -> float:
    """Near the level an interval and the test can disagree, and then the test is the more exact."""
    if not difference or (margin < abs(difference)) == (p_value < LEVEL):
        return margin
    return abs(difference) * Z_95 / -NormalDist().inv_cdf(min(max(p_value / 2, 1e-300), 0.25))


def _tail(shares: Array) -> float:
    """The chance that random signs give a greater sum. An equal one counts half: the mid-p."""
    sizes = np.sort(abs(shares[shares != 0]))[::-1]
    rounding = max(1e-9 * sizes.sum(), 1e-300)  # sums that are so near count as equal
    sums: Array = np.zeros(1)
    chances: Array = np.ones(1)
    done = 0
    while done < min(len(sizes), MAX_ENUMERATED) and len(sums) < MAX_SUMS:
        sums = np.concatenate([sums - sizes[done], sums + sizes[done]])
        _, first, same = np.unique(
            np.round(sums / rounding), return_index=True, return_inverse=True
        )
        sums, chances, done = sums[first], np.bincount(same, np.tile(chances / 2, 2)), done + 1
    spread = math.sqrt(2) * max(float(np.linalg.norm(sizes[done:])), rounding)
    return float(
        chances @ [math.erfc(gap) for gap in ((shares.sum() - sums) / spread).tolist()] / 2
    )


def _by_unit(values: Array, group_ids: Array) -> Array:
    order = np.argsort(group_ids, kind="stable")
    starts = np.unique(group_ids[order], return_index=True)[1]
    return np.add.reduceat(values[order], starts, dtype=np.float64)

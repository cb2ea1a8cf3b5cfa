"""Whether two models' scores on the same samples differ by more than chance.

The test is a paired permutation test. If the models are equally good, it is chance which of them
gave which predictions to a group of samples. Swapping them flips the sign of the group's share of
the difference, so the p-value is how often random signs give as large a sum. For accuracy that is
McNemar's test.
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
"""Intervals are widened by this factor under cross-validation.

Each of two samples sways the other's prediction, which can double the variance of a difference
(Bengio and Grandvalet, 2004).
"""

Score = Callable[[Array], Array]
"""A function from sums over samples to a score, along any leading axes."""


class Paired(NamedTuple):
    """Two models' scores, and the test of their difference."""

    first: float
    second: float
    interval: list[float]
    """The 95% interval of the second's score less the first's. It holds 0 unless p < 0.05."""
    p_value: float


def compare_sums(
    score: Score, first: Array, second: Array, group_ids: Array, step: float = 0
) -> Paired:
    """Test a score of sums, to which each sample adds its row of `first` or `second`.

    The interval is the jackknife's. `step` is what one prediction can change in a share, and 0 for
    any other score.
    """
    first, second = _by_group(first, group_ids), _by_group(second, group_ids)
    totals = first.sum(axis=0), second.sum(axis=0)
    # No swap moves the middle, so the shares stay the same whatever their signs.
    middle = (totals[0] + totals[1]) / 2
    halves = (second - first) / 2
    shares = score(middle + halves) - score(middle - halves)
    without_each = score(totals[1] - second) - score(totals[0] - first)
    deviation = float(without_each.std()) * (len(first) - 1) / math.sqrt(len(first))
    return _conclude((float(score(totals[0])), float(score(totals[1]))), shares, deviation, step)


def compare_means(
    first: Array, second: Array, group_ids: Array, then: Score = np.asarray, step: float = 0
) -> Paired:
    """Test the mean of a value for each sample, or what `then` makes of that mean."""
    sums = [np.column_stack([values, np.ones(len(values))]) for values in (first, second)]
    return compare_sums(lambda s: then(s[..., 0] / s[..., 1]), sums[0], sums[1], group_ids, step)


def compare_shares(first: Array, second: Array, group_ids: Array) -> Paired:
    """Test the share of the samples that are flagged with 1."""
    return compare_means(first, second, group_ids, step=1 / len(group_ids))


def compare_rankings(first: Array, second: Array, is_positive: Array, group_ids: Array) -> Paired:
    """Test the ROC AUC, with the variance of DeLong et al. (1988).

    Ranks are swapped in the place of scores, since each model has a scale of its own.
    """
    ranks = [share_below(scores, scores) for scores in (first, second)]
    shares, influences = np.zeros((2, len(group_ids)))
    for flags, way in ((~is_positive, -1), (is_positive, 1)):
        own, others = ([way * each[chosen] for each in ranks] for chosen in (flags, ~flags))
        pooled = np.concatenate(others)
        shares[flags] = (share_below(own[1], pooled) - share_below(own[0], pooled)) / flags.sum()
        places = [share_below(*pair) for pair in zip(own, others, strict=True)]
        areas = [float(each.mean()) for each in places]
        influences[flags] = (places[1] - places[0] - areas[1] + areas[0]) / flags.sum()
    deviation = float(np.linalg.norm(_by_group(influences, group_ids)))
    step = 0.5 / min(is_positive.sum(), (~is_positive).sum())
    return _conclude((areas[0], areas[1]), _by_group(shares, group_ids), deviation, float(step))


def across_folds(paired: Paired) -> Paired:
    """Allow for predictions that are not independent, since the folds share their training data."""
    difference = paired.second - paired.first
    p_value = math.erfc(_z_score(paired.p_value) / FOLD_WIDENING / math.sqrt(2))
    margin = FOLD_WIDENING * max(abs(end - difference) for end in paired.interval)
    margin = _agreeing_margin(difference, margin, p_value)
    return paired._replace(interval=[difference - margin, difference + margin], p_value=p_value)


def adjusted(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm (1979), which keeps the chance of any false finding to the level."""
    order, result = np.argsort(p_values), np.zeros(len(p_values))
    result[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(each, 1.0) for each in result.tolist()]


def _conclude(scores: tuple[float, float], shares: Array, deviation: float, step: float) -> Paired:
    """Return the test's result, given each group's share of the difference and its deviation."""
    difference = scores[1] - scores[0]
    p_value = min(1.0, 2 * _tail(shares * np.sign(difference))) if difference else 1.0
    # Models that agree on a few samples may yet differ, so one more prediction counts each way.
    margin = Z_95 * widening(len(shares)) * math.hypot(deviation, step, step)
    margin = _agreeing_margin(difference, margin, p_value)
    most = 1.0 if step else math.inf
    interval = [max(difference - margin, -most), min(difference + margin, most)]
    return Paired(*scores, interval, p_value)


def _agreeing_margin(difference: float, margin: float, p_value: float) -> float:
    """Return the margin or, where it disagrees with the more exact test, one that agrees."""
    if not difference or (margin < abs(difference)) == (p_value < LEVEL):
        return margin
    return abs(difference) * Z_95 / _z_score(min(p_value, 0.5))


def _z_score(p_value: float) -> float:
    """Return how many standard deviations a two-sided p-value stands for."""
    return -NormalDist().inv_cdf(max(p_value / 2, 1e-300))


def _tail(shares: Array) -> float:
    """Return the mid-p: the chance that random signs give a greater sum, and half of an equal."""
    sizes = np.sort(abs(shares[shares != 0]))[::-1]
    rounding = max(1e-9 * sizes.sum(), 1e-300)  # Sums this close count as equal.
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


def _by_group(values: Array, group_ids: Array) -> Array:
    """Sum the rows of each group."""
    order = np.argsort(group_ids, kind="stable")
    starts = np.unique(group_ids[order], return_index=True)[1]
    return np.add.reduceat(values[order], starts, dtype=np.float64)

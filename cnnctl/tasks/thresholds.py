"""Choosing a classifier's threshold on the validation split, for a recall or for the least cost.

The task has two classes. A miss is a false negative and a false alarm a false positive, which costs
1. `miss_cost` is the price of a miss. `split_worth` gives a split's effective sample size.
"""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.intervals import split_worth, wilson_interval
from cnnctl.metrics.scores import Scores
from cnnctl.training.calibration import likeliest_scaling

TINY = float(np.finfo(np.float32).tiny)
STANDARD_ERRORS = 2
"""The best observed threshold is taken if it saves this many standard errors of cost."""
PRIOR_SAMPLES = 30
"""The model's own probabilities count as much as the labels of this many validation samples."""
CLEARANCE = 0.02
"""The share of the gap between two samples that a threshold keeps from each of them."""


def error_costs(spec: ModelSpec, classes: Array) -> Array:
    """Return what a mistake costs on samples of these classes, in false alarms."""
    return np.where(classes == spec.targets.positive, spec.postprocessing.miss_cost or 1, 1.0)


def cost_scores(spec: ModelSpec, split: Split, errors: Array) -> Scores:
    """Return the mean cost of a model's mistakes, with its interval and its baseline.

    The margins of the Wilson intervals of the misses and of the false alarms add in squares
    (MOVER; Zou and Donner, 2008).
    """
    prices = error_costs(spec, split.targets.values)
    cost = float(np.mean(prices * errors))
    samples = split_worth(errors, split)
    is_positive = split.targets.values == spec.targets.positive
    miss_cost = spec.postprocessing.miss_cost or 1
    margins, if_all_wrong = [], []
    for flags, price in ((is_positive, miss_cost), (~is_positive, 1)):
        share = float(np.mean(errors * flags))
        margins.append([price * (end - share) for end in wilson_interval(share, samples)])
        if_all_wrong.append(price * float(flags.mean()))
    below, above = (math.hypot(*side) for side in zip(*margins, strict=True))
    return {
        "cost": cost,
        "miss_cost": miss_cost,
        "cost_interval": [cost - below, cost + above],
        "baseline_cost": min(if_all_wrong),
    }


def precision_scores(spec: ModelSpec, split: Split, predicted: Array) -> Scores:
    """Return the precision, with its interval and that of calling every sample positive."""
    is_positive = split.targets.values == spec.targets.positive
    is_flagged = predicted == spec.targets.positive
    hits = is_positive[is_flagged] * 1.0
    precision, interval = 0.0, [0.0, 1.0]
    if len(hits):
        precision = float(hits.mean())
        interval = wilson_interval(precision, split_worth(hits, split.select(is_flagged)))
    return {
        "precision": precision,
        "precision_interval": interval,
        "baseline_precision": float(is_positive.mean()),
    }


def threshold_for_recall(probabilities: Array, is_positive: Array, recall: float) -> float:
    """Return a threshold that passes enough positives, and no more samples than it must."""
    positives = np.sort(probabilities[is_positive])[::-1]
    needed = max(1, math.ceil(round(recall * len(positives), 9)))
    lowest = positives[needed - 1]
    # Halfway to the next sample, so that another back end's rounding changes no decision.
    below = probabilities[probabilities < lowest].max(initial=0)
    halfway = np.float32((lowest + below) / 2)
    return float(halfway if halfway > below else lowest)


def threshold_for_cost(probabilities: Array, is_positive: Array, miss_cost: float) -> float:
    """Return the threshold of least cost, given each sample's negative and positive probability.

    The threshold with the least observed cost hangs on one or two samples. So it is taken only
    if the classes lie well apart, or if it clearly beats that of a smooth curve.
    """
    scores = probabilities[:, 1]
    log_odds = np.diff(np.log(probabilities.astype(np.float64).clip(TINY)))
    smooth = _platt_threshold(log_odds, scores, is_positive, miss_cost)
    observed = float(np.clip(smooth, *_cheapest_range(scores, is_positive, miss_cost)))
    gap = log_odds[is_positive].min() - log_odds[~is_positive].max()
    if gap > log_odds[is_positive].std() + log_odds[~is_positive].std():
        return observed
    alarm_costs = np.where(is_positive, -miss_cost, 1)
    savings = alarm_costs * ((scores >= smooth).astype(int) - (scores >= observed))
    # One more miss is counted as uncertain, since a small split may by chance show none.
    error = math.hypot(np.linalg.norm(savings), miss_cost)
    return observed if savings.sum() > STANDARD_ERRORS * error else smooth


def _platt_threshold(log_odds: Array, scores: Array, is_positive: Array, miss_cost: float) -> float:
    """Return where the true odds are 1 to `miss_cost`, by Platt scaling (Platt, 1999)."""
    trust = PRIOR_SAMPLES / (PRIOR_SAMPLES + len(is_positive))
    targets = (trust * scores + (1 - trust) * is_positive)[:, None]
    slope, (offset,) = likeliest_scaling(log_odds, targets, "sigmoid", with_offsets=True)
    boundary = (-math.log(miss_cost) - offset) / slope
    return max(float(np.exp(-np.logaddexp(0, -boundary))), TINY)


def _cheapest_range(scores: Array, is_positive: Array, miss_cost: float) -> tuple[float, float]:
    """Return the range of thresholds with the least cost, clear of the scores beside it."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    false_alarms = len(negatives) - negatives.searchsorted(positives)
    costs = miss_cost * positives.searchsorted(positives) + false_alarms
    above = max(float(positives[costs.argmin()]), TINY)
    below = float(scores[scores < above].max(initial=0))
    clearance = CLEARANCE * (above - below)
    return below + clearance, above - clearance

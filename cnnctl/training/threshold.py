"""Choosing a classifier's threshold on the validation part, for a recall or for the least cost."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import Model
from cnnctl.metrics.scorer import Scorer
from cnnctl.metrics.threshold import CostThreshold, RecallThreshold, threshold_for_recall
from cnnctl.training.confidence import likeliest_scaling
from cnnctl.training.plan import Plan

TINY = float(np.finfo(np.float32).tiny)
STANDARD_ERRORS = 2
"""By so many must the observed cost of another threshold be lower, for that one to be taken."""
PRIOR_SAMPLES = 30
"""The model's own probabilities count as much as the labels of this many validation samples."""
CLEARANCE = 0.02
"""The share of the gap between two samples that a threshold keeps from each of them."""


def with_threshold(model: Model, plan: Plan, scorer: Scorer) -> Model:
    """The model with the threshold that meets the config's goal, if the config has one."""
    goal, part, positive = plan.training.threshold, plan.validation, plan.spec.targets.positive
    if not isinstance(goal, RecallThreshold | CostThreshold):
        return model
    assert part is not None and positive is not None
    scorer.load(model)
    probabilities = scorer.outcome(part).odds[:, [1 - positive, positive]]
    is_positive = np.asarray(part.targets) == positive
    if isinstance(goal, RecallThreshold):
        found = threshold_for_recall(probabilities[:, 1], is_positive, goal.recall)
    else:
        found = threshold_for_cost(probabilities, is_positive, goal.miss_cost)
    return Model(replace(model.spec, threshold=found), model.weights)


def threshold_for_cost(probabilities: Array, is_positive: Array, miss_cost: float) -> float:
    """The threshold of least cost, given each sample's negative and positive probability.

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
    # One more miss is counted as uncertain, since a small part may by chance show none.
    error = math.hypot(np.linalg.norm(savings), miss_cost)
    return observed if savings.sum() > STANDARD_ERRORS * error else smooth


def _platt_threshold(log_odds: Array, scores: Array, is_positive: Array, miss_cost: float) -> float:
    """Where the true odds are 1 to `miss_cost`, by Platt scaling (Platt, 1999)."""
    trust = PRIOR_SAMPLES / (PRIOR_SAMPLES + len(is_positive))
    targets = (trust * scores + (1 - trust) * is_positive)[:, None]
    slope, (offset,) = likeliest_scaling(log_odds, targets, "sigmoid", with_offsets=True)
    boundary = (-math.log(miss_cost) - offset) / slope
    return max(float(np.exp(-np.logaddexp(0, -boundary))), TINY)


def _cheapest_range(scores: Array, is_positive: Array, miss_cost: float) -> tuple[float, float]:
    """The thresholds that have the least cost on these samples, clear of the scores beside them."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    false_alarms = len(negatives) - negatives.searchsorted(positives)
    costs = miss_cost * positives.searchsorted(positives) + false_alarms
    above = max(float(positives[costs.argmin()]), TINY)
    below = float(scores[scores < above].max(initial=0))
    clearance = CLEARANCE * (above - below)
    return below + clearance, above - clearance

"""The goals that a decision threshold can be found for, and the conformal threshold."""

import math

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.strict import StrictModel
from cnnctl.metrics.intervals import effective_samples

ROUNDING = 1e-4
"""Another back end may differ by this share of a distance, which must raise no alarm."""


class RecallThreshold(StrictModel):
    """A threshold that is found on the validation part when training ends."""

    recall: float = Field(gt=0, le=1)
    """The share of the positive samples that must be found."""


class CostThreshold(StrictModel):
    """The threshold of least cost, which is found on the validation part when training ends."""

    miss_cost: float = Field(gt=0, le=1e6)
    """How many false alarms cost as much as one positive sample that is missed."""


ThresholdGoal = RecallThreshold | CostThreshold


def min_samples_for_rate(rate: float) -> int:
    """Return how many good samples it takes for their highest score to give that few alarms."""
    return math.ceil(round(1 / rate, 9)) - 1


def threshold_for_false_alarms(scores: Array, rate: float, groups: Array | None = None) -> float:
    """Return the conformal threshold, which a new good sample exceeds with a chance of `rate`.

    Given `groups`, the new sample is of a new one, and scores that agree in a group count as fewer.
    """
    ordered = np.sort(scores).astype(np.float64)
    count = len(scores) if groups is None else effective_samples(scores, groups)
    if (level := round((count + 1) * (1 - rate), 9) / count) <= 1:
        # A new sample's rank among these is as likely to be any of count + 1.
        found = ordered[math.ceil(round(level * len(scores), 6)) - 1]
    else:
        # Beyond the highest, the chance is taken to fall by e with each standard deviation.
        found = ordered[-1] - ordered.std(ddof=1) * math.log((count + 1) * rate)
    return float(found * (1 + ROUNDING) + ROUNDING / 10)

"""Finding the decision threshold for a wanted recall, or a wanted rate of false alarms."""

import math

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.strict import StrictModel

ROUNDING = 1e-4
"""By this share of a distance another back end may differ, which must raise no alarm."""


class RecallThreshold(StrictModel):
    """A threshold that is found on the validation part when training ends."""

    recall: float = Field(gt=0, le=1)
    """The share of the positive samples that must be found."""


class CostThreshold(StrictModel):
    """The threshold of least cost, which is found on the validation part when training ends."""

    miss_cost: float = Field(gt=0, le=1e6)
    """How many false alarms cost as much as one positive sample that is missed."""


def threshold_for_recall(probabilities: Array, is_positive: Array, recall: float) -> float:
    """A threshold that lets through enough of the positives, and no more samples than it must."""
    positives = np.sort(probabilities[is_positive])[::-1]
    needed = max(1, math.ceil(round(recall * len(positives), 9)))
    lowest = positives[needed - 1]
    # Halfway to the next sample, so that another back end's rounding changes no decision.
    below = probabilities[probabilities < lowest].max(initial=0)
    halfway = np.float32((lowest + below) / 2)
    return float(halfway if halfway > below else lowest)


def fewest_for_rate(rate: float) -> int:
    """How many good samples it takes for the highest of their scores to give that few alarms."""
    return math.ceil(round(1 / rate, 9)) - 1


def threshold_for_false_alarms(scores: Array, rate: float) -> float:
    """What a new good sample exceeds with a chance of `rate` at most, if it is like these."""
    ordered, count = np.sort(scores).astype(np.float64), len(scores)
    if count >= fewest_for_rate(rate):
        # Its rank among them is as likely to be any of count + 1.
        found = ordered[math.ceil(round((count + 1) * (1 - rate), 9)) - 1]
    else:
        # Beyond the highest, the chance is taken to fall by e with each standard deviation.
        found = ordered[-1] - ordered.std(ddof=1) * math.log((count + 1) * rate)
    return float(found * (1 + ROUNDING) + ROUNDING / 10)

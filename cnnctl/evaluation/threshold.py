"""Finding the decision threshold that reaches a wanted recall."""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.fields import Field
from cnnctl.core.strict import StrictModel


class RecallThreshold(StrictModel):
    """A threshold that is found on the validation part when training ends."""

    recall: float = Field(gt=0, le=1)
    """The share of the positive samples that must be found."""


def threshold_for_recall(probabilities: Array, is_positive: Array, recall: float) -> float:
    """A threshold that lets through enough of the positives, and no more samples than it must."""
    positives = np.sort(probabilities[is_positive])[::-1]
    needed = max(1, math.ceil(round(recall * len(positives), 9)))
    lowest = positives[needed - 1]
    # Halfway to the next sample, so that another back end's rounding changes no decision.
    below = probabilities[probabilities < lowest].max(initial=0)
    halfway = np.float32((lowest + below) / 2)
    return float(halfway if halfway > below else lowest)

"""The formulas of the scores that several tasks or commands share.

A *count table* is [..., 3, classes]. Its rows count, for each class, the items that were rightly
given the class, all that were given it, and all that truly have it.
"""

import numpy as np

from cnnctl.core.arrays import Array

CONFIDENCE_BINS = 15


def mean_f1(tables: Array) -> Array:
    """Return the mean F1 over the classes of count tables. For pixels this is called Dice."""
    hits, predicted, actual = np.moveaxis(tables, -2, 0)
    return _class_mean(2 * hits, predicted + actual)


def mean_iou(tables: Array) -> Array:
    """Return the mean intersection over union over the classes of count tables."""
    hits, predicted, actual = np.moveaxis(tables, -2, 0)
    return _class_mean(hits, predicted + actual - hits)


def _class_mean(shared: Array, whole: Array) -> Array:
    """Average the classes' ratios, leaving out any class that is neither true nor predicted."""
    present = np.maximum(np.count_nonzero(whole, axis=-1), 1)
    return np.asarray((shared / np.where(whole, whole, 1)).sum(axis=-1) / present)


def share_below(scores: Array, others: Array, weights: Array | None = None) -> Array:
    """Return for each score the share of `others` that lie below it, with ties counting half."""
    order = np.argsort(others)
    ordered = others[order]
    totals = (
        np.arange(len(others) + 1) if weights is None else np.append(0, weights[order].cumsum())
    )
    below = totals[ordered.searchsorted(scores, "left")]
    up_to = totals[ordered.searchsorted(scores, "right")]
    return np.asarray((below + up_to) / 2 / totals[-1])


def roc_auc(scores: Array, is_positive: Array, weights: Array | None = None) -> float | None:
    """Return the chance that a positive outscores a negative, or None unless both occur.

    With `weights`, each entry stands for that many samples.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    if not (weights[is_positive].any() and weights[~is_positive].any()):
        return None
    beaten = share_below(scores[is_positive], scores[~is_positive], weights[~is_positive])
    return float(np.average(beaten, weights=weights[is_positive]))


def calibration_error(confidence: Array, is_right: Array) -> float:
    """Return the expected calibration error (Guo et al., 2017).

    It is the mean gap between confidence and accuracy, over bins of like confidence.
    """
    bins = np.digitize(confidence, np.arange(1, CONFIDENCE_BINS) / CONFIDENCE_BINS)
    return float(abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))

"""Predicting each sample's target by ridge regression on the other samples.

No prediction uses the sample's own group, or copies with one wrong label would confirm each other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.splitter import fold_numbers
from cnnctl.training.solvers.ridge_regression import solve

FEW_SAMPLES = 2500
"""Sets of up to this size get leave-one-group-out predictions, whatever their width."""
FOLDS = 4
MAX_FITTED = 20_000
"""The most samples that the model of one fold learns from."""


class Features(NamedTuple):
    """One description of every sample, on which one model is fitted."""

    values: Array
    emphasis: Array | float = 1.0
    """A factor on each standardised feature. A larger one makes the penalty shrink it less."""


def predict_out_of_fold(
    feature_sets: Sequence[Features], group_ids: Array, reporter: Reporter, targets: Array
) -> Array:
    """Return [samples, outputs, feature sets] predictions of [samples, outputs] targets.

    Each model is shifted to the mean of all targets. The mean of the other samples alone is lower
    for a sample's own class, from which the noise model would learn to read the label.
    """
    predict = _leave_group_out if len(targets) <= FEW_SAMPLES else _k_fold
    predictions = np.empty((*targets.shape, len(feature_sets)), np.float32)
    for index, features in enumerate(feature_sets):
        predictions[..., index] = predict(features, targets, group_ids)
        reporter.progress("Judging the labels", index + 1, len(feature_sets))
    return predictions


def _leave_group_out(features: Features, targets: Array, group_ids: Array) -> Array:
    _, _, left_out = solve(features.values, targets, group_ids, features.emphasis)
    _, groups, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    excess = np.zeros((len(sizes), targets.shape[1]))
    np.add.at(excess, groups, targets - targets.mean(axis=0, dtype=np.float64))
    shifts = excess / (len(targets) - sizes)[:, None]
    return np.asarray(left_out.outputs + shifts[groups])


def _k_fold(features: Features, targets: Array, group_ids: Array) -> Array:
    values, emphasis = features
    random = np.random.default_rng(0)
    mean = targets.mean(axis=0, dtype=np.float64)
    predictions = np.empty(targets.shape, np.float32)
    folds = fold_numbers(group_ids, FOLDS)
    for fold in range(FOLDS):
        rows = np.sort(random.permutation(np.flatnonzero(folds != fold))[:MAX_FITTED])
        weight, bias, _ = solve(values[rows], targets[rows], group_ids[rows], emphasis)
        bias += mean - targets[rows].mean(axis=0, dtype=np.float64)
        predictions[folds == fold] = values[folds == fold] @ weight.astype(values.dtype) + bias
    return predictions

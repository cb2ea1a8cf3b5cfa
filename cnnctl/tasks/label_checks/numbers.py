"""Finding wrong regression targets."""

from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.normalization import robust_deviation
from cnnctl.data.targets import TargetCoding
from cnnctl.tasks.label_checks.base import (
    EM_STEPS,
    INITIAL_NOISE_RATE,
    TOO_FEW_GROUPS,
    Evidence,
    Judgement,
    LabelCheck,
    noise_rate,
)
from cnnctl.tasks.regression import NumberTargets
from cnnctl.training.calibration import probabilities

COPY_TOLERANCE = 0.1
"""The targets of copies agree if they differ by at most this many deviations."""
MAX_DEVIATIONS = 8
"""Targets are clipped this far from their median, so that a wild one cannot steer the models."""
MAX_WRONG_SHARE = 0.25
"""If more targets than this seem wrong, the features are at fault and not the targets."""
DEGREES_OF_FREEDOM = 4
T_DENSITY_AT_ZERO = 3 / 8
"""These two describe the Student's t distribution of the errors of right targets."""
MAX_BINS = 20
MIN_BIN_SIZE = 25
"""Samples are sorted into such bins by their expected value."""


class NumberCheck(LabelCheck):
    """Checks each target against the usual error of the predictions."""

    agreement_text = "the unsuspected targets are predicted with an R² of {:.2f}"

    def label(self, target: Array, coding: TargetCoding) -> Any:
        """Return one standardised target in the original units."""
        values = NumberTargets(target[None]).numbers(coding)[0].tolist()
        return values if len(values) > 1 else values[0]

    def conflicting(self, targets: Array, sets: list[list[int]]) -> list[list[int]]:
        """Return those sets of duplicate samples whose targets disagree."""
        tolerance = COPY_TOLERANCE * robust_deviation(targets)
        return [rows for rows in sets if (np.ptp(targets[rows], axis=0) > tolerance).any()]

    def judge(self, evidence: Evidence) -> Judgement | str:
        """Estimate the log-odds that each target is wrong, from out-of-fold predictions."""
        if not evidence.has_enough_groups:
            return TOO_FEW_GROUPS
        targets = evidence.targets
        median = np.median(targets, axis=0)
        reach = MAX_DEVIATIONS * robust_deviation(targets)
        predictions = evidence.predict(targets.clip(median - reach, median + reach))
        columns = [_fit_noise(predictions[:, at], values) for at, values in enumerate(targets.T)]
        expected, column_log_odds = map(np.column_stack, zip(*columns, strict=True))
        log_odds = column_log_odds.max(axis=1)

        # R² leaves out the targets that are likely wrong, but never more than half of all.
        kept = log_odds <= max(0, np.median(log_odds))
        errors = np.square(expected - targets)[kept].mean(axis=0)
        r_squared = 1 - (errors / targets[kept].var(axis=0).clip(1e-12)).mean()
        is_uninformed = bool((log_odds > 0).mean() > MAX_WRONG_SHARE)
        return Judgement(log_odds, expected, float(r_squared), is_uninformed)


def _fit_noise(predictions: Array, values: Array) -> tuple[Array, Array]:
    """Return the expected values of one target, and the log-odds that each given one is wrong.

    Expectation maximisation fits a mixture. A right value has a t distribution around a linear
    blend of the models' predictions, and a wrong one a Cauchy distribution around the median.
    """
    terms = np.column_stack([predictions, np.ones(len(values))])
    deviation = float(robust_deviation(values))
    weights = 1 / (1 + np.square((values - np.median(values)) / deviation))
    log_density_wrong = np.log(weights / (np.pi * deviation))
    if (is_median := values == np.median(values)).mean() > 0.5:
        log_density_wrong[is_median] = -np.inf  # A value that most samples have is no mistake.
    min_scale = _min_scale(predictions.mean(axis=1), values)
    rate = INITIAL_NOISE_RATE
    scale = np.maximum(deviation, min_scale)
    for _ in range(EM_STEPS):
        roots = np.sqrt(weights)
        expected = terms @ np.linalg.lstsq(terms * roots[:, None], values * roots)[0]
        squares = (values - expected) ** 2
        t_term = 1 + squares / scale**2 / DEGREES_OF_FREEDOM
        log_density_right = np.log(T_DENSITY_AT_ZERO / scale)
        log_density_right -= (DEGREES_OF_FREEDOM + 1) / 2 * np.log(t_term)
        log_odds = log_density_wrong - log_density_right + np.log(rate / (1 - rate))
        chances_right = probabilities(-log_odds, "sigmoid")
        weights = chances_right * (1 + 1 / DEGREES_OF_FREEDOM) / t_term
        rate = noise_rate(chances_right)
        overall = max(float(np.sqrt(weights @ squares / chances_right.sum())), 1e-3 * deviation)
        scale = np.maximum(overall, min_scale)
    return expected, log_odds


def _min_scale(expected: Array, values: Array) -> Array:
    """Return a floor for each sample's error scale, from samples with a similar expected value.

    Errors often grow with the value, and one scale would then make every large value look wrong.
    A third of the errors' 80th percentile is about half their scale, so the floor seldom binds.
    """
    errors = abs(values - expected)
    scale = np.empty(len(errors))
    bins = min(MAX_BINS, max(1, len(errors) // MIN_BIN_SIZE))
    for rows in np.array_split(np.argsort(expected), bins):
        scale[rows] = np.quantile(errors[rows], 0.8) / 3
    return scale

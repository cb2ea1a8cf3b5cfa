"""Telling a wrong target from a hard sample, by a model of both that is fitted to the opinions."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.training.calibration import probabilities

STEPS, TRUSTING_STEPS, STEP_SIZE = 60, 8, 0.7
MAX_FITTED_VALUES = 300_000
FIRST_RATE, HIGHEST_RATE = 0.05, 0.4
PENALTY = 0.003
"""On the squared weights, or opinions without a mistake would count without end."""
DEGREES = 4
"""Of the t distribution of honest errors, whose tails are long."""
DEVIATIONS_PER_MEDIAN = 1.4826


class Belief(NamedTuple):
    expected: Array
    """[samples, outputs]: the probabilities or values that the other samples point to."""
    doubt: Array
    """The logarithm of the odds that a target is wrong."""

    @property
    def chance(self) -> Array:
        return probabilities(self.doubt, "sigmoid")


def judge_classes(opinions: Array, labels: Array) -> Belief:
    """From [samples, classes, opinions] scores."""
    shares = (np.bincount(labels, minlength=opinions.shape[1]) + 0.5) / len(labels)
    return _judge_choices(opinions, np.log(shares)[None, :, None], labels)


def judge_flags(opinions: Array, flags: Array) -> Belief:
    """From [samples, labels, opinions] scores. Each flag is judged as one of two classes."""
    shares = (flags.sum(axis=0) + 0.5) / (len(flags) + 1)
    usual = np.stack([np.ones(len(shares)), shares, np.log(shares / (1 - shares))], axis=1)
    for_flag = (opinions.reshape(flags.size, -1), np.tile(usual, (len(flags), 1)))
    scores, offsets = (np.stack([np.zeros_like(each), each], axis=1) for each in for_flag)
    expected, doubt = _judge_choices(scores, offsets, flags.ravel().astype(np.intp))
    return Belief(expected[:, 1].reshape(flags.shape), doubt.reshape(flags.shape))


def _judge_choices(opinions: Array, offsets: Array, labels: Array) -> Belief:
    """The true class follows a softmax of a weighted sum, and a share of labels is any other.

    Expectation maximisation finds the weights and that share. No opinion may weigh less than 0,
    since the difference of two can give away the very label that each has left out.
    """
    count, classes, bounded = opinions.shape
    offsets = np.broadcast_to(offsets, (count, classes, offsets.shape[2]))
    rows = np.random.default_rng(0).permutation(count)[: MAX_FITTED_VALUES // classes]
    scores, given = (
        np.dstack([opinions[rows], offsets[rows]]),
        labels[rows, None] == np.arange(classes),
    )
    weights, rate = np.zeros(scores.shape[2]), FIRST_RATE
    for step in range(STEPS):
        expected = probabilities(scores @ weights, "softmax")
        true = given * 1.0  # at first, or the fit could settle on calling every label noise
        if step >= TRUSTING_STEPS:
            true = expected * np.where(given, 1 - rate, rate / (classes - 1))
            true /= true.sum(axis=1, keepdims=True)
            rate = _rate(true[given])
        weights = _newton_step(weights, bounded, scores, expected, true)
    # In batches, since with many classes each array of float64 for all samples is large.
    expected, against = np.empty((count, classes), np.float32), np.empty(count)
    for batch in np.array_split(np.arange(count), -(-count // len(rows))):
        scores = np.dstack([opinions[batch], offsets[batch]]) @ weights
        given = labels[batch, None] == np.arange(classes)
        expected[batch] = probabilities(scores, "softmax")
        others = np.logaddexp.reduce(np.where(given, -np.inf, scores), axis=1)
        against[batch] = others - scores[given]
    return Belief(expected, against + np.log(rate / (classes - 1) / (1 - rate)))


def _newton_step(
    weights: Array, bounded: int, scores: Array, expected: Array, true: Array
) -> Array:
    """The first `bounded` weights stop at 0."""
    centred = (scores - expected[:, None] @ scores).reshape(-1, len(weights))
    curvature = (centred * expected.reshape(-1, 1)).T @ centred + PENALTY * np.eye(len(weights))
    pull = true.ravel() @ centred - PENALTY * weights + curvature @ weights
    is_free = np.ones(len(weights), bool)
    while True:
        aim = np.zeros(len(weights))
        aim[is_free] = np.linalg.solve(curvature[np.ix_(is_free, is_free)], pull[is_free])
        significance = aim[:bounded] * np.sqrt(curvature.diagonal()[:bounded])
        if not significance.min() < 0:
            return np.asarray(weights + STEP_SIZE * (aim - weights))
        is_free[significance.argmin()] = False


def judge_values(opinions: Array, values: Array) -> Belief:
    """From [samples, targets, opinions] guesses."""
    columns = [_judge_column(opinions[:, at], values[:, at]) for at in range(values.shape[1])]
    return Belief(*map(np.column_stack, zip(*columns, strict=True)))


def spread(values: Array) -> Array:
    """Each column's deviation, unmoved by outliers; 1 where all values are equal."""
    distances = abs(values - np.median(values, axis=0))
    # Where most values are equal the median says nothing, and the mean has to serve.
    least = np.minimum(distances, np.quantile(distances, 0.99, axis=0)).mean(axis=0)
    found = np.maximum(DEVIATIONS_PER_MEDIAN * np.median(distances, axis=0), least)
    return np.where(found > 0, found, 1)


def _rate(trust: Array) -> float:
    """Of wrong targets, counting one more than were found, since no set is known to be clean."""
    return min(1 - float(trust.sum()) / (len(trust) + 1), HIGHEST_RATE)


def _judge_column(guesses: Array, values: Array) -> Belief:
    """An honest value misses the guess a little. A wrong one could be any, even a wild one."""
    guesses, width = np.column_stack([guesses, np.ones(len(values))]), float(spread(values))
    usual = (values - np.median(values)) / width
    if_wrong = -np.log(np.pi * width * (1 + usual**2))
    weights, rate, scale = 1 / (1 + usual**2), FIRST_RATE, width
    for _ in range(STEPS):
        root = np.sqrt(weights)
        expected = guesses @ np.linalg.lstsq(guesses * root[:, None], values * root)[0]
        squares = (values - expected) ** 2
        stretch = 1 + squares / scale**2 / DEGREES
        if_right = np.log(3 / 8 / scale) - (DEGREES + 1) / 2 * np.log(stretch)
        doubt = if_wrong - if_right + np.log(rate / (1 - rate))
        trust = probabilities(-doubt, "sigmoid")
        weights = trust * (1 + 1 / DEGREES) / stretch
        rate = _rate(trust)
        scale = max(float(np.sqrt(weights @ squares / trust.sum())), 1e-3 * width)
    return Belief(expected, doubt)

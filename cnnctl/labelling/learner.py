"""Learning from a few labels: points in which alike pictures are near, and a linear probe."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.training.calibration import likeliest_scaling, probabilities
from cnnctl.training.solvers.ridge_regression import solve

DIMENSIONS = 256
EIGENVALUE_POWER = 0.15
"""Each principal axis is stretched by this power of its variance, as the first ones tell most."""
NEIGHBOURS = 10
SMOOTHING = 0.3
"""Each point moves this far towards its neighbours' mean, so unlabelled pictures help as well."""
CLUSTERS = 12
CLUSTERING_STEPS = 15
CLUSTERING_TRIES = 5


def unit(rows: Array) -> Array:
    """Scale each row to a length of 1."""
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9))


class Embedding:
    """Maps features to points of length 1. It is fitted to a sample of the pictures."""

    def __init__(self, sample: list[Array], weights: list[float]) -> None:
        """Fit it to some sets of features, each of which counts as much as its weight."""
        deviations = [each.std(axis=0) for each in sample]
        self._means = [each.mean(axis=0) for each in sample]
        self._scales = [1 / (each + 0.1 * np.median(each) + 1e-9) for each in deviations]
        self._weights = weights
        joined = self._joined(sample)
        variances, vectors = np.linalg.eigh(joined @ joined.T)
        variances = variances[-DIMENSIONS:].clip(1e-4)
        self._axes = joined.T @ (vectors[:, -DIMENSIONS:] * variances ** (EIGENVALUE_POWER - 0.5))
        self._anchors = unit(joined @ self._axes)
        self.centres = _cluster_centres(self.points(sample))

    def points(self, features: list[Array]) -> Array:
        points = unit(self._joined(features) @ self._axes)
        # The nearest of all is left out, since that is the picture itself if it is in the sample.
        nearest = np.argsort(-points @ self._anchors.T, axis=1)[:, 1 : NEIGHBOURS + 1]
        around = self._anchors[nearest].sum(axis=1) / NEIGHBOURS
        return unit((1 - SMOOTHING) * points + SMOOTHING * around)

    def _joined(self, features: list[Array]) -> Array:
        sets = zip(features, self._means, self._scales, self._weights, strict=True)
        return np.hstack(
            [weight * unit((each - mean) * scale) for each, mean, scale, weight in sets]
        )


def _cluster_centres(points: Array) -> Array:
    """Return the centres that spherical k-means finds, in the best of a few tries."""
    random, tries = np.random.default_rng(0), []
    for _ in range(CLUSTERING_TRIES):
        centres = random.permutation(points)[:CLUSTERS]
        for _ in range(CLUSTERING_STEPS):
            members = (points @ centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]
            centres = unit(members.astype(points.dtype) @ points)
        tries.append(centres)
    return max(tries, key=lambda centres: float((points @ centres.T).max(axis=1).sum()))


def clusters(points: Array, centres: Array) -> list[Array]:
    """Return each cluster's positions, the most typical first. The largest cluster comes first."""
    likeness = points @ centres.T
    order = np.argsort(-likeness.max(axis=1))
    nearest = likeness.argmax(axis=1)[order]
    return sorted((order[nearest == each] for each in np.unique(nearest)), key=len, reverse=True)


class Guesses(NamedTuple):
    """What the probe says of each point. A labelled one is judged without its own label."""

    classes: Array
    confidences: Array
    margins: Array
    """By how much the best class leads the second."""


def guess(points: Array, known: Array, classes: Array) -> Guesses:
    """Fit ridge regression to the `classes`, from 0, of the `known` positions, and apply it."""
    examples = points[known]
    # This emphasis undoes the solver's standardising, which would make minor axes count in full.
    weight, bias, left_out = solve(
        examples, classes, np.arange(len(known)), examples.std(axis=0), classes=classes.max() + 1
    )
    scores = points @ weight.astype(points.dtype) + bias
    scores[known[left_out.positions]] = left_out.outputs
    scale, _ = likeliest_scaling(left_out.outputs, classes[left_out.positions], "softmax")
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    confidences = probabilities(scale * scores, "softmax").max(axis=1)
    return Guesses(scores.argmax(axis=1), confidences, best - second)

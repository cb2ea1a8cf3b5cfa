"""What the other samples say of each one: by ridge regression, and by its nearest neighbours.

No sample hears from its own unit, or copies with one wrong label would vouch for each other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.training.solvers.ridge_regression import CHUNK, Standardized, solve, solve_dual

FEW_SAMPLES = 2500
"""Up to this, each unit is left out in turn, and many features cost no more than few."""
SHARPNESS = 2
FOLDS, MAX_FITTED = 4, 20_000
NEIGHBOURS = 10
MAX_PAIRS, MIN_CANDIDATES = 300_000_000, 1000
MAX_DIRECTIONS = (1536, 384)
"""For few samples, and for many. A random mix of more features keeps their distances."""


class View(NamedTuple):
    """Features of every sample."""

    values: Array
    emphasis: Array | float = 1.0
    likeness: Array | None = None
    """Of each pair among few samples, to fit by in the place of the features."""

    def curved(self) -> "View":
        """With a Gaussian kernel, by which near samples count more than in a linear fit."""
        if len(self.values) > FEW_SAMPLES:
            return self
        products = Standardized(self.values, self.emphasis).sample_products()
        lengths = np.sqrt(products.diagonal()).clip(1e-12)
        return self._replace(
            likeness=np.exp(SHARPNESS * (products / np.outer(lengths, lengths) - 1))
        )


def left_out_ridge(view: View, targets: Array, group_ids: Array) -> Array:
    """For each sample, the outputs of a fit that has seen nothing of its unit."""
    (values, emphasis, likeness), mean = view, targets.mean(axis=0, dtype=np.float64)
    codes = np.unique(group_ids, return_inverse=True)[1]
    # Each fit is moved to the mean of all targets. The mean of the others alone is lower for the
    # sample's own class, by which the model of noise would learn to read the label.
    if len(values) <= FEW_SAMPLES:
        if likeness is None:
            left_out = solve(values, targets, group_ids, emphasis)[2]
        else:
            left_out = solve_dual(likeness, targets, group_ids)[0]
        shifts = np.zeros((codes.max() + 1, len(mean)))
        np.add.at(shifts, codes, targets - mean)
        return np.asarray(
            left_out.outputs + (shifts / (len(codes) - np.bincount(codes))[:, None])[codes]
        )
    random, outputs = np.random.default_rng(0), np.empty(targets.shape, np.float32)
    folds = (random.permutation(codes.max() + 1) % FOLDS)[codes]
    for fold in range(FOLDS):
        rows = np.sort(random.permutation(np.flatnonzero(folds != fold))[:MAX_FITTED])
        weight, bias, _ = solve(values[rows], targets[rows], group_ids[rows], emphasis)
        bias += mean - targets[rows].mean(axis=0, dtype=np.float64)
        outputs[folds == fold] = values[folds == fold] @ weight.astype(values.dtype) + bias
    return outputs


def by_class_means(outputs: Array, taught: Array) -> Array:
    """Linear discriminants of left-out outputs, which know what classes are easily confused.

    Mistaking a shirt for a coat then counts for less than mistaking it for a shoe.
    """
    sizes = taught.sum(axis=0) + 1
    means = (taught.T @ outputs + outputs.mean(axis=0)) / sizes[:, None]
    misses = outputs - taught @ means
    values, vectors = np.linalg.eigh(misses.T @ misses / len(misses))
    whitening = vectors / np.sqrt(values + 0.1 * values.mean() + 1e-9)
    points, centres = outputs @ whitening, means @ whitening
    squares = np.vecdot(points, points)[:, None] - 2 * points @ centres.T
    squares += np.vecdot(centres, centres)
    # As if the sample had no share in the mean.
    return np.asarray(np.log(sizes) - squares * np.square(sizes / (sizes - taught)) / 2)


class Neighbours(NamedTuple):
    """[samples, NEIGHBOURS], the nearest first."""

    numbers: Array
    distances: Array
    """Infinite where there are too few samples of other units."""

    def mean_of(self, targets: Array) -> Array:
        """The nearer count more."""
        weights = np.isfinite(self.distances) / np.arange(2, self.numbers.shape[1] + 2)
        weights /= weights.sum(axis=1, keepdims=True).clip(1e-12)
        pairs = zip(weights.T.astype(np.float32), self.numbers.T, strict=True)
        return np.asarray(sum(weight[:, None] * targets[numbers] for weight, numbers in pairs))


def as_points(views: Sequence[View], same_length: bool = False) -> Array:
    """Near each other where samples are alike, with each view counting the same."""
    points = []
    for values, emphasis, _ in views:
        standard, (count, width), mixing = Standardized(values, emphasis), values.shape, None
        if width > (most := MAX_DIRECTIONS[count > FEW_SAMPLES]):
            mixing = np.random.default_rng(0).standard_normal((width, most), np.float32)
        pieces = (standard.take(rows).astype(np.float32) for rows in _pieces(count))
        view = np.concatenate([each if mixing is None else each @ mixing for each in pieces])
        squares = np.vecdot(view, view)[:, None]
        points.append(view / np.sqrt(squares if same_length else squares.mean()).clip(1e-12))
    return np.hstack(points)


def find_neighbours(points: Array, group_ids: Array, reporter: Reporter) -> Neighbours:
    """Among all samples of other units or, in a large set, among a random share of them."""
    count = len(points)
    chosen = np.random.default_rng(0).permutation(count)
    chosen = chosen[: max(MIN_CANDIDATES, MAX_PAIRS // count)]
    candidates, wanted = points[chosen], min(NEIGHBOURS, count)
    halves = np.vecdot(candidates, candidates) / 2
    found = Neighbours(np.empty((count, wanted), np.intp), np.empty((count, wanted), np.float32))
    for rows in _pieces(count, CHUNK // 4):
        far = halves - points[rows] @ candidates.T
        far[group_ids[rows, None] == group_ids[chosen]] = np.inf
        nearest = np.argpartition(far, wanted - 1)[:, :wanted]
        nearest = np.take_along_axis(nearest, np.take_along_axis(far, nearest, 1).argsort(), 1)
        own = np.vecdot(points[rows], points[rows])[:, None]
        found.distances[rows] = np.sqrt((2 * np.take_along_axis(far, nearest, 1) + own).clip(0))
        found.numbers[rows] = chosen[nearest]
        reporter.progress("Finding neighbours", min(rows.stop, count), count)
    return found


def _pieces(count: int, size: int = CHUNK) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]

"""Describing where some points lie, in few numbers and without keeping any of them."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key, uniform
from cnnctl.model.familiarity import TINY, Region

KEY = stream_key(0, "regions")
FEWEST_MEMBERS = 4
"""Of a centre, so that it gives no sample away."""
USUAL_MEMBERS = 6
POINTS_PER_AXIS = 8
ROUNDS = 3
LEAST_VARIANCE = 0.01
"""In any direction, as a share of the mean; or mere rounding would make a sample unfamiliar."""


class Detail(NamedTuple):
    """The most that a region may have of each."""

    centres: int
    axes: int


def fit_region(points: Array, detail: Detail) -> Region:
    """For points that all differ."""
    mean = points.mean(axis=0)
    points = points - mean
    count = min(detail.centres, max(1, len(points) // USUAL_MEMBERS))
    centres, nearest = _clusters(points, count)
    return Region(mean, centres, _axes(points - centres[nearest], detail.axes))


def _clusters(points: Array, count: int) -> tuple[Array, Array]:
    """A few rounds of k-means: the centres, and each point's own."""
    centres = points[permutation(KEY, 0, len(points))[:count]]
    for _ in range(ROUNDS):
        apart = np.square(centres).sum(axis=1) - 2 * (points @ centres.T)
        sizes = np.bincount(apart.argmin(axis=1), minlength=len(centres))
        # The members of a small cluster join others.
        kept = sizes >= min(FEWEST_MEMBERS, sizes.max())
        nearest = apart[:, kept].argmin(axis=1)
        members = (nearest == np.arange(kept.sum())[:, None]).astype(np.float32)
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return centres, nearest


def _axes(residuals: Array, most: int) -> Array:
    """The chief principal axes, whose lengths shrink their variance to that of the others."""
    count, width = residuals.shape
    wanted = min(most, width - 1, count // POINTS_PER_AXIS)
    # Subspace iteration, since a whole decomposition would take longer than many a run.
    tried = min(2 * wanted + 1, width)
    basis = uniform(KEY, 1, width * tried).reshape(width, tried).astype(np.float32) - 0.5
    for _ in range(2):
        basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
    along = (residuals @ basis).astype(np.float64)
    squares, turn = np.linalg.eigh(along.T @ along)
    squares, axes = squares[::-1][:wanted], (basis @ turn).T[::-1][:wanted]
    total, directions = float(np.square(residuals).sum()), min(count, width)
    rest = max(
        (total - squares.sum()) / (directions - wanted), LEAST_VARIANCE * total / directions, TINY
    )
    # A decomposition leaves each sign to chance.
    signs = np.sign(axes @ uniform(KEY, 2, width))
    lengths = signs * np.sqrt(1 - rest / np.maximum(squares, rest))
    return np.asarray(lengths[:, None] * axes, np.float32)

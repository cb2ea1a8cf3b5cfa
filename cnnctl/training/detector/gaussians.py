"""Describing where some points lie, in few numbers and without keeping any of them."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key, uniform
from cnnctl.inference.detector import TINY, FeatureOutput, Gaussians, directions

KEY = stream_key(0, "regions")
MIN_MEMBERS = 4
"""Of a centre, so that it gives no sample away."""
POINTS_PER_AXIS = 8
ROUNDS = 3
LOUDEST = 1.5
"""In usual features. Some networks have a few so large that they alone would set the direction."""
MIN_VARIANCE = 0.01
"""In any direction, as a share of the mean; or mere rounding would make a sample unfamiliar."""


class Detail(NamedTuple):
    """How closely a region follows its points."""

    centres: int
    axes: int
    """The most that it may have of each."""
    members: int
    """Of a centre, on average, at the least."""
    slack: float = 0.0
    """The share of the whole variance that every direction gets, so that axes excuse less."""


def fit_gaussians(
    output: FeatureOutput, features: Array, detail: Detail, classes: Array | None = None
) -> Gaussians:
    """For samples that all differ. Given their classes, or sets of labels, each is one cluster."""
    sizes = np.sqrt(np.square(features).mean(axis=0))
    usual = max(float(np.median(sizes)), float(sizes.mean()) / 2, TINY)  # most may be always 0
    scale = 1 / np.maximum(sizes / (LOUDEST * usual), 1)
    points = output.points(features, scale)
    mean = points.mean(axis=0)
    points = points - mean
    centres, nearest = _clusters(points, detail, classes)
    axes = _axes(points - centres[nearest], detail)
    if output.by_direction:
        # The mean of a loose cluster is short, which would bring it near to everything.
        centres = directions(centres + mean) - mean
    return Gaussians(scale, mean, centres, axes)


def _clusters(points: Array, detail: Detail, classes: Array | None) -> tuple[Array, Array]:
    """The centres, and each point's own. Classes serve unless they are too many or too small."""
    if classes is not None:
        _, nearest, sizes = np.unique(classes, axis=0, return_inverse=True, return_counts=True)
        if len(sizes) <= detail.centres and np.median(sizes) >= MIN_MEMBERS:
            apart = _apart(points, _means(points, nearest))
            apart[np.arange(len(points)), nearest] = -np.inf
            return _gathered(points, apart)
    count = min(detail.centres, max(1, len(points) // detail.members))
    centres = points[permutation(KEY, 0, len(points))[:count]]
    for _ in range(ROUNDS):  # of k-means
        centres, nearest = _gathered(points, _apart(points, centres))
    return centres, nearest


def _apart(points: Array, centres: Array) -> Array:
    """Squared distances, less each point's own square."""
    return np.asarray(np.square(centres).sum(axis=1) - 2 * (points @ centres.T))


def _gathered(points: Array, apart: Array) -> tuple[Array, Array]:
    """Each point goes to its nearest centre, and the members of a small cluster join others."""
    sizes = np.bincount(apart.argmin(axis=1), minlength=apart.shape[1])
    nearest = apart[:, sizes >= min(MIN_MEMBERS, sizes.max())].argmin(axis=1)
    return _means(points, nearest), nearest


def _means(points: Array, cluster: Array) -> Array:
    members = (cluster == np.arange(cluster.max() + 1)[:, None]).astype(np.float32)
    return np.asarray(members @ points / members.sum(axis=1, keepdims=True))


def _axes(residuals: Array, detail: Detail) -> Array:
    """The chief principal axes, whose lengths shrink their variance to that of the others."""
    count, width = residuals.shape
    wanted = min(detail.axes, width - 1, count // POINTS_PER_AXIS)
    # Subspace iteration, since a whole decomposition would take longer than many a run.
    tried = min(2 * wanted + 1, width)
    basis = uniform(KEY, 1, width * tried).reshape(width, tried).astype(np.float32) - 0.5
    for _ in range(2):
        basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
    along = (residuals @ basis).astype(np.float64)
    squares, turn = np.linalg.eigh(along.T @ along)
    squares, axes = squares[::-1][:wanted], (basis @ turn).T[::-1][:wanted]
    total, rank = float(np.square(residuals).sum()), min(count, width)
    rest = max((total - squares.sum()) / (rank - wanted), MIN_VARIANCE * total / rank, TINY)
    slack = detail.slack * total
    # A decomposition leaves each sign to chance.
    signs = np.sign(axes @ uniform(KEY, 2, width))
    lengths = signs * np.sqrt(1 - (rest + slack) / (np.maximum(squares, rest) + slack))
    return np.asarray(lengths[:, None] * axes, np.float32)

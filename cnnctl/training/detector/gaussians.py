"""Fitting Gaussians with a shared covariance, in few numbers and without storing any sample.

The covariance is that of probabilistic PCA (Tipping and Bishop, 1999): a few principal axes have
their own variance, and all other directions share one.
"""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key, uniform
from cnnctl.inference.detector import TINY, FeatureOutput, Gaussians, directions

KEY = stream_key(0, "regions")
MIN_CLUSTER_SIZE = 4
"""A centre is the mean of at least this many samples, so that it gives none of them away."""
SAMPLES_PER_AXIS = 8
K_MEANS_STEPS = 3
MAX_RELATIVE_RMS = 1.5
"""A feature's RMS is capped at this multiple of the median, so that a few large ones do not
dominate."""
MIN_VARIANCE = 0.01
"""Every direction has this share of the mean variance, or rounding could make a sample unusual."""


class Capacity(NamedTuple):
    """How closely the Gaussians may follow their samples."""

    max_centres: int
    max_axes: int
    samples_per_centre: int
    """k-means uses at most one centre for this many samples."""
    shrinkage: float = 0.0
    """The share of the total variance that is added in every direction."""


def fit_gaussians(
    output: FeatureOutput, features: Array, capacity: Capacity, classes: Array | None = None
) -> Gaussians:
    """Fit Gaussians to distinct samples, with a centre for each class or label set if given."""
    rms = np.sqrt(np.square(features).mean(axis=0))
    typical = max(float(np.median(rms)), float(rms.mean()) / 2, TINY)  # The median may be 0.
    scale = 1 / np.maximum(rms / (MAX_RELATIVE_RMS * typical), 1)
    points = output.points(features, scale)
    mean = points.mean(axis=0)
    points = points - mean
    centres, clusters = _cluster(points, capacity, classes)
    axes = _principal_axes(points - centres[clusters], capacity)
    if output.by_direction:
        # The mean of a loose cluster is short, which would bring it near to everything.
        centres = directions(centres + mean) - mean
    return Gaussians(scale, mean, centres, axes)


def _cluster(points: Array, capacity: Capacity, classes: Array | None) -> tuple[Array, Array]:
    """Return the centres and each point's cluster.

    The classes are the clusters unless they are too many or too small. Otherwise k-means is used.
    """
    if classes is not None:
        _, clusters, sizes = np.unique(classes, axis=0, return_inverse=True, return_counts=True)
        if len(sizes) <= capacity.max_centres and np.median(sizes) >= MIN_CLUSTER_SIZE:
            costs = _costs(points, _means(points, clusters))
            costs[np.arange(len(points)), clusters] = -np.inf
            return _assign(points, costs)
    count = min(capacity.max_centres, max(1, len(points) // capacity.samples_per_centre))
    centres = points[permutation(KEY, 0, len(points))[:count]]
    for _ in range(K_MEANS_STEPS):
        centres, clusters = _assign(points, _costs(points, centres))
    return centres, clusters


def _costs(points: Array, centres: Array) -> Array:
    """Return the squared distances from points to centres, less each point's squared length."""
    return np.asarray(np.square(centres).sum(axis=1) - 2 * (points @ centres.T))


def _assign(points: Array, costs: Array) -> tuple[Array, Array]:
    """Put each point in its cheapest cluster that is large enough. Return centres and clusters."""
    sizes = np.bincount(costs.argmin(axis=1), minlength=costs.shape[1])
    clusters = costs[:, sizes >= min(MIN_CLUSTER_SIZE, sizes.max())].argmin(axis=1)
    return _means(points, clusters), clusters


def _means(points: Array, clusters: Array) -> Array:
    members = (clusters == np.arange(clusters.max() + 1)[:, None]).astype(np.float32)
    return np.asarray(members @ points / members.sum(axis=1, keepdims=True))


def _principal_axes(residuals: Array, capacity: Capacity) -> Array:
    """Return the leading principal axes, with the lengths that `Gaussians.axes` describes."""
    count, width = residuals.shape
    wanted = min(capacity.max_axes, width - 1, count // SAMPLES_PER_AXIS)
    # Randomised subspace iteration (Halko et al., 2011) is far quicker than a full decomposition.
    tried = min(2 * wanted + 1, width)
    basis = uniform(KEY, 1, width * tried).reshape(width, tried).astype(np.float32) - 0.5
    for _ in range(2):
        basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
    projected = (residuals @ basis).astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(projected.T @ projected)
    variances = eigenvalues[::-1][:wanted]
    axes = (basis @ eigenvectors).T[::-1][:wanted]

    total = float(np.square(residuals).sum())
    rank = min(count, width)
    remaining = max((total - variances.sum()) / (rank - wanted), MIN_VARIANCE * total / rank, TINY)
    added = capacity.shrinkage * total
    lengths = np.sqrt(1 - (remaining + added) / (np.maximum(variances, remaining) + added))
    # A decomposition leaves each sign to chance, so the signs are fixed here.
    signs = np.sign(axes @ uniform(KEY, 2, width))
    return np.asarray((signs * lengths)[:, None] * axes, np.float32)

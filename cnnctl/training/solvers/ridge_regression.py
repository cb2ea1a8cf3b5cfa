"""Ridge regression on standardised features, with the penalty that does best on left-out groups.

One eigendecomposition, of the Gram matrix of the samples or of the features, whichever is smaller,
gives the fit under every penalty and each group's leave-one-group-out predictions.
"""

from collections.abc import Callable, Iterator

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.training.solvers.leave_group_out import (
    BATCH,
    CentredTargets,
    LeftOut,
    Spectrum,
    best_penalty,
)

MAX_LEFT_OUT = 4000
"""How many samples are enough to choose the penalty."""
MAX_LEFT_OUT_VALUES, MIN_LEFT_OUT = 2**19, 500
"""Each of them has an output for every class, so with many classes fewer are taken."""
CHUNK = 2048
MIN_DEVIATION = 0.02
"""No deviation counts as less than this share of the median, since a feature that is nearly
constant here may vary on new samples."""
CHEAP_MULTIPLICATIONS = 1e10
"""Products that take no more multiplications than this are computed in float64."""


class Standardized:
    """Features with mean 0 and deviation 1, made a piece at a time to spare a copy."""

    def __init__(self, features: Array, emphasis: Array | float = 1.0) -> None:
        """Standardise the features. A larger `emphasis` makes the penalty shrink one less."""
        count, width = features.shape
        is_cheap = count * width * min(count, width) <= CHEAP_MULTIPLICATIONS
        self._features, self.dtype = features, np.float64 if is_cheap else np.float32
        self.mean = features.mean(axis=0, dtype=np.float64)
        squares = sum(np.square(features[rows] - self.mean).sum(axis=0) for rows in _pieces(count))
        deviation = np.sqrt(squares / count)
        varies = deviation > 1e-5 * abs(self.mean)  # Smaller deviations are rounding errors.
        least = MIN_DEVIATION * np.median(deviation[varies]) if varies.any() else 1
        self.scale = emphasis * varies / np.maximum(deviation, least)

    def take(self, rows: Array | slice = slice(None), columns: slice = slice(None)) -> Array:
        centred = self._features[rows, columns] - self.mean[columns].astype(self.dtype)
        return np.asarray(centred * self.scale[columns].astype(self.dtype))

    def sample_products(self, ranks: Ranks = ALONE) -> Array:
        """Return the Gram matrix of the samples, X Xᵀ."""
        total = np.zeros((len(self._features),) * 2)
        for columns in _pieces(len(self.mean), ranks):
            total += (piece := self.take(columns=columns)) @ piece.T
        return ranks.sum(total)

    def feature_products(self, ranks: Ranks = ALONE) -> Array:
        """Return the Gram matrix of the features, Xᵀ X."""
        total = np.zeros((len(self.mean),) * 2)
        for rows in _pieces(len(self._features), ranks):
            total += (piece := self.take(rows)).T @ piece
        return ranks.sum(total)

    def correlate(self, values: Callable[[slice], Array]) -> Array:
        """Sum over the samples each feature's products with the columns of `values(rows)`."""
        batches = (slice(start, start + BATCH) for start in range(0, len(self._features), BATCH))
        return np.asarray(sum(self.take(rows).T @ values(rows) for rows in batches))


def solve(
    features: Array,
    targets: Array,
    group_ids: Array,
    emphasis: Array | float = 1.0,
    ranks: Ranks = ALONE,
    classes: int = 0,
) -> tuple[Array, Array, LeftOut]:
    """Return the weight and the bias for the raw features, and the out-of-fold predictions.

    `targets` has a column for each output, or else holds indices of so many `classes`.
    """
    standard, centred = Standardized(features, emphasis), CentredTargets(targets, classes)
    precision = float(np.finfo(standard.dtype).eps)
    if features.shape[1] >= len(features):
        products = standard.sample_products(ranks)
        left_out, duals = solve_dual(products, targets, group_ids, precision, classes)
        weight = standard.correlate(lambda rows: duals[rows])
    else:
        values, vectors = np.linalg.eigh(standard.feature_products(ranks))
        loads = vectors.T @ standard.correlate(centred.take)
        axes = vectors.astype(standard.dtype, copy=False)
        spectrum = Spectrum(
            values, lambda rows: standard.take(rows) @ axes, np.ones(len(values)), loads
        )
        count = MAX_LEFT_OUT
        if classes:
            count = min(count, max(MIN_LEFT_OUT, MAX_LEFT_OUT_VALUES // classes))
        left_out = best_penalty(spectrum, centred, group_ids, count, precision)
        weight = vectors @ (loads / (values + left_out.penalty)[:, None])
    weight *= standard.scale[:, None]
    return weight, centred.mean - standard.mean @ weight, left_out


def solve_dual(
    products: Array, targets: Array, group_ids: Array, precision: float = 1e-7, classes: int = 0
) -> tuple[LeftOut, Array]:
    """Solve from the samples' Gram matrix. Return left-out predictions and dual coefficients."""
    products = products - products.mean(axis=0)
    values, vectors = np.linalg.eigh(products - products.mean(axis=1, keepdims=True))
    centred = CentredTargets(targets, classes)
    loads = vectors.T @ centred.take()
    spectrum = Spectrum(values, lambda rows: vectors[rows], values, loads)
    left_out = best_penalty(spectrum, centred, group_ids, len(group_ids), precision)
    return left_out, vectors @ (loads / (values + left_out.penalty)[:, None])


def _pieces(count: int, ranks: Ranks = ALONE) -> Iterator[slice]:
    """Yield this rank's pieces. One process takes the same ones, so that they round alike."""
    starts = range(0, count, CHUNK)[ranks.rank :: ranks.size]
    return (slice(start, start + CHUNK) for start in starts)

"""Ridge regression on standardised features, with the penalty that does best on left-out units.

One eigendecomposition, of the samples' or the features' products, whichever are fewer, gives the
fit under every penalty, and what it would have said of each unit had it not seen that unit.
"""

from collections.abc import Callable, Iterator

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.training.leaving_out import BATCH, LeftOut, Spectrum, Targets, best_penalty

MAX_LEFT_OUT = 4000
"""How many samples are enough to choose the penalty."""
MAX_LEFT_OUT_VALUES, MIN_LEFT_OUT = 2**19, 500
"""Each of them has an output for every class, so with many classes fewer are taken."""
CHUNK = 2048
MIN_DEVIATION = 0.02
"""As a share of the median. A feature that is all but dead here may not be on new samples."""
CHEAP_MULTIPLICATIONS = 1e10
"""Up to this, products are in float64."""


class Standardized:
    """Features with mean 0 and deviation 1, made a piece at a time to spare a copy."""

    def __init__(self, features: Array, emphasis: Array | float = 1.0) -> None:
        """`emphasis` multiplies each, so that the penalty holds it back less or more."""
        count, width = features.shape
        is_cheap = count * width * min(count, width) <= CHEAP_MULTIPLICATIONS
        self._features, self.dtype = features, np.float64 if is_cheap else np.float32
        self.mean = features.mean(axis=0, dtype=np.float64)
        squares = sum(np.square(features[rows] - self.mean).sum(axis=0) for rows in _pieces(count))
        deviation = np.sqrt(squares / count)
        varies = deviation > 1e-5 * abs(self.mean)  # by more than rounding
        least = MIN_DEVIATION * np.median(deviation[varies]) if varies.any() else 1
        self.scale = emphasis * varies / np.maximum(deviation, least)

    def take(self, rows: Array | slice = slice(None), columns: slice = slice(None)) -> Array:
        centred = self._features[rows, columns] - self.mean[columns].astype(self.dtype)
        return np.asarray(centred * self.scale[columns].astype(self.dtype))

    def sample_products(self, ranks: Ranks = ALONE) -> Array:
        total = np.zeros((len(self._features),) * 2)
        for columns in _pieces(len(self.mean), ranks):
            total += (piece := self.take(columns=columns)) @ piece.T
        return ranks.sum(total)

    def feature_products(self, ranks: Ranks = ALONE) -> Array:
        total = np.zeros((len(self.mean),) * 2)
        for rows in _pieces(len(self._features), ranks):
            total += (piece := self.take(rows)).T @ piece
        return ranks.sum(total)

    def correlate(self, values: Callable[[slice], Array]) -> Array:
        """Each feature's products with the columns of `values(rows)`, summed over the samples."""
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
    """The weight and the bias for the features as they are, and how they do on left-out units.

    `targets` has a column for each output, or else holds indices of so many `classes`.
    """
    standard, centred = Standardized(features, emphasis), Targets(targets, classes)
    precision = float(np.finfo(standard.dtype).eps)
    if features.shape[1] >= len(features):
        products = standard.sample_products(ranks)
        left_out, shares = solve_dual(products, targets, group_ids, precision, classes)
        weight = standard.correlate(lambda rows: shares[rows])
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
    """From the samples' products. Also gives the share of each sample in the weight."""
    products = products - products.mean(axis=0)
    values, vectors = np.linalg.eigh(products - products.mean(axis=1, keepdims=True))
    centred = Targets(targets, classes)
    loads = vectors.T @ centred.take()
    spectrum = Spectrum(values, lambda rows: vectors[rows], values, loads)
    left_out = best_penalty(spectrum, centred, group_ids, len(group_ids), precision)
    return left_out, vectors @ (loads / (values + left_out.penalty)[:, None])


def _pieces(count: int, ranks: Ranks = ALONE) -> Iterator[slice]:
    """This rank's. They are the pieces that one process takes, so that they round alike."""
    starts = range(0, count, CHUNK)[ranks.rank :: ranks.size]
    return (slice(start, start + CHUNK) for start in starts)

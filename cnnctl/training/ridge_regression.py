"""Ridge regression on standardised features, with the penalty that does best on left-out units.

One eigendecomposition, of the samples' or the features' products, whichever are fewer, gives the
fit under every penalty, and what it would have said of each unit had it not seen that unit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.ranks import ALONE, Ranks

PENALTIES = np.logspace(3, -6, 19)
"""As multiples of the mean eigenvalue."""
ENOUGH_LEFT_OUT = 4000
CHUNK = 2048
LEAST_DEVIATION = 0.02
"""As a share of the median. A feature that is all but dead here may not be on new samples."""
CHEAP_MULTIPLICATIONS = 1e10
"""Up to this, products are in float64."""


class LeftOut(NamedTuple):
    positions: Array
    """Of all samples or, where there are many, of enough of them."""
    outputs: Array
    """For each, of the fit to all units but its own."""
    error: float
    """Their mean squared error."""
    penalty: float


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
        least = LEAST_DEVIATION * np.median(deviation[varies]) if varies.any() else 1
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

    def correlate(self, values: Array) -> Array:
        """Each feature's products with the columns of `values`, summed over the samples."""
        return np.asarray(sum(self.take(rows).T @ values[rows] for rows in _pieces(len(values))))


def solve(
    features: Array,
    targets: Array,
    units: Array,
    emphasis: Array | float = 1.0,
    ranks: Ranks = ALONE,
) -> tuple[Array, Array, LeftOut]:
    """The weight and the bias for the features as they are, and how they do on left-out units."""
    standard, mean = Standardized(features, emphasis), targets.mean(axis=0, dtype=np.float64)
    centred, precision = targets - mean, float(np.finfo(standard.dtype).eps)
    if features.shape[1] >= len(features):
        left_out, shares = solve_dual(standard.sample_products(ranks), targets, units, precision)
        weight = standard.correlate(shares)
    else:
        values, vectors = np.linalg.eigh(standard.feature_products(ranks))
        loads, positions = (
            vectors.T @ standard.correlate(centred),
            some_units(units, ENOUGH_LEFT_OUT),
        )
        basis = standard.take(positions) @ vectors.astype(standard.dtype)
        spectrum = _Spectrum(values, basis.astype(np.float64), np.ones(len(values)), loads)
        left_out = _best(spectrum, targets, units, positions, precision)
        weight = vectors @ (loads / (values + left_out.penalty)[:, None])
    weight *= standard.scale[:, None]
    return weight, mean - standard.mean @ weight, left_out


def solve_dual(
    products: Array, targets: Array, units: Array, precision: float = 1e-7
) -> tuple[LeftOut, Array]:
    """From the samples' products. Also gives the share of each sample in the weight."""
    products = products - products.mean(axis=0)
    values, vectors = np.linalg.eigh(products - products.mean(axis=1, keepdims=True))
    loads = vectors.T @ (targets - targets.mean(axis=0, dtype=np.float64))
    spectrum = _Spectrum(values, vectors, values, loads)
    left_out = _best(spectrum, targets, units, np.arange(len(units)), precision)
    return left_out, vectors @ (loads / (values + left_out.penalty)[:, None])


class _Spectrum(NamedTuple):
    """The fit under a penalty is `basis @ (gains / (values + penalty) * loads)`."""

    values: Array
    basis: Array
    gains: Array
    loads: Array


def _best(
    spectrum: _Spectrum, targets: Array, units: Array, positions: Array, precision: float
) -> LeftOut:
    values, basis, gains, loads = spectrum
    count, wanted = len(targets), targets[positions]
    penalties = PENALTIES * (values.mean() or 1)
    penalties = penalties[penalties > 10 * precision * values.max()]  # or rounding would decide
    centred = wanted - targets.mean(axis=0, dtype=np.float64)
    filters = gains / (values + penalties[:, None])
    residuals = np.stack([centred - basis @ (each[:, None] * loads) for each in filters])
    # The bias is one more direction, which no penalty shrinks.
    basis = np.column_stack([basis, np.full(len(basis), count**-0.5)])
    filters = np.column_stack([filters, np.ones(len(filters))])
    errors = residuals / (1 - filters @ np.square(basis).T).clip(1e-12)[..., None]
    for members in _shared_units(units[positions]):
        if len(members) < count:  # the only unit can be left out only sample by sample
            errors[:, members] = _unit_errors(basis[members], filters, residuals[:, members])
    squares = np.square(errors).mean(axis=(1, 2))
    best = int(squares.argmin())
    return LeftOut(positions, wanted - errors[best], float(squares[best]), float(penalties[best]))


def _unit_errors(basis: Array, filters: Array, residuals: Array) -> list[Array]:
    """For each penalty, the residuals divided by what the unit's own samples leave of them."""
    size, rank = basis.shape
    pairs = zip(filters, residuals, strict=True)
    if size <= rank:
        return [np.linalg.solve(np.eye(size) - basis * f @ basis.T, r) for f, r in pairs]
    inner = basis.T @ basis  # Woodbury's identity, for a unit with more samples than directions
    return [
        r + basis * f @ np.linalg.solve(np.eye(rank) - inner * f, basis.T @ r) for f, r in pairs
    ]


def _shared_units(units: Array) -> list[Array]:
    """The positions in each unit that has several."""
    order = np.argsort(units, kind="stable")
    each = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
    return [members for members in each if len(members) > 1]


def some_units(units: Array, samples: int) -> Array:
    """The positions in a share of the units that has about so many samples, or else 20 units."""
    distinct = np.unique(units)
    wanted = max(20, len(distinct) * samples // len(units))
    return np.flatnonzero(np.isin(units, np.random.default_rng(0).permutation(distinct)[:wanted]))


def _pieces(count: int, ranks: Ranks = ALONE) -> Iterator[slice]:
    """This rank's. They are the pieces that one process takes, so that they round alike."""
    starts = range(0, count, CHUNK)[ranks.rank :: ranks.size]
    return (slice(start, start + CHUNK) for start in starts)

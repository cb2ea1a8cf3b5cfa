"""Leave-one-group-out cross-validation of ridge regression, in closed form for every penalty.

Samples are handled a batch at a time, so memory grows neither with the size of a group nor with
the number of penalties.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array

PENALTIES = np.logspace(3, -6, 19)
"""The penalties that are tried, as multiples of the mean eigenvalue."""
BATCH = 512
MIN_GROUPS = 20
"""How many groups are left out in turn, if there are as many, however large they are."""

Errors = Iterator[tuple[int, Array, Array]]
"""The index of a penalty, some rows, and their errors under the fit without their own group."""


class LeftOut(NamedTuple):
    """Out-of-fold predictions, under the penalty that makes them best."""

    positions: Array
    """The samples that were scored: all or, where there are many, enough of them."""
    outputs: Array
    """Each one's outputs under the fit to all groups but its own."""
    error: float
    """Their mean squared error."""
    penalty: float


class CentredTargets:
    """Centred targets, made a few rows at a time, since those of many classes are large."""

    def __init__(self, values: Array, classes: int = 0) -> None:
        """Take `values` with a column for each output, or indices of so many `classes`."""
        self._values = values
        if values.ndim == 1:
            self.mean = np.bincount(values, minlength=classes) / len(values)
        else:
            self.mean = values.mean(axis=0, dtype=np.float64)

    def take(self, rows: Array | slice = slice(None)) -> Array:
        values = self._values[rows]
        if values.ndim == 1:
            values = values[:, None] == np.arange(len(self.mean))
        return np.asarray(values - self.mean)


class Spectrum(NamedTuple):
    """The eigendecomposition of a ridge problem, from which the fit under any penalty follows.

    The fit to `rows` is `basis(rows) * gains / (values + penalty) @ loads`, where `values` are the
    eigenvalues and `loads` are the targets projected on the basis.
    """

    values: Array
    basis: Callable[[Array], Array]
    gains: Array
    loads: Array


def spread_over_groups(groups: Array, count: int) -> Array:
    """Return the positions of up to `count` random samples, taken from each group in turn."""
    random = np.random.default_rng(0)
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    group_order = np.argsort(random.permutation(len(sizes)))
    by_group = np.lexsort((random.permutation(len(groups)), codes))
    place_in_group = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    order = np.lexsort((group_order[codes[by_group]], place_in_group))
    return np.sort(by_group[order[:count]])


def best_penalty(
    spectrum: Spectrum, targets: CentredTargets, groups: Array, count: int, precision: float
) -> LeftOut:
    """Find the penalty with the least out-of-fold error on up to `count` samples."""
    if not np.ptp(groups):  # With only one group, each sample is left out alone.
        groups = np.arange(len(groups))
    values, positions = spectrum.values, _scored_positions(groups, count)
    penalties = PENALTIES * (values.mean() or 1)
    # Under a smaller penalty, rounding errors would decide.
    penalties = penalties[penalties > 10 * precision * values.max()]
    validation = _Validation(spectrum, targets, groups, positions)
    squares = np.zeros(len(penalties))
    for index, _, errors in validation.errors(penalties):
        squares[index] += np.vdot(errors, errors)
    penalty, outputs = penalties[squares.argmin()], np.empty((len(positions), len(targets.mean)))
    for _, rows, errors in validation.errors(np.array([penalty])):
        outputs[positions.searchsorted(rows)] = targets.take(rows) + targets.mean - errors
    return LeftOut(positions, outputs, float(squares.min() / outputs.size), float(penalty))


def _scored_positions(groups: Array, count: int) -> Array:
    """Choose the samples to score from few groups, since leaving one out reads all its samples."""
    distinct, sizes = np.unique(groups, return_counts=True)
    order = np.random.default_rng(0).permutation(len(distinct))
    gathered = np.cumsum(np.minimum(sizes[order], count / MIN_GROUPS))
    members = np.flatnonzero(np.isin(groups, distinct[order[: gathered.searchsorted(count) + 1]]))
    return members[spread_over_groups(groups[members], count)]


class _Validation:
    """Computes the out-of-fold errors of some samples, without fitting again."""

    def __init__(
        self, spectrum: Spectrum, targets: CentredTargets, groups: Array, positions: Array
    ) -> None:
        self._spectrum, self._targets, self._groups = spectrum, targets, groups
        self._is_scored = np.isin(np.arange(len(groups)), positions)
        rows = np.flatnonzero(np.isin(groups, groups[positions]))
        self._members = [rows[each] for each in _by_group(groups[rows])]
        # The bias is one more direction. No penalty shrinks it, and centred targets have none.
        self._loads = np.pad(spectrum.loads, ((0, 1), (0, 0)))

    def errors(self, penalties: Array) -> Errors:
        """Yield the out-of-fold errors under each penalty, a batch of groups at a time."""
        values, _, gains, _ = self._spectrum
        filters = np.column_stack([gains / (values + penalties[:, None]), np.ones(len(penalties))])
        batch: list[Array] = []
        size = 0
        for members in self._members:
            if len(members) > len(self._loads):
                yield from self._large_group_errors(members, filters)
            else:
                batch.append(members)
                size += len(members)
            if batch and (size >= BATCH or members is self._members[-1]):
                yield from self._small_group_errors(np.concatenate(batch), filters)
                batch, size = [], 0

    def _small_group_errors(self, rows: Array, filters: Array) -> Errors:
        """Yield each group's residuals divided by its block of I − H, for the hat matrix H."""
        basis, wanted, scored = self._basis(rows), self._targets.take(rows), self._is_scored[rows]
        shared = [at for at in _by_group(self._groups[rows]) if len(at) > 1]
        for index, each in enumerate(filters):
            filtered = basis * each
            residuals = wanted - filtered @ self._loads
            errors = residuals / (1 - np.vecdot(filtered, basis)).clip(1e-12)[:, None]
            for at in shared:
                block = np.eye(len(at)) - filtered[at] @ basis[at].T
                errors[at] = np.linalg.solve(block, residuals[at])
            yield index, rows[scored], errors[scored]

    def _large_group_errors(self, members: Array, filters: Array) -> Errors:
        """Yield the errors of a group with more samples than directions, by Woodbury's identity."""
        inner, others_loads = np.zeros((len(self._loads),) * 2), self._loads.copy()
        for start in range(0, len(members), BATCH):
            basis = self._basis(rows := members[start : start + BATCH])
            inner += basis.T @ basis
            others_loads -= basis.T @ self._targets.take(rows)
        rows = members[self._is_scored[members]]
        basis, wanted = self._basis(rows), self._targets.take(rows)
        for index, each in enumerate(filters):
            loads = np.linalg.solve(np.eye(len(inner)) - inner * each, others_loads)
            yield index, rows, wanted - basis * each @ loads

    def _basis(self, rows: Array) -> Array:
        bias = np.full(len(rows), len(self._groups) ** -0.5)
        return np.column_stack([self._spectrum.basis(rows), bias])


def _by_group(groups: Array) -> list[Array]:
    """Return the positions in each group."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)

"""How well a row matches the sums or the means of other rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.tables.numbers import Decimal

MIN_CHANCE = 1e-4
"""One column alone decides nothing, unless its sum is far beyond all its values."""
FRACTION = re.compile(r"([.,])(\d+)\D*$")

Marks = Sequence[tuple[int, Decimal | None]]
"""The position and decimal mark of each numeric column."""


@dataclass(frozen=True, eq=False)
class NumberRow:
    """A row, and the values in its numeric columns."""

    line: int
    cells: list[str]
    values: Array
    marks: Marks

    @cached_property
    def steps(self) -> Array:
        """What one step of each number's last digit is worth."""
        digits = []
        for position, mark in self.marks:
            fraction = FRACTION.search(self.cells[position])
            places = len(fraction[2]) if fraction and mark in (None, fraction[1]) else 0
            digits.append(places + 2 * ("%" in self.cells[position]))
        return np.asarray(np.maximum(0.1 ** np.array(digits), 1e-9 * np.abs(self.values)))


@dataclass(frozen=True)
class Match:
    """By column, the chance that a sample would match so well: 1 where the row does not."""

    sums: Array
    means: Array
    misfits: Array
    """The numbers that are neither sum nor mean."""
    beyond: Array
    """Those over twice the largest value, which a series that doubles does not reach."""


@dataclass(frozen=True)
class Sums:
    """Statistics of each numeric column, over some rows."""

    rows: int
    counts: Array
    totals: Array
    squares: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        gapped, filled, counts = values, values, np.full(values.shape[1], len(values))
        if not (known := np.isfinite(values)).all():
            gapped, filled = np.where(known, values, np.nan), np.where(known, values, 0)
            counts = known.sum(0)
        low = np.fmin.reduce(gapped, initial=np.inf)
        high = np.fmax.reduce(gapped, initial=-np.inf)
        return cls(
            len(values), counts, filled.sum(0), np.einsum("ij,ij->j", filled, filled), low, high
        )

    def __add__(self, more: "Sums") -> "Sums":
        return Sums(
            self.rows + more.rows,
            self.counts + more.counts,
            self.totals + more.totals,
            self.squares + more.squares,
            np.minimum(self.low, more.low),
            np.maximum(self.high, more.high),
        )

    def match(self, row: NumberRow) -> Match:
        values = np.where(np.isinf(row.values), np.nan, row.values)
        size, step = np.abs(values), row.steps
        mean = self.totals / self.counts
        deviation = np.sqrt(np.abs(self.squares / self.counts - mean**2))
        # The cells above a total may be shown rounded too.
        slack = step / 2 + np.minimum(step * np.sqrt(self.counts), size / 1000)
        is_sum = np.abs(values - self.totals) <= slack
        is_mean = ~is_sum & (np.abs(values - mean) <= 0.6 * step)
        spread = np.minimum(deviation, size)
        sums, means = (np.clip(width / spread, MIN_CHANCE, 1) for width in (2 * slack, step))
        reach = size / np.maximum(-self.low, self.high)
        beyond = reach > 2.01
        sums = np.where(beyond, np.minimum(2 * slack / size / self.counts / reach**2, 1), sums)
        # The centre of a grid of settings is their mean.
        is_centre = np.abs(values - (self.low + self.high) / 2) <= step / 2
        return Match(
            np.where(is_sum & (self.counts > 1), sums, 1),
            np.where(is_mean & ~is_centre, means, 1),
            np.isfinite(values) & ~is_sum & ~is_mean,
            beyond,
        )

    def is_extreme(self, row: NumberRow) -> bool:
        """Whether the row has the least, or the greatest, value of each column."""
        known, ends = np.isfinite(row.values), (self.low, self.high)
        return known.sum() > 1 and any((row.values == end)[known].all() for end in ends)

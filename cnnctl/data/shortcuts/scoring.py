"""How well one fact about each sample, such as its file format, predicts the target by itself.

The model is a lookup table from the fact's value to the answer (Holte's 1R), and it is
cross-validated. It answers yes-or-no questions, called outcomes here, such as "is this a cat?".
The score is the balanced accuracy, which is 0.5 by chance however rare the outcome is.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array

FOLDS = 5
MIN_SAMPLES = 5
"""A value or an outcome with fewer samples than this proves nothing."""
MAX_VALUES = 100
"""Only this many of a fact's commonest values are told apart."""
FALSE_ALARM_RATE = 1e-4
"""A data set without a shortcut is told that it has one with at most this probability."""
CHANCE, NOTABLE, NEARLY_PERFECT = 0.5, 0.75, 0.95


class Shortcut(NamedTuple):
    """A fact that predicts the target by itself, and its balanced accuracy."""

    by: str
    """This is `format`, `size` or the name of a column."""
    score: float
    giveaway: str | None = None
    """This says how it gives the target away, if that is clear enough to refuse training."""


@dataclass(frozen=True)
class Outcomes:
    """The targets as binary outcomes, such as "is a cat", in a sparse samples × outcomes matrix."""

    samples: Array
    indices: Array
    """Sample `samples[i]` has the outcome `indices[i]`."""
    names: list[str]
    folds: Array
    """Each sample has a fold. Copies and samples of one group share a fold."""
    facts: int
    """This many facts are tried. The more there are, the likelier one of them fits by chance."""

    def flags(self, outcome: int) -> Array:
        """Return whether each sample has this outcome."""
        flags = np.zeros(len(self.folds), bool)
        flags[self.samples[self.indices == outcome]] = True
        return flags

    def _count(self, codes: Array) -> tuple[Array, Array]:
        """Count the samples with and without each outcome, each as [folds, codes, outcomes]."""
        shape = (FOLDS, int(codes.max()) + 1, len(self.names))
        cells = self.folds * shape[1] + codes
        totals = np.bincount(cells, minlength=FOLDS * shape[1]).reshape(FOLDS, -1, 1)
        places = cells[self.samples] * shape[2] + self.indices
        positives = np.bincount(places, minlength=math.prod(shape)).reshape(shape)
        return positives, totals - positives

    def score(self, codes: Array) -> Array:
        """Return the balanced accuracy for each outcome, or 0.5 where chance could explain it."""
        positives, negatives = self._count(codes.astype(np.int64))
        # Each fold is answered from the counts of the other folds.
        says_yes = _shares(positives.sum(0) - positives) > _shares(negatives.sum(0) - negatives)
        confusion = np.array(
            [
                [(counts * answer).sum((0, 1)) for answer in (says_yes, ~says_yes)]
                for counts in (positives, negatives)
            ]
        )
        sizes = confusion.sum(1)
        recalls = confusion[[0, 1], [0, 1]] / np.maximum(sizes, 1)
        needed = math.log(self.facts * len(self.names) / FALSE_ALARM_RATE)
        is_sure = (sizes.min(0) >= MIN_SAMPLES) & (_log_likelihood_ratio(confusion) > needed)
        return np.where(is_sure, recalls.mean(0), CHANCE)

    def score_numbers(self, values: Array) -> Array:
        """Score a table of ranges and the best single threshold, and return the better."""
        fine = _quantile_bins(values, MAX_VALUES)
        cut = np.abs(self.contrast(fine).cumsum(0)).max(1).argmax()
        coarse = _quantile_bins(values, min(MAX_VALUES, len(values) // (2 * MIN_SAMPLES) + 1))
        return np.asarray(np.maximum(self.score(coarse), self.score(fine > cut)))

    def contrast(self, codes: Array) -> Array:
        """Return [codes, outcomes]: how much commoner a code is with an outcome than without."""
        positives, negatives = self._count(codes)
        return np.asarray(_shares(positives.sum(0)) - _shares(negatives.sum(0)))


def _shares(counts: Array) -> Array:
    """Return each code's share of the samples, from counts of [..., codes, outcomes]."""
    return np.asarray(counts / np.maximum(counts.sum(-2, keepdims=True), 1))


def code_values(values: Array) -> tuple[Array, Array]:
    """Return the commonest values and each sample's index among them. Rare ones share the next."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:MAX_VALUES]
    common = common[counts[common] >= MIN_SAMPLES]
    recoded = np.full(len(distinct), len(common))
    recoded[common] = np.arange(len(common))
    return distinct[common], recoded[codes]


def _quantile_bins(values: Array, bins: int) -> Array:
    """Return the bin of each number, among bins that hold equally many."""
    edges = np.sort(values)[np.arange(1, bins) * len(values) // bins]
    return edges.searchsorted(values, side="right")


def _log_likelihood_ratio(confusion: Array) -> Array:
    """Return half the G-test's statistic. Chance exceeds `x` about once in `exp(x)` tries."""
    expected = confusion.sum(0) * confusion.sum(1, keepdims=True) / confusion.sum((0, 1))
    ratios = np.divide(confusion, expected, out=np.ones(confusion.shape), where=confusion > 0)
    return np.asarray((confusion * np.log(ratios)).sum((0, 1)))

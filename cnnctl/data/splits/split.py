"""A split: the training, validation or test samples of a data set.

The samples themselves are in a `Store`, which holds them in memory or on disk.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.store import MemoryStore, Store
from cnnctl.data.targets import Targets

SCORED_STRETCHES, LEFT_OUT_STRETCHES = 10, 5


class QuantizedMaps(NamedTuple):
    """Feature maps that a network reads besides its input, stored as bytes."""

    store: Store
    """A row holds all of a sample's maps, one after another."""
    scales: list[tuple[Array, Array]]
    """The zero point and the scale of each channel of each map."""


class Origin(NamedTuple):
    """The samples from which derived ones, such as features or tiles, were made."""

    split: "Split"
    positions: Array
    """The position in `split` of the sample that each derived row comes from."""


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a store. Splits share their store, so that splitting copies no sample.

    A *position* counts within the split, and a *row* within the store. The fields whose names
    start with `all_` have an entry for each row.
    """

    store: Store
    rows: Array
    """The int32 row of each position."""
    all_targets: Targets
    all_names: Sequence[object] = ()
    """Each sample's file, its line of a table or its index in an array."""
    all_leaked: Array | None = None
    """Whether the model learns from the sample, from a copy or from its group; None if unknown."""
    all_group_ids: Array | None = None
    """An id for each sample, which it shares with its copies and the members of its group."""
    all_numbers: Array | None = None
    """The row number that `predict` shows for each sample, if they come from a table."""
    all_times: Array | None = None
    """For samples that follow each other in time, numbers that put them in that order."""
    unknown_classes: dict[str, int] | None = None
    """The classes that were left out because the model lacks them, with their samples' count."""
    maps: QuantizedMaps | None = None
    origin: Origin | None = None

    @classmethod
    def of(cls, samples: Array, targets: Targets | None = None) -> Self:
        """Return a split of all the samples in an array."""
        count = len(samples)
        rows = np.arange(count, dtype=np.int32)
        return cls(MemoryStore(samples), rows, targets or Targets.empty(count), range(count))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.store.dtype

    @property
    def array(self) -> Array | None:
        """The array that `rows` index, or None if the samples stay on the disk."""
        return self.store.array

    @cached_property
    def targets(self) -> Targets:
        """The target of each position."""
        return self.all_targets.select(self.rows)

    @property
    def leaked(self) -> Array | None:
        """The entry of `all_leaked` for each position."""
        return None if self.all_leaked is None else self.all_leaked[self.rows]

    @property
    def group_ids(self) -> Array:
        """The group of each position. Without groups, each sample is its own."""
        return self.rows if self.all_group_ids is None else self.all_group_ids[self.rows]

    def stretches(self, to_leave_out: bool = False) -> Array:
        """Return an id for each sample, such that samples with different ids are independent.

        It is the group id, unless the samples are ordered in time. Neighbours in time are alike, so
        the ids then mark a few long periods of whole groups. With `to_leave_out`, for
        cross-validation, the periods are longer and are cut within each class.
        """
        sources = self.sources()
        if sources.all_times is None:
            return self.group_ids
        _, first, group = np.unique(self.group_ids, return_index=True, return_inverse=True)
        strata = self.targets.strata if to_leave_out else None
        classes = np.zeros_like(first) if strata is None else strata[first]
        sizes = np.bincount(classes)
        ranks = np.lexsort((sources.all_times[sources.rows[first]], classes)).argsort()
        ranks -= (sizes.cumsum() - sizes)[classes]
        count = LEFT_OUT_STRETCHES if to_leave_out else SCORED_STRETCHES
        return np.asarray(ranks * count // sizes[classes])[group]

    def select(self, positions: Array | slice) -> Self:
        """Return the split of the samples at these positions, or at these flags."""
        return replace(self, rows=np.ascontiguousarray(self.rows[positions]))

    def spread(self, count: int) -> Self:
        """Return the split of at most `count` samples, evenly spaced."""
        return self.select(evenly_spaced(len(self), count))

    def take(self, positions: Array | slice) -> Array:
        """Return the samples at these positions, in stored units."""
        return self.store.take(self.rows[positions])

    def sources(self) -> "Split":
        """Return the samples that these were derived from, which by default are these."""
        return self.origin.split.select(self.origin.positions[self.rows]) if self.origin else self

    def in_epoch(self, epoch: int) -> Self:
        """Return the samples of one training epoch. A subclass may draw new ones for each."""
        return self

    def names(self, positions: Array | slice) -> list[str]:
        """Return the file, line or index of the samples at these positions."""
        return [str(self.all_names[row]) for row in self.rows[positions].tolist()]


def evenly_spaced(total: int, count: int) -> Array:
    """Return at most `count` indices below `total`, each in the middle of an equal stretch."""
    count = min(count, total)
    return (2 * np.arange(count) + 1) * total // (2 * count)

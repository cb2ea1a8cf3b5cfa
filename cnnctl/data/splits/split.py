"""The training, validation or test part of a data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.store import Store

if TYPE_CHECKING:
    from cnnctl.data.tiles.masked import MaskSet


class Given(NamedTuple):
    """Values that a network reads beside its input, as bytes."""

    store: Store
    """A row holds them all, one after another."""
    scales: list[tuple[Array, Array]]
    """For each, the mean and the scale by channel that turn its bytes back into it."""


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a store, which parts share so that splitting copies no sample.

    A *position* counts within the part, a *row* within the store.
    """

    store: Store
    rows: Array
    """The int32 row of each position."""
    all_targets: Array | None
    """For each row, an int32 class or float32 [outputs]; None for an autoencoder."""
    all_names: Sequence[object]
    """For each row, its file or its number."""
    all_learnt: Array | None = None
    """For each row, whether the model learns from it, a copy or its group; None if not known."""
    all_group_ids: Array | None = None
    """Equal for rows that belong together, as copies or by their group."""
    masks: "MaskSet | None" = None
    """Of pictures that have them. The store then holds only a small view of each picture."""
    given: Given | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.store.dtype

    @property
    def array(self) -> Array | None:
        """The array that `rows` index, unless the samples stay on the disk."""
        return self.store.array

    @cached_property
    def targets(self) -> Array | None:
        """The target of each position."""
        return None if self.all_targets is None else self.all_targets[self.rows]

    @property
    def learnt(self) -> Array | None:
        """That flag for each position."""
        return None if self.all_learnt is None else self.all_learnt[self.rows]

    @property
    def group_ids(self) -> Array:
        """That number for each position."""
        return self.rows if self.all_group_ids is None else self.all_group_ids[self.rows]

    def take(self, positions: Array | slice) -> Array:
        """The samples at these positions, in stored units."""
        return self.store.take(self.rows[positions])

    def take_targets(self, positions: Array | slice) -> Array | None:
        """What a network learns for the samples at these positions."""
        return None if self.all_targets is None else self.all_targets[self.rows[positions]]

    def in_epoch(self, epoch: int) -> Self:
        """As an epoch of training meets it, which matters where samples are drawn afresh."""
        return self

    def names(self, positions: Array | slice) -> list[str]:
        """The file name or row number of the samples at these positions."""
        return [str(self.all_names[row]) for row in self.rows[positions].tolist()]

    def batches(self, size: int) -> Iterator[tuple[Array, Array | None]]:
        """All samples with their targets, in order."""
        for start in range(0, len(self), size):
            batch = slice(start, start + size)
            yield self.take(batch), None if self.targets is None else self.targets[batch]

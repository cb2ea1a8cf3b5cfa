"""Every sample that a chain of runs has met, and the side that it took."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.fingerprints import Fingerprints, plain_fingerprints

LEARNT, VALIDATED, TESTED, NEW = range(4)
"""The sides, in the order of `SPLIT_NAMES`. Of several, a sample keeps the first."""


@dataclass(frozen=True, eq=False)
class Lineage:
    prints: Fingerprints = field(default_factory=lambda: plain_fingerprints(np.zeros(0, np.uint64)))
    sides: Array = field(default_factory=lambda: np.zeros(0, np.uint8))
    inherited: int = 0
    """How many of the last samples come from the runs before the last."""
    gap: str | None = None
    """Why the weights may have learnt from other samples too."""
    guards_groups: bool = True
    """Whether groups are looked for, and a sample is leaked if another of its group was learnt."""
    group_pattern: str | None = None
    group_column: str | None = None
    """How the training source named its groups, which holds for data that names none itself."""

    @cached_property
    def name(self) -> str:
        """What a model knows its lineage by."""
        return hashlib.sha256(self.prints.cells.tobytes() + self.sides.tobytes()).hexdigest()[:32]

    def before_last_run(self) -> "Lineage":
        rows = slice(len(self.sides) - self.inherited, None)
        return self._select(rows)

    def without_repeats(self) -> "Lineage":
        """One entry for each sample, so that a long chain of runs does not pile them up."""
        by_side = np.argsort(self.sides, kind="stable")
        kept = by_side[np.unique(self.prints.cells[by_side], return_index=True)[1]]
        return self._select(kept)

    def _select(self, rows: Array | slice) -> "Lineage":
        return replace(self, prints=self.prints.select(rows), sides=self.sides[rows], inherited=0)


def first_sides(units: Array, sides: Sequence[Array]) -> Array:
    """For each sample, the first side that any of its unit has taken."""
    first = np.full(len(units), NEW, np.uint8)
    np.minimum.at(first, units, np.concatenate(sides))
    return first[units]

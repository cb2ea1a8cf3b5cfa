"""Every sample that a chain of runs has met, and the side that it took."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.fingerprints import Fingerprints, joined, plain_fingerprints
from cnnctl.data.sources.collection import ROLES, Role

LEARNT, VALIDATED, TESTED, NEW = range(4)
"""The sides, in the order of `ROLES`. Of several, a sample keeps the first."""


@dataclass(frozen=True, eq=False)
class Lineage:
    prints: Fingerprints = field(default_factory=lambda: plain_fingerprints(np.zeros(0, np.uint64)))
    sides: Array = field(default_factory=lambda: np.zeros(0, np.uint8))
    inherited: int = 0
    """How many of the first samples come from the runs before the last."""
    gap: str | None = None
    """Why the weights may have learnt from other samples too."""

    @cached_property
    def name(self) -> str:
        """What a model knows its lineage by."""
        return hashlib.sha256(self.prints.cells.tobytes() + self.sides.tobytes()).hexdigest()[:32]

    @property
    def warning(self) -> str:
        return f"leaks cannot be counted, so the scores may flatter the model: {self.gap}"

    def before_last_run(self) -> "Lineage":
        rows = slice(self.inherited)
        return Lineage(self.prints.select(rows), self.sides[rows], gap=self.gap)

    def followed_by(self, parts: Mapping[Role, Fingerprints]) -> "Lineage":
        """With another run's parts. Earlier runs keep one entry for each sample."""
        by_side = np.argsort(self.sides, kind="stable")
        kept = by_side[np.unique(self.prints.cells[by_side], return_index=True)[1]]
        sides = [np.full(len(part), ROLES.index(role), np.uint8) for role, part in parts.items()]
        prints = joined([self.prints.select(kept), *parts.values()])
        return Lineage(prints, np.concatenate([self.sides[kept], *sides]), len(kept), self.gap)


def first_sides(units: Array, sides: Sequence[Array]) -> Array:
    """For each sample, the first side that any of its unit has taken."""
    first = np.full(len(units), NEW, np.uint8)
    np.minimum.at(first, units, np.concatenate(sides))
    return first[units]

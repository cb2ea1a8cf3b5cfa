"""Which samples are copies of each other, among a run's sources and all that came before."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import ROLES, Role
from cnnctl.data.leaks.fingerprints import Fingerprints, find_copies, joined, tie_groups
from cnnctl.data.leaks.lineage import LEARNT, NEW, Lineage, first_sides
from cnnctl.data.part import Part

FEWEST_DISTINCT, MANY_REPEATS = 20, 10


def repeats_are_the_data(cells: Array) -> bool:
    """As in answers to three yes-or-no questions, where every new sample repeats an old one."""
    distinct = int(np.count_nonzero(np.diff(np.sort(cells)))) + 1
    return distinct < FEWEST_DISTINCT and distinct * MANY_REPEATS <= len(cells)


class Census:
    """Samples are numbered through the sources in order, and then through the lineage."""

    def __init__(
        self, sources: Sequence[Fingerprints], lineage: Lineage, near: bool = True
    ) -> None:
        self.sources, self.near, self._lineage = sources, near, lineage
        self._count = sum(map(len, sources))

    @cached_property
    def prints(self) -> Fingerprints:
        return joined([*self.sources, self._lineage.prints])

    @cached_property
    def copies(self) -> Array:
        """Equal for a sample and its copies."""
        prints = self.prints
        if repeats_are_the_data(
            prints.cells[self._count :] if self._lineage.sides.size else self.sources[0].cells
        ):
            return np.arange(len(prints))
        return find_copies(prints, self.near)

    @cached_property
    def units(self) -> Array:
        """Equal for samples that no split may part."""
        return tie_groups(self.copies, self.prints.groups)

    @cached_property
    def earlier_sides(self) -> Array:
        """The side that each sample of the sources has taken before, itself or by its unit."""
        sides = [np.full(self._count, NEW, np.uint8), self._lineage.sides]
        return first_sides(self.units, sides)[: self._count]

    def marked(self, part: Part, start: int, trained: Array, reporter: Reporter) -> Part:
        """The part, whose rows count from `start`, with its units and its leaked samples."""
        sides, learnt = np.full(self._count, NEW, np.uint8), None
        sides[trained] = LEARNT
        if gap := self._lineage.gap:
            reporter.notice(f"leaks cannot be counted, so the scores may flatter the model: {gap}")
        else:
            learnt = first_sides(self.copies, [sides, self._lineage.sides])[start:] == LEARNT
        return replace(part, all_learnt=learnt, all_units=self.units[start:])

    def lineage(self, parts: Mapping[Role, Array]) -> Lineage:
        """That of a model whose parts hold these samples."""
        sides, earlier = np.full(self._count, NEW, np.uint8), self._lineage
        for role, samples in parts.items():
            sides[samples] = ROLES.index(role)
        sides = np.concatenate([sides, earlier.sides])
        return Lineage(self.prints, sides, len(earlier.sides), earlier.gap)

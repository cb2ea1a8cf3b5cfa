"""Which samples are copies or of one group, among a run's sources and all that came before."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.leaks.close_ups import Likeness, likeness, read_close_up
from cnnctl.data.leaks.fingerprints import (
    NO_GROUP,
    Fingerprints,
    groups_by_pattern,
    joined,
    tie_groups,
)
from cnnctl.data.leaks.group_search import FoundGroups, search_groups
from cnnctl.data.leaks.lineage import LEARNT, NEW, Lineage, first_sides
from cnnctl.data.leaks.near_copies import Match, find_matches, pairs_of
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import link_groups
from cnnctl.data.store import Store

MIN_DISTINCT, MANY_REPEATS = 20, 10


def repeats_are_the_data(cells: Array) -> bool:
    """As in answers to three yes-or-no questions, where every new sample repeats an old one."""
    distinct = int(np.count_nonzero(np.diff(np.sort(cells)))) + 1
    return distinct < MIN_DISTINCT and distinct * MANY_REPEATS <= len(cells)


class Census:
    """Samples are numbered through the sources in order, and then through the lineage.

    Pictures whose sketches match stay on one side of a split, which costs nothing if they are
    merely similar. They are called copies only after a closer look, which is taken when needed.
    """

    def __init__(
        self,
        sources: Sequence[Fingerprints],
        lineage: Lineage,
        near: bool = True,
        thorough: bool = True,
    ) -> None:
        self.sources, self.near, self._lineage = sources, near, lineage
        self.stores: Sequence[Store] = ()
        """The sources' samples, if at hand, for a closer look at pictures that have no file."""
        self._count = sum(map(len, sources))
        self._thorough = thorough
        self._likenesses: dict[tuple[int, int], Likeness] = {}

    @cached_property
    def prints(self) -> Fingerprints:
        return joined([*self.sources, self._lineage.prints])

    @cached_property
    def found(self) -> FoundGroups:
        """The groups in the names of picture files, unless the user has given groups."""
        if self._lineage.guards_groups and (self.prints.groups == NO_GROUP).all():
            return search_groups(self.prints)
        return FoundGroups(np.zeros_like(self.prints.groups), np.zeros(0, int))

    @cached_property
    def groups(self) -> Array:
        """A hash of each sample's group, given or found."""
        if pattern := self._lineage.group_pattern:
            return groups_by_pattern(self.prints, pattern)
        return self.prints.groups | self.found.groups

    @cached_property
    def group_ids(self) -> Array:
        """Equal for samples that no split may part."""
        return tie_groups(self._linked(self._matches), self.groups)

    @cached_property
    def earlier_sides(self) -> Array:
        """The side that each sample of the sources has taken before, itself or by its unit."""
        sides = [np.full(self._count, NEW, np.uint8), self._lineage.sides]
        return first_sides(self.group_ids, sides)[: self._count]

    def copies(self, differing: Array | None = None) -> Array:
        """Equal for a sample and its copies.

        Given a value for each sample, only the near copies `differing` in it are looked at.
        """
        matches = self._matches
        if differing is not None:
            matches = [m for m in matches if np.any(differing[m.first] != differing[m.second])]
        return self._linked([m for m in matches if self._likeness(m) == Likeness.SAME_PICTURE])

    def originals(self, samples: Array) -> Array:
        """For every sample, one of these that shows the same subject, or -1."""
        identical, neighbours = self._identical, defaultdict(list)
        for match in self._matches:
            neighbours[match.first].append((match.second, match))
            neighbours[match.second].append((match.first, match))
        originals = np.full(len(identical), -1)
        originals[identical[samples[::-1]]] = samples[::-1]
        reached = [sample for sample in neighbours if originals[sample] >= 0]
        while reached:
            sample = reached.pop()
            for other, match in neighbours[sample]:
                if originals[other] < 0 and self._likeness(match) >= Likeness.SAME_SUBJECT:
                    originals[other] = originals[sample]
                    reached.append(other)
        return np.asarray(originals[identical])

    def related(self, samples: Array) -> Array:
        """Flags these samples, the others of their groups, and the copies of them all."""
        ties = self._identical
        if self._lineage.guards_groups:
            ties = tie_groups(ties, self.groups)
        return self.originals(np.flatnonzero(np.isin(ties, ties[samples]))) >= 0

    def in_lineage(self, side: int) -> Array:
        return self._count + np.flatnonzero(self._lineage.sides == side)

    def marked(self, part: Split, start: int, trained: Array, reporter: Reporter) -> Split:
        """The part, whose rows count from `start`, with its units and its leaked samples."""
        learnt = None
        if gap := self._lineage.gap:
            reporter.notice(f"leaks cannot be counted, so the scores may flatter the model: {gap}")
        else:
            learnt = self.related(np.concatenate([trained, self.in_lineage(LEARNT)]))[start:]
        return replace(part, all_learnt=learnt, all_group_ids=self.group_ids[start:])

    def lineage(self, parts: Mapping[SplitName, Array]) -> Lineage:
        """That of a model whose parts hold these samples."""
        sides, earlier = np.full(self._count, NEW, np.uint8), self._lineage
        for role, samples in parts.items():
            sides[samples] = SPLIT_NAMES.index(role)
        sides = np.concatenate([sides, earlier.sides])
        return replace(earlier, prints=self.prints, sides=sides, inherited=len(earlier.sides))

    @cached_property
    def _repeats_are_the_data(self) -> bool:
        earlier = self._lineage.prints
        return repeats_are_the_data((earlier if len(earlier) else self.sources[0]).cells)

    @cached_property
    def _identical(self) -> Array:
        """For each sample, the first that is identical to it."""
        keys = [] if self._repeats_are_the_data else [self.prints.cells, self.prints.values]
        return link_groups(len(self.prints), keys)

    @cached_property
    def _matches(self) -> list[Match]:
        """Among the first of each set of identical samples."""
        sketches = self.prints.sketches
        if self._repeats_are_the_data or not (self.near and sketches.size):
            return []
        distinct = np.unique(self._identical).tolist()
        sketches = sketches if len(distinct) == len(sketches) else sketches[distinct]
        matches = find_matches(sketches, self._thorough)
        return [m._replace(first=distinct[m.first], second=distinct[m.second]) for m in matches]

    def _linked(self, matches: list[Match]) -> Array:
        if not matches:
            return self._identical
        return link_groups(len(self.prints), [self._identical], pairs_of(matches))

    def _likeness(self, match: Match) -> Likeness:
        if (pair := match[:2]) not in self._likenesses:
            first, second = map(self._close_up, pair)
            self._likenesses[pair] = likeness(first, second, match)
        return self._likenesses[pair]

    def _close_up(self, sample: int) -> Array | None:
        if self.prints.names[sample]:
            return read_close_up(self.prints.path(sample), self.prints.sketches[sample])
        for store in self.stores:
            if sample < store.count:
                return np.asarray(store.take(np.array([sample]))[0])
            sample -= store.count
        return None

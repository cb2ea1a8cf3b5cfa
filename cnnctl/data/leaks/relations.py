"""Finding which samples are copies or share a group, so that they do not leak between splits.

Samples are known by their `Fingerprints`, which are hashes and thumbnails. A source is one data set
of the run, and the training history holds the samples that the model's earlier runs used. Format 2
is an older file format of runs.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.leaks.close_ups import Likeness, compare_close_ups, read_close_up
from cnnctl.data.leaks.fingerprints import (
    NO_GROUP,
    Fingerprints,
    as_texts,
    groups_by_pattern,
    join_fingerprints,
    merge_groups,
)
from cnnctl.data.leaks.group_search import FoundGroups, search_frames, search_groups
from cnnctl.data.leaks.history import NEW, TRAINED, TrainingHistory
from cnnctl.data.leaks.near_copies import Match, find_matches, pairs_of
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import link_groups
from cnnctl.data.store import Store

FEW_DISTINCT, MANY_REPEATS = 20, 10


def repeats_are_the_data(cells: Array) -> bool:
    """Return whether there are so few distinct samples that every new one repeats an old one.

    Repeats are then no leak. The answers to three yes-or-no questions are an example.
    """
    distinct = int(np.count_nonzero(np.diff(np.sort(cells)))) + 1
    return distinct < FEW_DISTINCT and distinct * MANY_REPEATS <= len(cells)


class SampleRelations:
    """Finds the duplicate clusters and the groups that a split keeps together, and counts leaks.

    Samples are numbered through the sources in order, and then through the training history.
    Pictures whose thumbnails match stay on one side of a split, which costs nothing if they are
    merely similar. They are called copies only after a closer look, which is taken when needed.

    Without `near`, only identical samples are copies. Without `thorough`, the rules are those by
    which format 2 split its data: it found no groups, and no rotated copies.
    """

    def __init__(
        self,
        sources: Sequence[Fingerprints],
        history: TrainingHistory,
        near: bool = True,
        thorough: bool = True,
    ) -> None:
        self.sources, self.near, self._history = sources, near, history
        self.stores: Sequence[Store] = ()
        """These hold the sources' samples, for a closer look at pictures that have no file."""
        self._count = sum(map(len, sources))
        self._thorough = thorough
        self._likenesses: dict[tuple[int, int], Likeness] = {}

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """The fingerprints of all samples."""
        return join_fingerprints([*self.sources, self._history.fingerprints])

    @cached_property
    def found_groups(self) -> FoundGroups:
        """The groups in the pictures' file names or order, unless the user has given any."""
        given = self.fingerprints.groups
        if not (self._thorough and self._history.guards_groups) or (given != NO_GROUP).any():
            none = np.full_like(given, NO_GROUP)
            return FoundGroups(groups=none, too_large=np.zeros(0, int), leaking=none)
        found = search_groups(self.fingerprints)
        if not self._repeats_are_the_data:
            found.groups[: self._count] |= np.concatenate(list(map(search_frames, self.sources)))
        return found

    @cached_property
    def groups(self) -> Array:
        """A hash of each sample's group, given or found."""
        if pattern := self._history.group_pattern:
            return groups_by_pattern(self.fingerprints, pattern)
        return self.fingerprints.groups | self.found_groups.groups

    @cached_property
    def group_ids(self) -> Array:
        """An id for each sample, which is equal for those that no split may separate."""
        return merge_groups(self._linked(self._matches), self.groups)

    @cached_property
    def earlier_splits(self) -> Array:
        """Each sample's split in earlier runs, counting its group. Train wins, then validation."""
        lowest = np.full(len(self.group_ids), NEW, np.uint8)
        np.minimum.at(lowest, self.group_ids[self._count :], self._history.splits)
        return np.asarray(lowest[self.group_ids[: self._count]])

    def copies(self, differing: Array | None = None) -> Array:
        """Return an id for each sample, which its confirmed copies share.

        If `differing` gives each sample a value, only near copies with unequal values are checked.
        """
        matches = self._matches
        if differing is not None:
            matches = [m for m in matches if np.any(differing[m.first] != differing[m.second])]
        return self._linked([m for m in matches if self._likeness(m) == Likeness.SAME_PICTURE])

    def originals(self, samples: Array) -> Array:
        """Return, for every sample, one of `samples` that shows the same subject, or -1."""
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
        """Flag these samples, the others of their groups, and the copies of them all."""
        ids = self._identical
        if self._history.guards_groups:
            ids = merge_groups(merge_groups(ids, self.groups), self.found_groups.leaking)
        return self.originals(np.flatnonzero(np.isin(ids, ids[samples]))) >= 0

    def in_history(self, split: int) -> Array:
        """Return the samples of the training history that were in this split."""
        return self._count + np.flatnonzero(self._history.splits == split)

    def marked(self, split: Split, start: int, trained: Array, reporter: Reporter) -> Split:
        """Return the split, whose source begins at `start`, with its group ids and leak flags."""
        leaked = None
        if gap := self._history.gap:
            reporter.notice(f"leaks cannot be counted, so the scores may flatter the model: {gap}")
        else:
            leaked = self.related(np.concatenate([trained, self.in_history(TRAINED)]))[start:]
        return replace(split, all_leaked=leaked, all_group_ids=self.group_ids[start:])

    def report_groups(self, reporter: Reporter) -> None:
        """Tell the user of the groups that were found, and of any that are too large to be one."""
        groups, too_large, _ = self.found_groups
        groups = groups[: self._count]
        found, sizes = np.unique(groups[groups != NO_GROUP], return_counts=True)
        if len(found):
            largest = np.flatnonzero(groups == found[sizes.argmax()])
            clue = "names" if self.fingerprints.names[largest[0]] else "order"
            reporter.notice(
                f"by their {clue} and their looks, {counted(sizes.sum(), 'picture')} form "
                f"{counted(len(found), 'group')} (such as that of {self._two_of(largest)}), so no "
                'split or fold divides one; to allow that, add "groups" to data.allow_leaks'
            )
        if len(too_large):
            reporter.notice(
                f"pictures with related names, such as {self._two_of(too_large)}, look alike, but "
                "form too few sets to hold one out, so a split may divide them; to keep each "
                'whole, name them by a "group_pattern", and to allow this, add "groups" to '
                "data.allow_leaks"
            )

    def history(self, numbers: Mapping[SplitName, Array]) -> TrainingHistory:
        """Return the training history of a model whose splits hold these samples."""
        earlier = self._history
        splits = np.full(self._count, NEW, np.uint8)
        for split, samples in numbers.items():
            splits[samples] = SPLIT_NAMES.index(split)
        splits = np.concatenate([splits, earlier.splits])
        return replace(
            earlier, fingerprints=self.fingerprints, splits=splits, inherited=len(earlier.splits)
        )

    @cached_property
    def _repeats_are_the_data(self) -> bool:
        earlier = self._history.fingerprints
        return repeats_are_the_data((earlier if len(earlier) else self.sources[0]).cells)

    @cached_property
    def _identical(self) -> Array:
        """The index of the first sample that is identical to each."""
        keys = [self.fingerprints.cells, self.fingerprints.values]
        return link_groups(len(self.fingerprints), [] if self._repeats_are_the_data else keys)

    @cached_property
    def _matches(self) -> list[Match]:
        """The near copies among the distinct samples."""
        thumbnails = self.fingerprints.sketches
        if self._repeats_are_the_data or not (self.near and thumbnails.size):
            return []
        distinct = np.unique(self._identical).tolist()
        if len(distinct) < len(thumbnails):
            thumbnails = thumbnails[distinct]
        matches = find_matches(thumbnails, self._thorough)
        return [m._replace(first=distinct[m.first], second=distinct[m.second]) for m in matches]

    def _two_of(self, samples: Array) -> str:
        """Name two of these samples, as examples for a message."""
        names = sorted(set(as_texts(self.fingerprints.names[samples])))
        return f"{names[0]} and {names[-1]}" if names[0] else f"rows {samples[0]} and {samples[-1]}"

    def _linked(self, matches: list[Match]) -> Array:
        """Return an id for each sample, shared by those that are identical or joined by a match."""
        if not matches:
            return self._identical
        return link_groups(len(self.fingerprints), [self._identical], pairs_of(matches))

    def _likeness(self, match: Match) -> Likeness:
        """Return how well a match holds at a closer look. The result is cached."""
        if (pair := match[:2]) not in self._likenesses:
            first, second = map(self._close_up, pair)
            self._likenesses[pair] = compare_close_ups(first, second, match)
        return self._likenesses[pair]

    def _close_up(self, sample: int) -> Array | None:
        """Return a sample's picture from its file or its store, or None if it is gone."""
        if self.fingerprints.names[sample]:
            return read_close_up(self.fingerprints.path(sample), self.fingerprints.sketches[sample])
        for store in self.stores:
            if sample < store.count:
                return np.asarray(store.take(np.array([sample]))[0])
            sample -= store.count
        return None

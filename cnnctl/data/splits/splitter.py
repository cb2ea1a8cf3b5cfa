"""Assigning rows to splits and to folds.

Groups of rows are put in one stratified order, so that any contiguous range has about the same
class shares. A test split, a validation split and a fold are then all ranges of that order.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.randomness import permutation, random_bits, scramble, stream_key
from cnnctl.core.text import counted


def link_groups(count: int, keys: list[Array], pairs: Array | None = None) -> Array:
    """Return connected components: each row gets the lowest row that it is linked to.

    Rows are linked if they have the same value in any of the `keys`, or form one of the `pairs`.
    """
    group_ids = np.arange(count)
    repeating = (key for key in keys if (np.unique_counts(key).counts > 1).any())
    codings = [np.unique(key, return_inverse=True)[1] for key in repeating]
    while True:
        before = group_ids.copy()
        for codes in codings:
            lowest = np.full(count, count)
            np.minimum.at(lowest, codes, group_ids)
            group_ids = lowest[codes]
        if pairs is not None:
            ends = group_ids[pairs]
            np.minimum.at(group_ids, ends.max(axis=1), ends.min(axis=1))
        group_ids = group_ids[group_ids]
        if np.array_equal(group_ids, before):
            return group_ids


class Fold(NamedTuple):
    """The rows that one model of a cross-validation learns from, and those that score it."""

    train: Array
    held_out: Array


@dataclass(frozen=True)
class Splitter:
    """Divides rows of one source into splits or folds, and keeps each group whole."""

    group_ids: Array
    classes: Array | None = None
    """Each row's class, to stratify by."""
    seed: int | None = 0
    """The seed of the shuffle. None keeps the rows in order, as a time series needs."""
    times: Array | None = None
    """Each row's time. Without times, the order is that of the rows."""
    hashes: Array | None = None
    """A uint64 hash of each row's content. Shuffling by it, and not by position, keeps a sample
    in its split when others are added, removed or reordered."""

    def cut(
        self, rows: Array, share: float, key: str, pinned: Array | None = None
    ) -> tuple[Array, Array]:
        """Return about `share` of the rows, with a sample of every class, and the rest.

        `pinned` is -1 for a row that must be among the first and +1 for one that must be among
        the rest, unless that leaves either empty. `key` is the config key that asks for the cut.
        """
        ordered, ends = self._arrange(rows, key, 2, lead_with_each_class=True, pinned=pinned)
        ends = ends[:-1]
        if pinned is not None:
            is_allowed = (pinned[ordered[ends - 1]] <= 0) & (pinned[ordered[ends]] >= 0)
            ends = ends[is_allowed] if is_allowed.any() else ends
        end = ends[np.abs(ends - share * len(rows)).argmin()]
        return np.sort(ordered[:end]), np.sort(ordered[end:])

    def with_every_class(
        self, first: Array, rest: Array, pinned: Array, kept: int
    ) -> tuple[Array, Array]:
        """Move a group to `rest` for each class that only the size of its groups has kept out.

        With two patients in each class, a fifth of the rows would otherwise test just one class.
        At least `kept` groups of the class stay among the `first` rows.
        """
        if self.classes is None or self.hashes is None or self.seed is None:
            return first, rest
        share = len(rest) / (len(first) + len(rest))
        for label in np.setdiff1d(self.classes[first], self.classes[rest]):
            own = first[self.classes[first] == label]
            movable = own[pinned[own] >= 0]
            if share * len(own) >= 2 and self._group_count(own) > kept and len(movable):
                chosen = movable[self.hashes[movable].argmax()]
                moves = self.group_ids[first] == self.group_ids[chosen]
                first, rest = first[~moves], np.union1d(rest, first[moves])
        return first, rest

    def k_fold(self, rows: Array, count: int) -> list[Fold]:
        """Return `count` folds of about equal size, which hold out each row once."""
        ordered, ends = self._arrange(rows, "folds", count, lead_with_each_class=False)
        folds = []
        end = used = 0
        for left in range(count, 0, -1):
            # Each fold leaves at least one group for each of those that follow.
            candidates = ends[used : len(ends) - left + 1]
            used += 1 + int(np.abs(candidates - end - (len(rows) - end) / left).argmin())
            start, end = end, ends[used - 1]
            others = np.delete(ordered, slice(start, end))
            folds.append(Fold(np.sort(others), np.sort(ordered[start:end])))
        return folds

    def cross_validation(self, rows: Array, count: int) -> list[Fold]:
        """Return up to `count` folds for comparing models, none of which learns from the future.

        If the rows are ordered, the folds hold out equal stretches of the later half, the latest
        first, and each learns from all rows before its own.
        """
        if self.seed is not None:
            return self.k_fold(rows, min(count, self._group_count(rows)))
        folds: list[Fold] = []
        size = len(rows) / (2 * count)
        while len(folds) < count and self._group_count(rows) > 2:
            rows, later = self.cut(rows, 1 - size / len(rows), "split")
            folds.append(Fold(rows, later))
        return folds

    def _group_count(self, rows: Array) -> int:
        return len(np.unique(self.group_ids[rows]))

    def _arrange(
        self,
        rows: Array,
        key: str,
        min_groups: int,
        lead_with_each_class: bool,
        pinned: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return the rows in the order of assignment, and the position where each group ends."""
        _, first, group_of_row, sizes = np.unique(
            self.group_ids[rows], return_index=True, return_inverse=True, return_counts=True
        )
        if len(sizes) < min_groups:
            raise InputError(
                f"cannot make {min_groups} parts of {counted(len(rows), 'sample')} in "
                f"{counted(len(sizes), 'separate group')}; give more data or do not split",
                place=f"data.{key}",
            )
        order = np.arange(len(sizes))
        if self.seed is not None and self.hashes is not None:
            # The row with the least hash stands for its group, wherever it lies in the source.
            if len(sizes) < len(rows):
                by_hash = _stable_order(self.hashes[rows])
                first = by_hash[_stable_order(group_of_row[by_hash])[np.cumsum(sizes) - sizes]]
            order = _shuffled(self.hashes[rows[first]], stream_key(self.seed, f"split/{key}"))
        elif self.seed is not None:
            order = permutation(stream_key(self.seed, f"split/{key}"), 0, len(sizes))
        elif self.times is not None:
            earliest = np.full(len(sizes), np.inf)
            np.minimum.at(earliest, group_of_row, self.times[rows])
            order = np.argsort(earliest, kind="stable")
        if self.classes is not None:
            classes = self.classes[rows[first]][order]
            order = order[_interleave(classes, sizes[order], lead_with_each_class)]
        if pinned is not None:
            order = order[np.argsort(pinned[rows[first]][order], kind="stable")]
        rank = _stable_order(order)
        return rows[_stable_order(rank[group_of_row])], np.cumsum(sizes[order])


def fold_numbers(group_ids: Array, count: int) -> Array:
    """Return each sample's fold, of at most `count`. The samples of a group share their fold."""
    numbers = np.empty(len(group_ids), np.intp)
    folds = Splitter(group_ids).cross_validation(np.arange(len(group_ids)), count)
    for number, fold in enumerate(folds):
        numbers[fold.held_out] = number
    return numbers


def _stable_order(keys: Array) -> Array:
    """Return the stable argsort of integers from 0 up, several times as fast as NumPy's own."""
    if keys.max() >= 1 << 32:
        keys = np.unique(keys, return_inverse=True)[1]
    packed = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
    return np.sort(packed).astype(np.uint32).astype(np.intp)


def _shuffled(hashes: Array, key: int) -> Array:
    """Return a random order in which each position's rank depends on its hash and the key alone.

    Equal hashes are numbered first, so that repeats of a sample do not all lie together.
    """
    by_hash = _stable_order(hashes)
    ordered = hashes[by_hash]
    repeat = np.arange(len(hashes)) - ordered.searchsorted(ordered)
    salts = random_bits(key, 0, repeat)
    ranks = scramble(
        scramble(ordered.astype(np.uint32) ^ salts) ^ (ordered >> 32).astype(np.uint32)
    )
    return np.asarray(by_hash[_stable_order(ranks)])


def _interleave(classes: Array, sizes: Array, lead_with_each_class: bool) -> Array:
    """Return a stratified order of groups, by how far through its own class each one lies."""
    by_class = _stable_order(classes)
    classes, sizes = classes[by_class], sizes[by_class]
    totals = np.bincount(classes, sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[classes]
    depth = (before + sizes / 2) / totals[classes]
    if lead_with_each_class:
        depth[before == 0] = 0
    return by_class[np.lexsort((by_class, depth))]

"""Dealing rows to parts.

Rows that must stay together form a *unit*. Units are put in one order in which every stretch has
each class's share, so a test part, a validation part and a fold are all just stretches of it.
"""

from dataclasses import dataclass

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.randomness import permutation, random_bits, scramble, stream_key
from cnnctl.core.text import counted


def link_groups(count: int, keys: list[Array], pairs: Array | None = None) -> Array:
    """Give each row the lowest row that any key or pair ties it to, directly or through others."""
    group_ids = np.arange(count)
    repeating = (key for key in keys if (np.unique_counts(key).counts > 1).any())
    codings = [np.unique(key, return_inverse=True)[1] for key in repeating]
    while True:
        before = group_ids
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


@dataclass(frozen=True)
class Splitter:
    """Splits rows of one source, never parting a unit."""

    group_ids: Array
    classes: Array | None
    """Each row's class, to stratify by."""
    seed: int | None
    """None keeps the rows' order."""
    times: Array | None = None
    """What orders the rows, if not their place."""
    hashes: Array | None = None
    """A uint64 hash of each row's content. Shuffling by it, and not by position, keeps a sample
    in its split when others are added, removed or reordered."""

    def cut(
        self, rows: Array, share: float, key: str, leans: Array | None = None
    ) -> tuple[Array, Array]:
        """About `share` of the rows, with a sample of every class, and the rest.

        A row that `leans` below 0 is among the first and one above 0 among the rest, unless that
        leaves one of them empty.
        """
        ordered, ends = self._arrange(rows, key, 2, lead_with_each_class=True, leans=leans)
        ends = ends[:-1]
        if leans is not None:
            keep_sides = (leans[ordered[ends - 1]] <= 0) & (leans[ordered[ends]] >= 0)
            ends = ends[keep_sides] if keep_sides.any() else ends
        end = ends[np.abs(ends - share * len(rows)).argmin()]
        return np.sort(ordered[:end]), np.sort(ordered[end:])

    def fold(self, rows: Array, index: int, folds: int) -> tuple[Array, Array]:
        """The rows outside and inside one of `folds` shares."""
        ordered, ends = self._arrange(rows, "folds", folds, lead_with_each_class=False)
        start = end = used = 0
        for left in range(folds, folds - index - 1, -1):
            # Each fold leaves at least one unit for each of those that follow.
            candidates = ends[used : len(ends) - left + 1]
            used += 1 + int(np.abs(candidates - end - (len(rows) - end) / left).argmin())
            start, end = end, ends[used - 1]
        return np.sort(np.delete(ordered, slice(start, end))), np.sort(ordered[start:end])

    def _arrange(
        self,
        rows: Array,
        key: str,
        parts: int,
        lead_with_each_class: bool,
        leans: Array | None = None,
    ) -> tuple[Array, Array]:
        """The rows in dealing order, and the position at which each unit ends."""
        _, first, unit_of_row, sizes = np.unique(
            self.group_ids[rows], return_index=True, return_inverse=True, return_counts=True
        )
        if len(sizes) < parts:
            raise InputError(
                f"cannot make {parts} parts of {counted(len(rows), 'sample')} in "
                f"{counted(len(sizes), 'separate group')}; give more data or do not split",
                place=f"data.{key}",
            )
        order = np.arange(len(sizes))
        if self.seed is not None and self.hashes is not None:
            # The row with the least hash stands for its unit, wherever it lies in the source.
            if len(sizes) < len(rows):
                by_hash = _stable_order(self.hashes[rows])
                first = by_hash[_stable_order(unit_of_row[by_hash])[np.cumsum(sizes) - sizes]]
            order = _shuffled(self.hashes[rows[first]], stream_key(self.seed, f"split/{key}"))
        elif self.seed is not None:
            order = permutation(stream_key(self.seed, f"split/{key}"), 0, len(sizes))
        elif self.times is not None:
            earliest = np.full(len(sizes), np.inf)
            np.minimum.at(earliest, unit_of_row, self.times[rows])
            order = np.argsort(earliest, kind="stable")
        if self.classes is not None:
            classes = self.classes[rows[first]][order]
            order = order[_interleave(classes, sizes[order], lead_with_each_class)]
        if leans is not None:
            order = order[np.argsort(leans[rows[first]][order], kind="stable")]
        rank = _stable_order(order)
        return rows[_stable_order(rank[unit_of_row])], np.cumsum(sizes[order])


def _stable_order(keys: Array) -> Array:
    """Return the stable argsort of integers from 0 up, several times as fast as NumPy's own."""
    if keys.max() >= 1 << 32:
        keys = np.unique(keys, return_inverse=True)[1]
    packed = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
    return np.sort(packed).astype(np.uint32).astype(np.intp)


def _shuffled(hashes: Array, key: int) -> Array:
    """A random order in which each position's rank depends on its hash and the key alone.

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
    """Order units by how far through its own class each one lies."""
    by_class = _stable_order(classes)
    classes, sizes = classes[by_class], sizes[by_class]
    totals = np.bincount(classes, sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[classes]
    depth = (before + sizes / 2) / totals[classes]
    if lead_with_each_class:
        depth[before == 0] = 0
    return by_class[np.lexsort((by_class, depth))]

"""Finding near copies: pictures that were resized, recompressed, retouched, rotated or cropped.

A nearest-neighbour index of *layouts* (the thumbnails' lowest DCT coefficients) proposes pairs, and
each pair is aligned and compared in detail. A *turn* is a rotation or mirror image. A picture's
*spacing* is its distance to other neighbours, and a pair's *isolation* is how many times closer
than that its pictures are to each other.
"""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.alignment import HIGH_ISOLATION, apply_turn, match_thumbnails
from cnnctl.data.leaks.layout_index import Candidates, describe_layouts, propose_pairs
from cnnctl.data.splits.splitter import link_groups

BATCH_SIZE = 64
PATIENCE = 1500
"""The search ends after this many pairs that are not copies."""
PATIENCE_PER_COPY = 20
"""Each copy that is found allows this many more pairs."""
DISTANCE_RESOLUTION = 3e-4
"""Smaller distances between layouts are rounding errors."""
MAX_CLUSTER_SIZE, MAX_CLUSTER_SHARE = 40, 0.05
"""A cluster above both limits is the data's subject, such as a machine part in a fixed pose."""


class Match(NamedTuple):
    """Two pictures whose thumbnails agree, and the turn and offsets that align the second."""

    first: int
    second: int
    turn: int
    offsets: Array


def pairs_of(matches: list[Match]) -> Array:
    """Return the matches' pictures as [match, 2]."""
    return np.array([match[:2] for match in matches], np.intp).reshape(-1, 2)


def find_matches(thumbnails: Array, thorough: bool = True) -> list[Match]:
    """Return enough matches to connect each cluster of near copies.

    Without `thorough`, a copy must have fine detail and not be rotated, as in older runs.
    """
    layouts = describe_layouts(thumbnails)
    usable = np.flatnonzero(layouts[:, 0].any((1, 2, 3, 4)))
    if len(usable) < 2:
        return []
    search = _CopySearch(thumbnails, thorough, min_isolation=0)
    matches = search.run(layouts, usable)
    sizes = np.bincount(search.clusters)[search.clusters]
    is_subject = sizes > max(MAX_CLUSTER_SIZE, MAX_CLUSTER_SHARE * len(thumbnails))
    if not is_subject.any():
        return matches
    search = _CopySearch(thumbnails, thorough, HIGH_ISOLATION)
    strict_matches = search.run(layouts, np.flatnonzero(is_subject))
    return [match for match in matches if not is_subject[match.first]] + strict_matches


class _CopySearch:
    """Grows clusters of near copies by checking the pairs that the index proposes."""

    def __init__(self, thumbnails: Array, thorough: bool, min_isolation: float) -> None:
        self._thumbnails, self._thorough = thumbnails, thorough
        self._min_isolation = min_isolation
        self.clusters = np.arange(len(thumbnails))

    def run(self, layouts: Array, chosen: Array) -> list[Match]:
        """Return the matches among the chosen pictures."""
        matches: list[Match] = []
        candidates, spacings = propose_pairs(layouts, chosen, chosen, 0, self._thorough)
        while new_matches := self._check_in_order(candidates, spacings):
            matches += new_matches
            # Each picture has met only its nearest, so a cluster that grew may still be in pieces.
            grown = chosen[np.isin(self.clusters[chosen], self.clusters[pairs_of(new_matches)])]
            seed = int(np.count_nonzero(self.clusters != np.arange(len(self.clusters))))
            candidates, _ = propose_pairs(
                layouts, grown, self.clusters[grown], seed, self._thorough
            )
        return matches

    def _check_in_order(self, candidates: Candidates, spacings: Array) -> list[Match]:
        """Check the candidates for as long as that finds copies, and merge their clusters."""
        matches: list[Match] = []
        patience = PATIENCE
        for start in range(0, len(candidates.pairs), BATCH_SIZE):
            rows = np.arange(start, min(start + BATCH_SIZE, len(candidates.pairs)))
            rows = rows[np.not_equal(*self.clusters[candidates.pairs[rows].T])]
            found = self._check(Candidates(*(column[rows] for column in candidates)), spacings)
            if found:
                matches += found
                merged = link_groups(len(self.clusters), [], self.clusters[pairs_of(found)])
                self.clusters = merged[self.clusters]
            patience = min(PATIENCE, patience - len(rows) + PATIENCE_PER_COPY * len(found))
            if patience <= 0:
                break
        return matches

    def _check(self, candidates: Candidates, spacings: Array) -> list[Match]:
        """Align and compare each candidate pair's thumbnails, and return the pairs that match."""
        pairs, turns, offsets, distances = candidates
        first, second = self._thumbnails[pairs.T]
        for index in np.flatnonzero(turns):
            second[index] = apply_turn(second[index], turns[index])
        isolation = spacings[pairs].min(1) / (np.maximum(distances, 0) + DISTANCE_RESOLUTION)
        tried = np.flatnonzero((isolation >= self._min_isolation) | (first == second).all((1, 2)))
        copies, aligned = match_thumbnails(
            first[tried], second[tried], offsets[tried], isolation[tried], self._thorough
        )
        return [
            Match(int(pairs[index, 0]), int(pairs[index, 1]), int(turns[index]), offset)
            for index, offset in zip(tried[copies], aligned, strict=True)
        ]

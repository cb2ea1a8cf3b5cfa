"""Which pictures look like copies: resized, recompressed, retouched, turned or slightly cropped."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.matching import OUTSTANDING, match_sketches, turned
from cnnctl.data.leaks.neighbours import Candidates, describe, propose

BATCH = 64
PATIENCE = 1500
"""How many pairs that are no copies the search puts up with."""
REWARD = 20
"""How much of that patience each copy restores."""
RESOLUTION = 3e-4
"""Distances between layouts below this are rounding."""
SCENE_SIZE, SCENE_SHARE = 40, 0.05
"""A cluster above both is the data's subject, such as a machine part in a fixed pose."""


class Match(NamedTuple):
    """Two pictures whose sketches agree, and how the second is laid on the first."""

    first: int
    second: int
    turn: int
    offsets: Array


def pairs_of(matches: list[Match]) -> Array:
    return np.array([match[:2] for match in matches], np.intp).reshape(-1, 2)


def find_matches(sketches: Array, thorough: bool = True) -> list[Match]:
    """Just enough matches to connect each cluster of pictures that look like copies.

    Unless `thorough`, the rule is that of format 2: a copy has fine detail, and is upright or
    mirrored.
    """
    layouts = describe(sketches)
    usable = np.flatnonzero(layouts[:, 0].any((1, 2, 3, 4)))
    if len(usable) < 2:
        return []
    matches, roots = _search(sketches, layouts, usable, 0, thorough)
    in_scene = np.bincount(roots)[roots] > max(SCENE_SIZE, SCENE_SHARE * len(sketches))
    if not in_scene.any():
        return matches
    within, _ = _search(sketches, layouts, np.flatnonzero(in_scene), OUTSTANDING, thorough)
    return [match for match in matches if not in_scene[match.first]] + within


def _search(
    sketches: Array, layouts: Array, chosen: Array, least_prominence: float, thorough: bool
) -> tuple[list[Match], Array]:
    """The matches among the chosen sketches, and the cluster of every sketch."""
    clusters = _Clusters(len(sketches))
    candidates, crowds = propose(layouts, chosen, chosen, 0, thorough)
    while (
        joined := _join(sketches, candidates, crowds, clusters, least_prominence, thorough)
    ).size:
        # Each picture has met only its nearest, so a cluster that grew may still be in pieces.
        roots = clusters.roots(chosen)
        grown = np.isin(roots, clusters.roots(joined))
        candidates, _ = propose(
            layouts, chosen[grown], roots[grown], len(clusters.matches), thorough
        )
    return clusters.matches, clusters.roots(np.arange(len(sketches)))


class _Clusters:
    """Disjoint sets of pictures, and the matches that made them."""

    def __init__(self, count: int) -> None:
        self.parents = np.arange(count)
        self.matches: list[Match] = []

    def roots(self, members: Array) -> Array:
        roots = self.parents[members]
        while (self.parents[roots] != roots).any():
            self.parents[roots] = self.parents[self.parents[roots]]
            roots = self.parents[roots]
        return np.asarray(roots)

    def merge(self, match: Match) -> None:
        low, high = sorted(self.roots(np.array(match[:2])).tolist())
        if low != high:
            self.parents[high] = low
            self.matches.append(match)


def _join(
    sketches: Array,
    candidates: Candidates,
    crowds: Array,
    clusters: _Clusters,
    least_prominence: float,
    thorough: bool,
) -> Array:
    """Check candidates in order for as long as that finds copies. Gives the pairs that it added."""
    known, patience = len(clusters.matches), PATIENCE
    for start in range(0, len(candidates.pairs), BATCH):
        batch = [values[start : start + BATCH] for values in candidates]
        apart = np.not_equal(*clusters.roots(batch[0].T))
        pairs, turns, offsets, distances = (values[apart] for values in batch)
        first, second = sketches[pairs.T]
        for index in np.flatnonzero(turns):
            second[index] = turned(second[index], turns[index])
        prominence = crowds[pairs].min(1) / (np.maximum(distances, 0) + RESOLUTION)
        tried = np.flatnonzero((prominence >= least_prominence) | (first == second).all((1, 2)))
        copies, aligned = match_sketches(
            first[tried], second[tried], offsets[tried], prominence[tried], smooth_too=thorough
        )
        for index, offset in zip(tried[copies], aligned, strict=True):
            one, other = pairs[index].tolist()
            clusters.merge(Match(one, other, int(turns[index]), offset))
        patience = min(PATIENCE, patience - len(pairs) + REWARD * len(copies))
        if patience <= 0:
            break
    return pairs_of(clusters.matches[known:])

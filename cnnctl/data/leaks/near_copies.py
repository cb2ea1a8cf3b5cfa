"""Which pictures are copies of each other: resized, recompressed, retouched or slightly cropped."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.matching import are_copies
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
SCENE_PROMINENCE = 25


def near_pairs(sketches: Array) -> Array:
    """[pairs, 2] indices of near copies: just enough pairs to connect each cluster."""
    layouts = describe(sketches)
    usable = np.flatnonzero(layouts[:, 0].any(1))
    if len(usable) < 2:
        return np.zeros((0, 2), np.intp)
    pairs, roots = _search(sketches, layouts, usable, least_prominence=0)
    in_scene = np.bincount(roots)[roots] > max(SCENE_SIZE, SCENE_SHARE * len(sketches))
    if not in_scene.any():
        return pairs
    within, _ = _search(sketches, layouts, np.flatnonzero(in_scene), SCENE_PROMINENCE)
    return np.concatenate([pairs[~in_scene[pairs[:, 0]]], within])


def _search(
    sketches: Array, layouts: Array, chosen: Array, least_prominence: float
) -> tuple[Array, Array]:
    """The pairs among the chosen sketches, and the cluster of every sketch."""
    clusters = _Clusters(len(sketches))
    candidates, crowds = propose(layouts, chosen, chosen, 0)
    while (joined := _join(sketches, candidates, crowds, clusters, least_prominence)).size:
        # Each picture has met only its nearest, so a cluster that grew may still be in pieces.
        roots = clusters.roots(chosen)
        grown = np.isin(roots, clusters.roots(joined))
        candidates, _ = propose(layouts, chosen[grown], roots[grown], len(clusters.pairs))
    pairs = np.array(clusters.pairs, np.intp).reshape(-1, 2)
    return pairs, clusters.roots(np.arange(len(sketches)))


class _Clusters:
    """Disjoint sets of pictures, and the pairs that made them."""

    def __init__(self, count: int) -> None:
        self.parents = np.arange(count)
        self.pairs: list[tuple[int, int]] = []

    def roots(self, members: Array) -> Array:
        roots = self.parents[members]
        while (self.parents[roots] != roots).any():
            self.parents[roots] = self.parents[self.parents[roots]]
            roots = self.parents[roots]
        return np.asarray(roots)

    def merge(self, pair: Array) -> None:
        low, high = sorted(self.roots(pair).tolist())
        if low != high:
            self.parents[high] = low
            self.pairs.append((pair[0], pair[1]))


def _join(
    sketches: Array,
    candidates: Candidates,
    crowds: Array,
    clusters: _Clusters,
    least_prominence: float,
) -> Array:
    """Check candidates in order for as long as that finds copies. Gives the pairs that it added."""
    known, patience = len(clusters.pairs), PATIENCE
    for start in range(0, len(candidates.pairs), BATCH):
        batch = [values[start : start + BATCH] for values in candidates]
        apart = np.not_equal(*clusters.roots(batch[0].T))
        pairs, mirrored, offsets, distances = (values[apart] for values in batch)
        first, second = sketches[pairs.T]
        second[mirrored] = second[mirrored, :, ::-1]
        prominence = crowds[pairs].min(1) / (np.maximum(distances, 0) + RESOLUTION)
        counts = (prominence >= least_prominence) | (first == second).all((1, 2))
        verdicts = are_copies(first[counts], second[counts], offsets[counts], prominence[counts])
        copies = pairs[counts][verdicts]
        for pair in copies:
            clusters.merge(pair)
        patience = min(PATIENCE, patience - len(pairs) + REWARD * len(copies))
        if patience <= 0:
            break
    return np.array(clusters.pairs[known:], np.intp)

"""Which pictures are copies of each other: resized, recompressed, retouched or slightly cropped."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.matching import are_copies
from cnnctl.data.leaks.neighbours import describe, propose

BATCH = 128
PATIENCE = 12
"""The search ends after this many batches in a row without a copy."""


def near_pairs(sketches: Array) -> Array:
    """[pairs, 2] indices of near copies: just enough pairs to connect each cluster."""
    found: list[tuple[int, int]] = []
    active = np.flatnonzero(sketches.any((1, 2)))
    if len(active) < 2:
        return np.zeros((0, 2), np.intp)
    layouts, parents = describe(sketches), np.arange(len(sketches))
    attempt = 0
    while len(active) > 1:
        pairs, mirrored = propose(layouts[active], _roots(parents, active), attempt)
        joined = _join(sketches, active[pairs], mirrored, parents)
        found += joined
        # Each picture has met only its nearest, so a cluster may still be in pieces.
        roots = _roots(parents, active)
        active = active[np.isin(roots, _roots(parents, np.array(joined, np.intp)))]
        attempt += 1
    return np.array(found, np.intp).reshape(-1, 2)


def _join(sketches: Array, pairs: Array, mirrored: Array, parents: Array) -> list[tuple[int, int]]:
    """Check the pairs in order while that finds copies, and merge their clusters in `parents`."""
    joined = []
    misses = 0
    for start in range(0, len(pairs), BATCH):
        batch, flips = pairs[start : start + BATCH], mirrored[start : start + BATCH]
        apart = np.not_equal(*_roots(parents, batch.T))
        batch, flips = batch[apart], flips[apart]
        first, second = sketches[batch.T]
        second[flips] = second[flips, :, ::-1]
        copies = batch[are_copies(first, second)]
        for pair in copies:
            low, high = sorted(_roots(parents, pair))
            if low != high:
                parents[high] = low
                joined.append((pair[0], pair[1]))
        misses = 0 if len(copies) else misses + len(batch)
        if misses >= PATIENCE * BATCH:
            break
    return joined


def _roots(parents: Array, members: Array) -> Array:
    """The first picture of each member's cluster."""
    roots = parents[members]
    while (parents[roots] != roots).any():
        roots = parents[roots]
    parents[members] = roots
    return np.asarray(roots)

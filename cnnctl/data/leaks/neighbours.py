"""An index that proposes pairs of sketches with a similar layout, mirrored or not."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key, uniform
from cnnctl.data.leaks.matching import LAST, sampling
from cnnctl.data.leaks.sketches import SIDE

WAVES = 8
EVEN = WAVES * WAVES // 2
"""A layout has this many values that mirroring keeps, then as many whose sign it changes."""
SPANS = np.array([(0, 1), (0.05, 0.95), (0, 0.91), (0.09, 1)]) * LAST
VIEWS = ((0, 0), (1, 1), (2, 2), (3, 3), (2, 3), (3, 2), (0, 2), (0, 3), (2, 0), (3, 0))
"""The spans of rows and of columns under which a sketch is filed, the most useful first."""
VIEW_BUDGET = 60_000
LEAF = 64
TREES = 4
CROWD = 6
"""Which neighbour, counted from the nearest, shows how common a layout is."""
FARTHEST = 0.4
UNIT = 2**14
"""The length of a layout."""
AT_ONCE = 128
KEY = stream_key(0, "neighbours")


class Candidates(NamedTuple):
    """Pairs of sketches, the likeliest first. A distance is 1 less the correlation of layouts."""

    pairs: Array
    mirrored: Array
    offsets: Array
    """Those between the views that met, with the second sketch mirrored back."""
    distances: Array


def describe(sketches: Array) -> Array:
    """int16 [sketch, view, value] layouts: the longest waves. Small sets get cropped views too."""
    views = VIEWS[: max(1, VIEW_BUDGET // max(1, len(sketches)))]
    places, waves = (np.arange(SIDE) + 0.5) / SIDE, np.r_[0:WAVES:2, 1:WAVES:2]
    # The window plays down the borders, which cropping changes most.
    cosines = np.cos(np.pi * np.outer(waves, places)) * np.sin(np.pi * places) ** 0.5
    cosines[1:] -= np.outer(cosines[1:].sum(1) / cosines[0].sum(), cosines[0])
    bases = (cosines @ sampling(SPANS[:, 0], SPANS[:, 1], SIDE, 0.6)).astype(np.float32)
    # Long waves are the strongest in nearly all pictures, and would drown the others.
    weights = np.hypot.outer(waves, waves).astype(np.float32).ravel()
    layouts = np.empty((len(sketches), len(views), 2 * EVEN), np.int16)
    for start in range(0, len(sketches), AT_ONCE):
        chunk = sketches[start : start + AT_ONCE].astype(np.float32)
        for view, (rows, columns) in enumerate(views):
            values = (bases[rows] @ chunk @ bases[columns].T.copy()).mT.reshape(len(chunk), -1)
            values *= weights
            values *= UNIT / np.sqrt(np.vecdot(values, values) + 1)[:, None]
            layouts[start : start + AT_ONCE, view] = values
    return layouts


def propose(layouts: Array, chosen: Array, clusters: Array, seed: int) -> tuple[Candidates, Array]:
    """Pair each view of the chosen sketches with its nearest in another of their clusters.

    Also gives, for every sketch, how far away the crowd is.
    """
    count, views = layouts.shape[:2]
    points, clusters = (
        layouts[chosen].reshape(-1, 2 * EVEN),
        clusters.repeat(views).astype(np.int32),
    )
    distances, crowds = np.ones((2, len(points)), np.float32)
    partners = np.zeros(len(points), np.intp)
    for tree in range(TREES):
        leaves = _leaves(points, seed * TREES + tree)
        for start in range(0, len(leaves), 32):
            members = leaves[start : start + 32]
            nearest, distance, crowd = _nearest(points.take(members, axis=0), clusters[members])
            better = distance < distances[members]
            distances[members[better]] = distance[better]
            partners[members[better]] = np.take_along_axis(members, nearest, 1)[better]
            crowds[members] = np.minimum(crowds[members], crowd)
    order = np.flatnonzero(distances < FARTHEST)
    # A close pair promises less where many others are close too.
    order = order[np.argsort(distances[order] / np.sqrt(crowds[order] + 0.01), kind="stable")]
    first, second = order // views, partners[order] // views
    codes = np.minimum(first, second) * count + np.maximum(first, second)
    order = order[np.sort(np.unique(codes, return_index=True)[1])]
    ends = np.column_stack([order, partners[order]])
    mirrored = np.einsum("ij,ij->i", *points[ends.T, EVEN:], dtype=np.int32) < 0
    spans = SPANS[np.array(VIEWS)[ends % views]].astype(np.float32)  # [pair, sketch, axis, end]
    spans[mirrored, 1, 1] = LAST - spans[mirrored, 1, 1, ::-1]
    offsets = spans[:, 0] - spans[:, 1]
    crowd = np.zeros(count, np.float32)
    crowd[chosen] = crowds.reshape(-1, views).min(1).clip(0, FARTHEST)
    return Candidates(chosen[ends // views], mirrored, offsets, distances[order]), crowd


def _leaves(points: Array, tree: int) -> Array:
    """Halve the points along random directions, down to [leaf, member] indices."""
    depth = ((len(points) - 1) // LEAF).bit_length()
    size = -(-len(points) // 2**depth)
    order = np.resize(permutation(KEY, 2 * tree, len(points)), size * 2**depth)
    directions = uniform(KEY, 2 * tree + 1, EVEN * depth).reshape(EVEN, depth) - 0.5
    directions = np.linalg.qr(directions)[0]
    heights = directions.T.astype(np.float32) @ points[:, :EVEN].astype(np.float32).T
    for level in range(depth):
        nodes = order.reshape(2**level, -1)
        halves = np.argpartition(heights[level][nodes], nodes.shape[1] // 2, axis=1)
        order = np.take_along_axis(nodes, halves, 1)
    return order.reshape(-1, size)


def _nearest(points: Array, clusters: Array) -> tuple[Array, Array, Array]:
    """For each member of each leaf: its nearest, how far that is, and how far the crowd is."""
    rows, columns = points.astype(np.float32), points.mT.astype(np.float32, order="C")
    likeness = np.abs(rows[..., EVEN:] @ columns[:, EVEN:])
    likeness += rows[..., :EVEN] @ columns[:, :EVEN]
    likeness[clusters[:, :, None] == clusters[:, None]] = 0
    ranked = np.sort(likeness)[..., -CROWD:]
    return likeness.argmax(2), 1 - ranked[..., -1] / UNIT**2, 1 - ranked[..., 0] / UNIT**2

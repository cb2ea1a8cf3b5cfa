"""An index that proposes pairs of sketches with a similar layout, in any of the eight turns."""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key, uniform
from cnnctl.data.leaks.matching import LAST, TURNS, sampling
from cnnctl.data.leaks.sketches import SIDE

WAVES = 8
HALF = WAVES // 2
LAYOUT = (2, 2, HALF, HALF)
"""A layout's cosine coefficients: [odd down, odd across, wave down, wave across].

Mirroring an axis changes the sign of the coefficients that are odd along it.
"""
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
AT_ONCE, LEAVES_AT_ONCE = 128, 16
KEY = stream_key(0, "neighbours")


class Candidates(NamedTuple):
    """Pairs of sketches, the likeliest first. A distance is 1 less the correlation of layouts."""

    pairs: Array
    turns: Array
    """The index in `TURNS` of what lays the second sketch on the first."""
    offsets: Array
    """Those between the views that met, once the second sketch is turned."""
    distances: Array


def layouts_in_any_turn(sketches: Array) -> Array:
    """float32 [sketch, value]: what no turn of the picture changes in its layout."""
    return _invariants(describe(sketches, max_views=1)[:, 0]).astype(np.float32)


def describe(sketches: Array, max_views: int = len(VIEWS)) -> Array:
    """int16 [sketch, view, *LAYOUT]: the longest waves. Small sets get cropped views too."""
    views = VIEWS[:max_views][: max(1, VIEW_BUDGET // max(1, len(sketches)))]
    places, waves = (np.arange(SIDE) + 0.5) / SIDE, np.r_[0:WAVES:2, 1:WAVES:2]
    # The window plays down the borders, which cropping changes most.
    cosines = np.cos(np.pi * np.outer(waves, places)) * np.sin(np.pi * places) ** 0.5
    cosines[1:] -= np.outer(cosines[1:].sum(1) / cosines[0].sum(), cosines[0])
    bases = (cosines @ sampling(SPANS[:, 0], SPANS[:, 1], SIDE, 0.6)).astype(np.float32)
    # Long waves are the strongest in nearly all pictures, and would drown the others.
    weights = np.hypot.outer(waves, waves).astype(np.float32).ravel()
    layouts = np.empty((len(sketches), len(views), *LAYOUT), np.int16)
    for start in range(0, len(sketches), AT_ONCE):
        chunk = sketches[start : start + AT_ONCE].astype(np.float32)
        for view, (rows, columns) in enumerate(views):
            values = (bases[rows] @ chunk @ bases[columns].T.copy()).reshape(len(chunk), -1)
            values *= weights
            values *= UNIT / np.sqrt(np.vecdot(values, values) + 1)[:, None]
            by_parity = values.reshape(-1, 2, HALF, 2, HALF).swapaxes(2, 3)
            layouts[start : start + AT_ONCE, view] = by_parity
    return layouts


def propose(
    layouts: Array, chosen: Array, clusters: Array, seed: int, all_turns: bool
) -> tuple[Candidates, Array]:
    """Pair each view of the chosen sketches with its nearest in another of their clusters.

    Also gives, for every sketch, how far away the crowd is.
    """
    count, views = layouts.shape[:2]
    points = layouts[chosen].reshape(-1, *LAYOUT)
    clusters = clusters.repeat(views).astype(np.int32)
    # What mirroring keeps says more than what every turn keeps, so it gets trees of its own.
    kept = [points[:, :, 0].transpose(0, 3, 1, 2).reshape(len(points), -1)]
    if all_turns:
        kept.append(_invariants(points))
    distances, crowds = np.ones((2, len(points)), np.float32)
    partners = np.zeros(len(points), np.intp)
    for values, tree in product(kept, range(TREES)):
        leaves = _leaves(values, seed * TREES + tree)
        for start in range(0, len(leaves), LEAVES_AT_ONCE):
            members = leaves[start : start + LEAVES_AT_ONCE]
            likeness = _likeness(points.take(members, axis=0), all_turns=values is not kept[0])
            nearest, distance, crowd = _nearest(likeness, clusters[members])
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
    turns = _likeness_by_turn(*points[ends.T])[:, : None if all_turns else 2].argmax(1)
    transposed, upside_down, mirrored = TURNS[turns].T
    spans = SPANS[np.array(VIEWS)[ends % views]].astype(np.float32)  # [pair, sketch, axis, end]
    spans[transposed, 1] = spans[transposed, 1, ::-1]
    spans[upside_down, 1, 0] = LAST - spans[upside_down, 1, 0, ::-1]
    spans[mirrored, 1, 1] = LAST - spans[mirrored, 1, 1, ::-1]
    offsets = spans[:, 0] - spans[:, 1]
    crowd = np.zeros(count, np.float32)
    crowd[chosen] = crowds.reshape(-1, views).min(1).clip(0, FARTHEST)
    return Candidates(chosen[ends // views], turns, offsets, distances[order]), crowd


def _transposed(points: Array) -> Array:
    return points.swapaxes(-1, -2).swapaxes(-3, -4)


def _invariants(points: Array) -> Array:
    """[point, value]: what no turn changes, and a small change of the picture changes little."""
    unsigned = np.abs(points)
    unsigned[:, 0, 0] = points[:, 0, 0]
    one, other = (each.reshape(len(points), -1) // 2 for each in (unsigned, _transposed(unsigned)))
    # Transposing swaps the values in pairs, so each pair gives its sum and its difference.
    places = np.arange(WAVES**2).reshape(LAYOUT)
    is_sum = (places <= _transposed(places)).ravel()
    return np.asarray(np.where(is_sum, one + other, np.abs(one - other)))


def _likeness_by_turn(first: Array, second: Array) -> Array:
    """[pair, turn]: the product of two layouts, with the second in each of `TURNS`."""
    both_ways = np.stack([second, _transposed(second)], axis=1)
    by_parity = np.einsum("prcij,ptrcij->ptrc", first, both_ways, dtype=np.float32)
    signs = np.array([[1, 1], [1, -1]], np.float32)  # [flipped, odd]
    return np.asarray((signs @ by_parity @ signs).reshape(-1, len(TURNS)))


def _leaves(points: Array, tree: int) -> Array:
    """Halve the points along random directions, down to [leaf, member] indices."""
    width, depth = points.shape[1], ((len(points) - 1) // LEAF).bit_length()
    size = -(-len(points) // 2**depth)
    order = np.resize(permutation(KEY, 2 * tree, len(points)), size * 2**depth)
    directions = uniform(KEY, 2 * tree + 1, width * depth).reshape(width, depth) - 0.5
    directions = np.linalg.qr(directions)[0]
    heights = directions.T.astype(np.float32) @ points.astype(np.float32).T
    for level in range(depth):
        nodes = order.reshape(2**level, -1)
        halves = np.argpartition(heights[level][nodes], nodes.shape[1] // 2, axis=1)
        order = np.take_along_axis(nodes, halves, 1)
    return order.reshape(-1, size)


def _nearest(likeness: Array, clusters: Array) -> tuple[Array, Array, Array]:
    """For each member of each leaf: its nearest, how far that is, and how far the crowd is."""
    likeness[clusters[:, :, None] == clusters[:, None]] = 0
    ranked = np.sort(likeness)[..., -CROWD:]
    return likeness.argmax(2), 1 - ranked[..., -1] / UNIT**2, 1 - ranked[..., 0] / UNIT**2


def _likeness(points: Array, all_turns: bool) -> Array:
    """[leaf, member, member]: the largest product of two layouts, mirrored or in any turn."""
    shape = (*points.shape[:2], 4, HALF**2)
    rows = points.reshape(shape).transpose(2, 0, 1, 3).astype(np.float32, order="C")
    likenesses = []
    for other in [points, _transposed(points)] if all_turns else [points]:
        columns = other.reshape(shape).transpose(2, 0, 3, 1).astype(np.float32, order="C")
        even, odd_across, odd_down, odd_both = rows @ columns
        likenesses.append(even + odd_down + np.abs(odd_across + odd_both))
        if all_turns:  # upside down
            likenesses.append(even - odd_down + np.abs(odd_across - odd_both))
    return np.asarray(reduce(np.maximum, likenesses))

"""An index that proposes pairs of thumbnails with a similar layout, however they are turned.

A *turn* is one of the eight rotations and mirror images of a square. A *layout* holds a thumbnail's
lowest cosine (DCT) coefficients, as a perceptual hash does. Neighbours are sought within the leaves
of random projection trees (Dasgupta and Freund, 2008). So that cropped copies are found, a
thumbnail is entered under several crops, called *views*.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key, uniform
from cnnctl.data.leaks.alignment import LAST_PIXEL, TURNS, sampling_matrices
from cnnctl.data.leaks.thumbnails import SIDE

WAVES = 8
"""The number of cosine frequencies that are kept along each axis."""
HALF = WAVES // 2
LAYOUT_SIZE = WAVES**2
LAYOUT_SHAPE = (2, 2, HALF, HALF)
"""The coefficients are arranged as [odd down, odd across, wave down, wave across].

Mirroring an axis changes the sign of the coefficients that are odd along it.
"""
SPANS = np.array([(0, 1), (0.05, 0.95), (0, 0.91), (0.09, 1)]) * LAST_PIXEL
"""The start and end of each crop along one axis, in a thumbnail's pixels."""
VIEWS = ((0, 0), (1, 1), (2, 2), (3, 3), (2, 3), (3, 2), (0, 2), (0, 3), (2, 0), (3, 0))
"""Each view names its span of rows and its span of columns. The most useful come first."""
MAX_POINTS = 60_000
"""Large sets get fewer views, so that the index holds about this many points."""
LEAF_SIZE = 64
TREES = 4
SPACING_RANK = 6
"""The distance to the neighbour of this rank, a layout's *spacing*, shows how rare it is."""
MAX_DISTANCE = 0.4
LAYOUT_NORM = 2**14
"""Layouts are scaled to this length, so that they fit in int16."""
BATCH_SIZE, LEAVES_PER_BATCH = 128, 16
RANDOM_KEY = stream_key(0, "neighbours")


class Candidates(NamedTuple):
    """Pairs of thumbnails, the likeliest first. A distance is 1 minus a correlation."""

    pairs: Array
    turns: Array
    """Each indexes the entry of `TURNS` that lays the second thumbnail on the first."""
    offsets: Array
    """These align the two views that met, once the second thumbnail is turned."""
    distances: Array


def turn_invariant_layouts(thumbnails: Array) -> Array:
    """Return float32 [thumbnail, LAYOUT_SIZE] features that no turn of the picture changes."""
    return _invariants(describe_layouts(thumbnails, max_views=1)[:, 0]).astype(np.float32)


def describe_layouts(thumbnails: Array, max_views: int = len(VIEWS)) -> Array:
    """Return the layouts as int16 [thumbnail, view, *LAYOUT_SHAPE]."""
    views = VIEWS[:max_views][: max(1, MAX_POINTS // max(1, len(thumbnails)))]
    places, waves = (np.arange(SIDE) + 0.5) / SIDE, np.r_[0:WAVES:2, 1:WAVES:2]
    # The window plays down the borders, which cropping changes most.
    cosines = np.cos(np.pi * np.outer(waves, places)) * np.sin(np.pi * places) ** 0.5
    cosines[1:] -= np.outer(cosines[1:].sum(1) / cosines[0].sum(), cosines[0])
    bases = (cosines @ sampling_matrices(SPANS[:, 0], SPANS[:, 1], SIDE, 0.6)).astype(np.float32)
    # Long waves are the strongest in nearly all pictures, and would drown the others.
    weights = np.hypot.outer(waves, waves).astype(np.float32).ravel()
    layouts = np.empty((len(thumbnails), len(views), *LAYOUT_SHAPE), np.int16)
    for start in range(0, len(thumbnails), BATCH_SIZE):
        chunk = thumbnails[start : start + BATCH_SIZE].astype(np.float32)
        for view, (rows, columns) in enumerate(views):
            values = (bases[rows] @ chunk @ bases[columns].T.copy()).reshape(len(chunk), -1)
            values *= weights
            values *= LAYOUT_NORM / np.sqrt(np.vecdot(values, values) + 1)[:, None]
            by_parity = values.reshape(-1, 2, HALF, 2, HALF).swapaxes(2, 3)
            layouts[start : start + BATCH_SIZE, view] = by_parity
    return layouts


def propose_pairs(
    layouts: Array, chosen: Array, clusters: Array, seed: int, all_turns: bool
) -> tuple[Candidates, Array]:
    """Pair each view of the chosen thumbnails with its nearest neighbour in another cluster.

    Return the pairs, and the spacing of every thumbnail.
    """
    count, views = layouts.shape[:2]
    points = layouts[chosen].reshape(-1, *LAYOUT_SHAPE)
    clusters = clusters.repeat(views).astype(np.int32)
    # The features that survive mirroring say more than those that survive every turn, so they get
    # trees of their own.
    invariants = [points[:, :, 0].transpose(0, 3, 1, 2).reshape(len(points), -1)]
    if all_turns:
        invariants.append(_invariants(points))
    distances, spacings = np.ones((2, len(points)), np.float32)
    partners = np.zeros(len(points), np.intp)
    for values, tree in product(invariants, range(TREES)):
        leaves = _leaves(values, seed * TREES + tree)
        for start in range(0, len(leaves), LEAVES_PER_BATCH):
            members = leaves[start : start + LEAVES_PER_BATCH]
            similarities = _similarities(
                points.take(members, axis=0), all_turns=values is not invariants[0]
            )
            nearest, distance, spacing = _nearest(similarities, clusters[members])
            better = distance < distances[members]
            distances[members[better]] = distance[better]
            partners[members[better]] = np.take_along_axis(members, nearest, 1)[better]
            spacings[members] = np.minimum(spacings[members], spacing)
    order = np.flatnonzero(distances < MAX_DISTANCE)
    # A close pair promises less where many others are close too.
    order = order[np.argsort(distances[order] / np.sqrt(spacings[order] + 0.01), kind="stable")]
    first, second = order // views, partners[order] // views
    codes = np.minimum(first, second) * count + np.maximum(first, second)
    order = order[np.sort(np.unique(codes, return_index=True)[1])]
    ends = np.column_stack([order, partners[order]])
    turns = _similarity_by_turn(*points[ends.T])[:, : None if all_turns else 2].argmax(1)
    offsets = _offsets_between(ends % views, turns)
    spacing = np.zeros(count, np.float32)
    spacing[chosen] = spacings.reshape(-1, views).min(1).clip(0, MAX_DISTANCE)
    return Candidates(chosen[ends // views], turns, offsets, distances[order]), spacing


def _offsets_between(views: Array, turns: Array) -> Array:
    """Return the offsets that align each [pair, 2] of views, once the second is turned."""
    transposed, upside_down, mirrored = TURNS[turns].T
    spans = SPANS[np.array(VIEWS)[views]].astype(np.float32)  # [pair, picture, axis, end]
    spans[transposed, 1] = spans[transposed, 1, ::-1]
    spans[upside_down, 1, 0] = LAST_PIXEL - spans[upside_down, 1, 0, ::-1]
    spans[mirrored, 1, 1] = LAST_PIXEL - spans[mirrored, 1, 1, ::-1]
    return np.asarray(spans[:, 0] - spans[:, 1])


def _transposed(points: Array) -> Array:
    return points.swapaxes(-1, -2).swapaxes(-3, -4)


def _invariants(points: Array) -> Array:
    """Return features that no turn changes, and that vary smoothly with the picture."""
    unsigned = np.abs(points)
    unsigned[:, 0, 0] = points[:, 0, 0]
    one, other = (each.reshape(len(points), -1) // 2 for each in (unsigned, _transposed(unsigned)))
    # Transposing swaps the values in pairs, so each pair gives its sum and its difference.
    places = np.arange(LAYOUT_SIZE).reshape(LAYOUT_SHAPE)
    is_sum = (places <= _transposed(places)).ravel()
    return np.asarray(np.where(is_sum, one + other, np.abs(one - other)))


def _similarity_by_turn(first: Array, second: Array) -> Array:
    """Return the [pair, turn] dot products of two layouts, with the second in each of `TURNS`."""
    both_ways = np.stack([second, _transposed(second)], axis=1)
    by_parity = np.einsum("prcij,ptrcij->ptrc", first, both_ways, dtype=np.float32)
    signs = np.array([[1, 1], [1, -1]], np.float32)  # [flipped, odd]
    return np.asarray((signs @ by_parity @ signs).reshape(-1, len(TURNS)))


def _leaves(points: Array, tree: int) -> Array:
    """Halve the points along random directions, and return the [leaf, member] indices."""
    width, depth = points.shape[1], ((len(points) - 1) // LEAF_SIZE).bit_length()
    size = -(-len(points) // 2**depth)
    order = np.resize(permutation(RANDOM_KEY, 2 * tree, len(points)), size * 2**depth)
    directions = uniform(RANDOM_KEY, 2 * tree + 1, width * depth).reshape(width, depth) - 0.5
    directions = np.linalg.qr(directions)[0]
    heights = directions.T.astype(np.float32) @ points.astype(np.float32).T
    for level in range(depth):
        nodes = order.reshape(2**level, -1)
        halves = np.argpartition(heights[level][nodes], nodes.shape[1] // 2, axis=1)
        order = np.take_along_axis(nodes, halves, 1)
    return order.reshape(-1, size)


def _nearest(similarities: Array, clusters: Array) -> tuple[Array, Array, Array]:
    """Return each member's nearest neighbour in its leaf, their distance, and its spacing."""
    similarities[clusters[:, :, None] == clusters[:, None]] = 0
    ranked = np.sort(similarities)[..., -SPACING_RANK:]
    distances = 1 - ranked / LAYOUT_NORM**2
    return similarities.argmax(2), distances[..., -1], distances[..., 0]


def _similarities(points: Array, all_turns: bool) -> Array:
    """Return the largest [leaf, member, member] dot products, mirrored or in any turn."""
    shape = (*points.shape[:2], 4, HALF**2)
    rows = points.reshape(shape).transpose(2, 0, 1, 3).astype(np.float32, order="C")
    by_turn = []
    for other in [points, _transposed(points)] if all_turns else [points]:
        columns = other.reshape(shape).transpose(2, 0, 3, 1).astype(np.float32, order="C")
        even, odd_across, odd_down, odd_both = rows @ columns
        by_turn.append(even + odd_down + np.abs(odd_across + odd_both))
        if all_turns:  # The other is tried upside down too.
            by_turn.append(even - odd_down + np.abs(odd_across - odd_both))
    return np.asarray(reduce(np.maximum, by_turn))

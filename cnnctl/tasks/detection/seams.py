"""Joining the boxes that overlapping tiles have found, so that each object has one.

Two tiles see the same pixels in their overlap. So two boxes show one object if they agree within
that overlap, however far each goes on outside it. Only neighbouring tiles are compared, which keeps
the work proportional to the number of objects.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.boxes.boxes import Boxes, areas, ious
from cnnctl.tasks.detection.suppression import MIN_VOTER_SHARE

MIN_IOU = 0.5
MIN_IOU_OF_CROSSING = 0.1
"""The two parts of a slanted object that crosses a whole overlap have very different boxes."""
CROSSING_SHARE = 0.9
"""A box crosses an overlap if it spans this share of it."""


class Tile(NamedTuple):
    """A tile's objects and its place, all as corners in the pixels of the zoomed picture."""

    boxes: Boxes
    frame: Array
    core: Array
    """The part that this tile sees better than any other. The cores fill the picture."""


def join_tiles(tiles: Mapping[tuple[int, int], Tile]) -> Boxes:
    """Return the objects of a picture, given its tiles by row and column.

    A box that no other tile confirms counts only if its centre lies in its own tile's core.
    """
    boxes = Boxes.joined([tile.boxes for tile in tiles.values()])
    groups = _groups(tiles)
    is_single = np.concatenate([_is_in_core(tile) for tile in tiles.values()])
    is_single[[row for group in groups for row in group]] = False
    # The class and the confidence come from the tile that saw most of the object.
    evidence = boxes.confidences * areas(boxes.corners)
    joined = boxes.select(np.array([group[evidence[group].argmax()] for group in groups], int))
    for corners, group in zip(joined.corners, groups, strict=True):
        corners[:2] = boxes.corners[group, :2].min(axis=0)
        corners[2:] = boxes.corners[group, 2:].max(axis=0)
    return Boxes.joined([boxes.select(is_single), joined])


def _is_in_core(tile: Tile) -> Array:
    centres = tile.boxes.corners.reshape(-1, 2, 2).mean(axis=1)
    return np.asarray(((centres >= tile.core[:2]) & (centres < tile.core[2:])).all(axis=1))


def _groups(tiles: Mapping[tuple[int, int], Tile]) -> list[list[int]]:
    """Return the rows, among all tiles' boxes, of each object that several tiles have found."""
    counts = (len(tile.boxes) for tile in tiles.values())
    starts = dict(zip(tiles, accumulate(counts, initial=0), strict=False))
    group_of: dict[int, dict[tuple[int, int], int]] = {}
    for (row, column), tile in tiles.items():
        for axis, before in enumerate([(row, column - 1), (row - 1, column)]):
            for first, second in _matches(tiles[before], tile, axis) if before in tiles else ():
                first, second = first + starts[before], second + starts[row, column]
                ours = group_of.get(first, {before: first})
                theirs = group_of.get(second, {(row, column): second})
                # Two boxes that one tile tells apart stay two objects.
                if ours.keys().isdisjoint(theirs):
                    group = ours | theirs
                    group_of |= dict.fromkeys(group.values(), group)
    return [list(group.values()) for row, group in group_of.items() if row == min(group.values())]


def _matches(first: Tile, second: Tile, axis: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of boxes that agree in the overlap of two tiles, the surest pairs first.

    The second tile follows the first along the x axis (0) or the y axis (1).
    """
    low, high = np.tile(second.frame[:2], 2), np.tile(first.frame[2:], 2)
    rows, parts, crosses = [], [], []
    for tile in (first, second):
        clipped = tile.boxes.corners.clip(low, high)
        rows.append(np.flatnonzero(areas(clipped) > 0))
        parts.append(part := clipped[rows[-1]])
        crosses.append(part[:, axis + 2] - part[:, axis] >= CROSSING_SHARE * (high - low)[axis])
    ours, theirs = first.boxes.select(rows[0]), second.boxes.select(rows[1])
    overlaps, is_same_class = ious(*parts), ours.classes[:, None] == theirs.classes
    needed = np.where(np.outer(*crosses) & is_same_class, MIN_IOU_OF_CROSSING, MIN_IOU)
    lower = np.minimum.outer(ours.confidences, theirs.confidences)
    higher = np.maximum.outer(ours.confidences, theirs.confidences)
    left, right = np.nonzero((overlaps >= needed) & (lower >= MIN_VOTER_SHARE * higher))
    order = np.argsort(-(overlaps * lower * (1 + is_same_class))[left, right], kind="stable")
    return zip(rows[0][left[order]].tolist(), rows[1][right[order]].tolist(), strict=True)

"""Turning the polygons, boxes and run lengths of any annotation format into shapes.

An annotation with an outline is drawn. One with only a place, such as a box, is void: its pixels
are ignored in training. Any other is refused, since dropping it would teach it as background.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.collection import FLAGS
from cnnctl.data.masks.mask import DrawnShape, Size

Frame = tuple[float, float] | None
"""The width and height that the whole picture has in a shape's units. None means pixels."""
SHARES = (1.0, 1.0)
"""The frame of coordinates that are shares of the picture's width and height."""
MAX_SHARE = 1.5
"""Exports overshoot the picture's edge a little. Anything greater is given in pixels."""


def polygon_shape(label: str, polygons: Sequence[Array], frame: Frame = None) -> DrawnShape:
    """Return the shape of some polygons, each [corners, 2] of x and y.

    If they enclose nothing, as a point or a line does, the box around them is void.
    """
    if not sum(map(len, polygons)):
        raise ValueError(f"an annotation of {label!r} has neither an outline nor a box")
    corners = np.concatenate(polygons)
    if any(map(has_inside, polygons)):
        cover = partial(cover_polygons, polygons, frame)
        return DrawnShape(label, cover, bounds=partial(in_pixels, corners, frame))
    return box_shape(label, corners.min(axis=0), np.ptp(corners, axis=0), frame)


def box_shape(label: str, start: Array, extent: Array, frame: Frame = None) -> DrawnShape:
    """Return the void shape of an object that has only a box, given its top left and its size."""
    corners = start + extent * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    cover = partial(cover_polygons, [corners], frame)
    return DrawnShape(label, cover, is_box=True, bounds=partial(in_pixels, corners, frame))


def in_pixels(points: Array, frame: Frame, size: Size) -> Array:
    """Return points, which are x and y in a frame's units, in pixels of a picture of this size."""
    return points * np.divide(size[::-1], frame) if frame else points


def is_set(flag: object) -> bool:
    """Return whether a flag such as `iscrowd` is set. Files write it as 1, "1" or true."""
    return FLAGS.get(str(flag).strip().lower(), False)


def has_inside(corners: Array) -> bool:
    """Return whether a polygon's corners do not all lie on one line."""
    x, y = (corners - corners[:1]).T
    return bool((x[:-1] * y[1:] != y[:-1] * x[1:]).any() or area_of(corners))


def area_of(corners: Array) -> float:
    """Return the area of a polygon, by the shoelace formula."""
    x, y = corners.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def cover_polygons(polygons: Sequence[Array], frame: Frame, size: Size) -> Array:
    """Flag the pixels whose centres lie inside any of some polygons."""
    flags = np.zeros(size, bool)
    for corners in filter(len, polygons):
        _fill_polygon(flags, in_pixels(corners, frame, size))
    return flags


def cover_runs(lengths: Array, size: Size) -> Array:
    """Flag the pixels of every second run, where the runs go down each column in turn."""
    if lengths.sum() != size[0] * size[1]:
        raise ValueError(f"its runs do not fill a picture of {size[1]} × {size[0]}")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(size, order="F")


def _fill_polygon(flags: Array, corners: Array) -> None:
    """Flag the pixels whose centres lie inside a polygon, by the even-odd rule.

    Pillow would add the pixels that the outline touches.
    """
    if not np.isfinite(corners).all():
        raise ValueError("a corner is not a number")
    x, y = (corners - 0.5).T
    next_x, next_y = np.roll(x, -1), np.roll(y, -1)
    top, bottom = np.ceil([y.min(), y.max()]).clip(0, len(flags)).astype(int)
    levels = np.arange(top, bottom)[:, None]
    rows, sides = np.nonzero((y <= levels) != (next_y <= levels))
    shares = (rows + top - y[sides]) / (next_y - y)[sides]
    columns = np.ceil(x[sides] + shares * (next_x - x)[sides]).clip(0, flags.shape[1]).astype(int)
    crossings = np.zeros((bottom - top, flags.shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    flags[top:bottom] |= np.logical_xor.accumulate(crossings, axis=1)[:, :-1]

"""Tools for masks whose edges were blurred, by JPEG or by resizing.

A *mark* is the value or colour of a class, and its *key* is that mark as one integer. Blurred masks
also hold *blends*: values between two marks that are no class. Marks are compared as points in RGB
space, and their *span* is their widest range in any channel.
"""

from collections.abc import Callable

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.coding import CLEAR, COLOUR

MAX_NOISE = 1 / 10
"""A pixel inside a region strays from its mark by up to this share of the span of all marks."""
MAX_SHIFT = 1 / 32
"""Compression or a change of colour space shifts a whole region by up to this share of the span."""
MIN_SPAN = 64
"""Marks within a narrower span are class numbers and not shades, so nothing lies between them."""
BLUR_REACH = 3
"""Resizing blurs an edge by up to this many pixels to either side."""
JPEG_REACH = 7
"""JPEG makes an edge ring by up to this many pixels to either side."""
MIN_REGION = 32
"""Fewer flat pixels than this are an accident of compression."""
MIN_BLENDS = 3
MANY_BLENDS = 16
"""Blurring adds at least `MIN_BLENDS` values to a mask, and usually more than this many."""
MAX_PRESENT = 64
"""False edges are removed only if a bit for each of a mask's marks fits in one integer."""
BLEND_SHARES = np.linspace(0, 1, 33, dtype=np.float32)[:, None]


def points_of(keys: Array) -> Array:
    """Return keys as RGB points. Transparency is never blended, so it lies far from all others."""
    channels = keys[:, None] >> np.array([16, 8, 0]) & 255
    points = np.where(keys[:, None] >= COLOUR, channels, keys[:, None])
    return np.where(keys[:, None] == CLEAR, -255, points).astype(np.float32)


def distances(points: Array, others: Array) -> Array:
    """Return [points, others] of RMS distances, which for greys are their differences."""
    squares = sum((points[:, None, axis] - others[:, axis]) ** 2 for axis in range(3))
    return np.asarray(np.sqrt(squares / np.float32(3)))


def span_of(points: Array) -> float:
    """Return the widest range in any channel, ignoring transparency."""
    return float(np.ptp(points[points.min(axis=1) >= 0], axis=0).max())


def are_blends(points: Array, ends: Array, span: float) -> Array:
    """Flag the points that lie on the line between any two of the `ends`."""
    blends = ends[:, None, None] * BLEND_SHARES + ends[:, None] * (1 - BLEND_SHARES)
    return np.asarray(distances(points, blends.reshape(-1, 3)).min(axis=1) <= MAX_SHIFT * span)


def over_window(values: Array, combine: Callable[[Array, Array], Array], reach: int = 1) -> Array:
    """Combine each pixel with all those in the square within `reach` of it."""
    for _ in range(2 * reach):
        wider = values.copy(order="K")
        wider[1:] = combine(wider[1:], values[:-1])
        wider[:-1] = combine(wider[:-1], values[1:])
        values = wider.swapaxes(0, 1)
    return values


def is_flat(pixels: Array) -> Array:
    """Flag the pixels that equal their eight neighbours."""
    return np.asarray(over_window(pixels, np.minimum) == over_window(pixels, np.maximum))


def without_false_edges(
    nearest: Array, is_close: Array, keys: Array, marks: Array, reach: int
) -> Array:
    """Correct the pixels where a blend of two marks looks like a third.

    Halfway from black to white lies grey, yet it is no class unless a grey region is near. For each
    pixel, `nearest` is the index of its nearest point in `marks`, `is_close` says whether it is
    within the noise of that, and `keys` is the pixel itself.
    """
    present = np.flatnonzero(np.bincount(nearest.ravel()))
    if len(present) > MAX_PRESENT or not (is_between := _between(marks, present)).any():
        return nearest
    # With a bit for each mark, one pass finds all the marks near a pixel.
    bits = np.zeros(len(marks), np.min_scalar_type(1 << (len(present) - 1)))
    bits[present] = [1 << place for place in range(len(present))]
    own = bits[nearest]
    # The core of a region is where a pixel and all its neighbours are close to the same mark.
    cores = own * (is_flat(own) & over_window(is_close, np.logical_and))
    regions = over_window(cores, np.bitwise_or, BLUR_REACH - 1)
    # A pixel far from any region of its own mark takes the nearest mark that is plausible there.
    doubtful = np.nonzero(own & regions == 0)
    is_near, has_region = (
        flags[doubtful][:, None] & bits[present] > 0
        for flags in (over_window(own, np.bitwise_or, reach), regions)
    )
    # A mark is implausible if it is not near, or has no region here and is a blend of two others.
    near = is_near.astype(np.float32)
    is_blend = np.stack([((near @ pairs) * near).any(axis=1) for pairs in is_between], axis=1)
    lengths = distances(points_of(keys[doubtful]), marks[present])
    lengths[~is_near | (is_blend & ~has_region)] += lengths.max(initial=0) + 1
    nearest[doubtful] = present[lengths.argmin(axis=1)]
    return nearest


def _between(marks: Array, present: Array) -> Array:
    """Flag at [c, a, b] whether a blend of the present marks a and b is nearest to a third, c."""
    flags = np.zeros((len(marks), len(present), len(present)), np.float32)
    for first, second in zip(*np.triu_indices(len(present), 1), strict=True):
        ends = present[[first, second]]
        blends = marks[ends[0]] * BLEND_SHARES + marks[ends[1]] * (1 - BLEND_SHARES)
        flags[distances(blends, marks).argmin(axis=1), first, second] = 1
        flags[ends, first, second] = 0
    return np.asarray(flags[present])

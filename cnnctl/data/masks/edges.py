"""Masks whose edges were blurred, by JPEG or by resizing, and so hold values of no class."""

from collections.abc import Callable

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.coding import CLEAR, COLOUR

NOISE = 1 / 10
"""How far from its mark a pixel inside a region strays, as a share of the span of all marks."""
ROUNDING = 1 / 32
"""How far a whole region is shifted by compression or by a change of colour space."""
MIN_SPAN = 64
"""Marks within a narrower span are class numbers, and not shades."""
REACH, LOSSY_REACH = 3, 7
"""How many pixels to either side an edge is blurred, and how far JPEG makes it ring."""
MIN_REGION = 32
"""Fewer flat pixels than this are an accident of compression."""
MIN_BLENDS, MANY_BLENDS = 3, 16
"""Blurring adds at least so many values, and mostly more than so many."""
MAX_PRESENT = 64
STEPS = np.linspace(0, 1, 33, dtype=np.float32)[:, None]


def points_of(keys: Array) -> Array:
    """[keys, 3]: where they lie among colours. Transparency is never blended, so it is far off."""
    channels = keys[:, None] >> np.array([16, 8, 0]) & 255
    points = np.where(keys[:, None] >= COLOUR, channels, keys[:, None])
    return np.where(keys[:, None] == CLEAR, -255, points).astype(np.float32)


def distances(points: Array, others: Array) -> Array:
    """[points, others], such that those of greys are their differences."""
    squares = sum((points[:, None, axis] - others[:, axis]) ** 2 for axis in range(3))
    return np.asarray(np.sqrt(squares / np.float32(3)))


def span_of(points: Array) -> float:
    """The widest range in any channel."""
    return float(np.ptp(points[points.min(axis=1) >= 0], axis=0).max())


def are_blends(points: Array, ends: Array, span: float) -> Array:
    """Flags the points that lie on the way from one of the ends to another."""
    blends = (ends[:, None, None] * STEPS + ends[:, None] * (1 - STEPS)).reshape(-1, 3)
    return np.asarray(distances(points, blends).min(axis=1) <= ROUNDING * span)


def around(values: Array, combine: Callable[[Array, Array], Array], reach: int = 1) -> Array:
    """Each pixel combined with those within reach."""
    for _ in range(2 * reach):
        wider = values.copy(order="K")
        wider[1:] = combine(wider[1:], values[:-1])
        wider[:-1] = combine(wider[:-1], values[1:])
        values = wider.swapaxes(0, 1)
    return values


def is_flat(pixels: Array) -> Array:
    """Flags the pixels that equal their eight neighbours."""
    return np.asarray(around(pixels, np.minimum) == around(pixels, np.maximum))


def without_false_edges(
    nearest: Array, is_close: Array, keys: Array, marks: Array, reach: int
) -> Array:
    """Halfway from black to white lies grey, yet it is no class unless a region of it is near.

    `nearest` gives each pixel's nearest of the points `marks`, `is_close` whether it is within the
    noise of that, and `keys` the pixel itself.
    """
    present = np.flatnonzero(np.bincount(nearest.ravel()))
    if len(present) > MAX_PRESENT or not (is_between := _between(marks, present)).any():
        return nearest
    # With a bit for each mark, one pass finds all the marks near a pixel.
    bits = np.zeros(len(marks), np.min_scalar_type(1 << (len(present) - 1)))
    bits[present] = [1 << place for place in range(len(present))]
    own = bits[nearest]
    cores = own * (is_flat(own) & around(is_close, np.logical_and))
    regions = around(cores, np.bitwise_or, REACH - 1)
    doubtful = np.nonzero(own & regions == 0)
    is_near, has_region = (
        flags[doubtful][:, None] & bits[present] > 0
        for flags in (around(own, np.bitwise_or, reach), regions)
    )
    near = is_near.astype(np.float32)
    is_blend = np.stack([((near @ pairs) * near).any(axis=1) for pairs in is_between], axis=1)
    lengths = distances(points_of(keys[doubtful]), marks[present])
    lengths[~is_near | (is_blend & ~has_region)] += lengths.max(initial=0) + 1
    nearest[doubtful] = present[lengths.argmin(axis=1)]
    return nearest


def _between(marks: Array, present: Array) -> Array:
    """[c, a, b]: whether some blend of the present marks a and b is nearest to a third, c."""
    flags = np.zeros((len(marks), len(present), len(present)), np.float32)
    for first, second in zip(*np.triu_indices(len(present), 1), strict=True):
        ends = present[[first, second]]
        blends = marks[ends[0]] * STEPS + marks[ends[1]] * (1 - STEPS)
        flags[distances(blends, marks).argmin(axis=1), first, second] = 1
        flags[ends, first, second] = 0
    return np.asarray(flags[present])

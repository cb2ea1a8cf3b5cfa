"""Small grey versions of pictures, by which near copies are recognised."""

import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.parallel import map_ahead

SIDE = 32
SMALLEST_SIDE = 8
LUMA = (0.299, 0.587, 0.114)
"""The weights by which programs make a picture grey, and whose sum JPEG keeps best."""
VALUES_AT_ONCE = 2**19
"""Few enough to stay in the processor's cache, and enough to be worth a thread."""


def sketch_pictures(chunks: Iterable[Array]) -> Array:
    """A uint8 [SIDE, SIDE] sketch for each picture of the [n, height, width, channels] chunks.

    A sketch spans 0 to 255, or is all 0 if its picture is blank or tiny.
    """
    sketches = bytearray()  # grows in place, whereas joining arrays needs twice the memory
    for some in map_ahead(_sketch, _pieces(chunks)):
        sketches += some.tobytes()
    return np.frombuffer(sketches, np.uint8).reshape(-1, SIDE, SIDE)


def _pieces(chunks: Iterable[Array]) -> Iterator[Array]:
    for chunk in chunks:
        step = max(1, VALUES_AT_ONCE // max(math.prod(chunk.shape[1:]), SIDE**2))
        yield from (chunk[start : start + step] for start in range(0, len(chunk), step))


def _sketch(pictures: Array) -> Array:
    count, height, width = pictures.shape[:3]
    if min(height, width) < SMALLEST_SIDE:
        return np.zeros((count, SIDE, SIDE), np.uint8)
    if pictures.dtype.kind == "f":
        pictures = unit_range(pictures)
    grey = in_grey(pictures)
    if (height, width) != (SIDE, SIDE):
        grey = _resizing(height) @ grey @ _resizing(width).T
    low, high = grey.min((1, 2), keepdims=True), grey.max((1, 2), keepdims=True)
    grey -= low
    # Stretching a blank picture would make a pattern of its rounding errors.
    grey *= 255.5 / np.where(high - low > 1e-5 * np.abs(high), high - low, np.inf)
    return np.asarray(grey, np.uint8)


def in_grey(pictures: Array) -> Array:
    """float32, without the last axis."""
    channels = pictures.shape[-1]
    weights = np.array(LUMA if channels == 3 else [1 / channels] * channels, np.float32)
    # Not a dot product, for which BLAS would start threads that fight with ours.
    grey = np.multiply(pictures[..., 0], weights[0], dtype=np.float32)
    for channel in range(1, channels):
        grey += np.multiply(pictures[..., channel], weights[channel], dtype=np.float32)
    return np.asarray(grey)


def unit_range(pictures: Array) -> Array:
    """Floats from 0 to 1, so that float32 holds their detail whatever their scale and offset."""
    halves = np.where(np.isfinite(pictures), pictures / 2, 0)  # whose differences are finite
    halves -= halves.min((1, 2, 3), keepdims=True)
    high = halves.max((1, 2, 3), keepdims=True)
    return np.asarray(halves / np.where(high > 0, high, 1))


@cache
def _resizing(length: int) -> Array:
    """The [SIDE, length] matrix of antialiased linear interpolation."""
    step = length / SIDE
    distances = np.subtract.outer((np.arange(SIDE) + 0.5) * step, np.arange(length) + 0.5)
    weights = np.maximum(0, 1 - np.abs(distances) / max(step, 1))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)

"""Small summaries of pictures, by which copies and related pictures are recognised."""

import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.parallel import map_ahead

SIDE = 32
MIN_PICTURE_SIDE = 8
LUMA = (0.299, 0.587, 0.114)
"""Programs make a picture grey with these weights (ITU-R BT.601), and JPEG keeps that sum best."""
OPPONENT_COLOURS = np.array([[1, 1, 1], [1, -1, 0], [0.5, 0.5, -1]], np.float32)
"""This matrix turns RGB into brightness, red against green, and yellow against blue."""
VALUES_PER_BATCH = 2**19
"""A batch is small enough to stay in the processor's cache, and large enough for a thread."""


def make_thumbnails(chunks: Iterable[Array]) -> Array:
    """Return a grey uint8 [SIDE, SIDE] for each picture of the [n, height, width, channels] chunks.

    A thumbnail is stretched to span 0 to 255. It is all 0 if its picture is blank or tiny.
    """
    thumbnails = bytearray()  # It grows in place, whereas joining arrays needs twice the memory.
    for batch in map_ahead(_shrink, _batches(chunks)):
        thumbnails += batch.tobytes()
    return np.frombuffer(thumbnails, np.uint8).reshape(-1, SIDE, SIDE)


def measure_colours(pictures: Array) -> Array:
    """Return each picture's mean and deviation in the three opponent colours, as [picture, 6]."""
    channels = np.linspace(0, pictures.shape[3] - 1, 3).astype(int)
    pixels = pictures[:, ::2, ::2, channels].reshape(len(pictures), -1, 3).astype(np.float32)
    planes = OPPONENT_COLOURS @ pixels.mT
    return np.concatenate([planes.mean(2), planes.std(2)], axis=1)


def to_grey(pictures: Array) -> Array:
    """Return the brightness as float32, without the axis of channels."""
    channels = pictures.shape[-1]
    weights = np.array(LUMA if channels == 3 else [1 / channels] * channels, np.float32)
    # For a dot product, BLAS would start threads that compete with ours.
    grey = np.multiply(pictures[..., 0], weights[0], dtype=np.float32)
    for channel in range(1, channels):
        grey += np.multiply(pictures[..., channel], weights[channel], dtype=np.float32)
    return np.asarray(grey)


def to_unit_range(pictures: Array) -> Array:
    """Scale each picture to span 0 to 1, so that float32 keeps its detail at any offset."""
    halves = np.where(np.isfinite(pictures), pictures / 2, 0)  # Halves cannot overflow below.
    halves -= halves.min((1, 2, 3), keepdims=True)
    high = halves.max((1, 2, 3), keepdims=True)
    return np.asarray(halves / np.where(high > 0, high, 1))


def _batches(chunks: Iterable[Array]) -> Iterator[Array]:
    for chunk in chunks:
        step = max(1, VALUES_PER_BATCH // max(math.prod(chunk.shape[1:]), SIDE**2))
        yield from (chunk[start : start + step] for start in range(0, len(chunk), step))


def _shrink(pictures: Array) -> Array:
    count, height, width = pictures.shape[:3]
    if min(height, width) < MIN_PICTURE_SIDE:
        return np.zeros((count, SIDE, SIDE), np.uint8)
    grey = to_grey(to_unit_range(pictures) if pictures.dtype.kind == "f" else pictures)
    if (height, width) != (SIDE, SIDE):
        grey = _resizing_matrix(height) @ grey @ _resizing_matrix(width).T
    low, high = grey.min((1, 2), keepdims=True), grey.max((1, 2), keepdims=True)
    grey -= low
    # Stretching a blank picture would make a pattern of its rounding errors.
    grey *= 255.5 / np.where(high - low > 1e-5 * np.abs(high), high - low, np.inf)
    return np.asarray(grey, np.uint8)


@cache
def _resizing_matrix(length: int) -> Array:
    """Return the [SIDE, length] matrix of antialiased linear interpolation."""
    step = length / SIDE
    distances = np.subtract.outer((np.arange(SIDE) + 0.5) * step, np.arange(length) + 0.5)
    weights = np.maximum(0, 1 - np.abs(distances) / max(step, 1))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)

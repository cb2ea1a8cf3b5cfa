"""Type names and small helpers for arrays and their shapes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Array = NDArray[Any]
Shape = tuple[int, ...]
"""The shape of one sample: (features,), (length, channels) or (height, width, channels)."""
CACHE_LINE = 64


def aligned_bytes(size: int) -> Array:
    """Return `size` zero bytes that start on a cache line."""
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


def all_true(flags: Array) -> bool:
    """Return `flags.all()`, without its overhead, which equals a small network's time for a row."""
    return bool(flags.item(flags.argmin()))


def format_shape(shape: Shape) -> str:
    """Write a shape as the config does: `[28, 28, 1]`."""
    return str([int(size) for size in shape])


class PixelStandard(NamedTuple):
    """The normalisation that a pretrained network expects, per channel, for pixels of 0–1."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


def thinned(items: Sequence[Item], count: int) -> Sequence[Item]:
    """Return at most `count` of the items, at even steps from the first."""
    return items[:: math.ceil(len(items) / count) or 1]

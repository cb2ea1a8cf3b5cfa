"""Random numbers as a pure function of (seed, stream, step, position).

With no generator state to save, a resumed run, another back end or another rank all draw the
same numbers, and so does any later version of NumPy. The kernels repeat `scramble`.
"""

import zlib

import numpy as np

from cnnctl.core.arrays import Array

MASK = 0xFFFFFFFF
GOLDEN_RATIO = 0x9E3779B9


def scramble(values: Array) -> Array:
    """Hash uint32 values one to one, by Chris Wellons's `lowbias32` function."""
    values = (values ^ (values >> 16)) * np.uint32(0x7FEB352D)
    values = (values ^ (values >> 15)) * np.uint32(0x846CA68B)
    return np.asarray(values ^ (values >> 16))


def stream_key(seed: int, stream: str) -> int:
    """Return a 32-bit key for one use of a seed, such as `"shuffle"` or a layer's path."""
    return zlib.crc32(f"{seed}/{stream}".encode())


def random_bits(key: int, step: int, positions: Array) -> Array:
    """Return a random uint32 for each position. Positions under 2**32 never share a value."""
    step_key = scramble(np.array([(key + step * GOLDEN_RATIO) & MASK], np.uint32))
    return scramble(scramble(positions.astype(np.uint32) + step_key) ^ step_key)


def uniform(key: int, step: int, count: int) -> Array:
    """Return `count` random float64 values in [0, 1)."""
    return random_bits(key, step, np.arange(count, dtype=np.uint32)) / 2.0**32


def permutation(key: int, step: int, count: int) -> Array:
    """Return the numbers below `count` in random order."""
    return np.argsort(random_bits(key, step, np.arange(count, dtype=np.uint32)))

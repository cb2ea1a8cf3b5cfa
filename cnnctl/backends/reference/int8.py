"""How the factors of a product in int8 are rounded: each row and each column on its own scale.

The arithmetic is float32 in the same order as in the kernels, so both find the same integers.
"""

from functools import reduce

import numpy as np

from cnnctl.core.arrays import Array

PATCH_LEVELS = np.float32(254)
WEIGHT_LEVELS = np.float32(126)
TINY = np.float32(1e-30)


def rounded_patches(patches: Array) -> Array:
    """Round each row to 8 bits over its own range, which is widened to hold an exact zero."""
    patches = patches.astype(np.float32)
    span = patches.max(-1, keepdims=True, initial=0) - patches.min(-1, keepdims=True, initial=0)
    span += TINY
    return np.asarray(np.rint(patches * (PATCH_LEVELS / span)) * (span / PATCH_LEVELS))


def rounded_weight(weight: Array, steps: Array | None = None) -> Array:
    """Round each column of a [terms, filters] weight to its step, by default the finest."""
    steps = weight_steps(weight) if steps is None else steps.astype(np.float32)
    return np.asarray(np.rint(weight.astype(np.float32) * (1 / steps)) * steps)


def weight_steps(weight: Array) -> Array:
    """Return the step to which each column of a [terms, filters] weight is rounded.

    Processors without a dot product instruction add four products in 16 bits: of every eight
    terms, 0, 1, 4 and 5 make one such sum, and the others another. It cannot overflow if its
    positive weights add up to at most 128 steps, and so do its negative ones. That leaves most
    filters between 7 and 8 bits.
    """
    padded = np.pad(weight.astype(np.float32), [(0, -len(weight) % 8), (0, 0)])
    octets = padded.reshape(-1, 2, 2, 2, weight.shape[1])
    terms = [octets[:, half, :, term] for half in range(2) for term in range(2)]
    sums = [reduce(np.add, [np.maximum(sign * each, 0) for each in terms]) for sign in (1, -1)]
    return np.asarray(np.max(sums, axis=(0, 1, 2), initial=TINY) / WEIGHT_LEVELS)

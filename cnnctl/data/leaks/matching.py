"""Whether two sketches show one picture: lay one on the other, then compare the fine detail."""

from functools import cache

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.sketches import SIDE

LAST = SIDE - 1
STEPS_PER_PIXEL = 16
LARGEST_CROP = 0.16 * SIDE
COARSE, FINE = (16, 1.3), (SIDE, 0.6)
"""The side of a grid of samples, and the blur of each in pixels of the sketch."""
PATCH = 4
NOISE = 1.5
"""Detail weaker than this many grey levels may come from compression, and counts little."""


def are_copies(first: Array, second: Array) -> Array:
    """A bool for each pair of sketches."""
    agreement, area, _ = compare(first, second)
    return np.asarray((agreement > 0.93) & (area > 0.75))


def compare(first: Array, second: Array) -> Array:
    first, second = first.astype(np.float32), second.astype(np.float32)
    result = np.zeros((3, len(first)), np.float32)
    chosen = np.arange(len(first))
    offsets = np.zeros((len(first), 2, 2), np.float32)
    for grid, least in ((COARSE, 0.3), (COARSE, 0.55), (COARSE, 0.75), (COARSE, 0.85), (FINE, 0.6)):
        correlation, step = _alignment_step(*_overlaps(first, second, offsets, *grid))
        offsets = np.clip(offsets + step, -LARGEST_CROP, LARGEST_CROP)
        kept = correlation > least
        first, second, offsets, chosen = first[kept], second[kept], offsets[kept], chosen[kept]
    result[:2, chosen] = _agreement(*_overlaps(first, second, offsets, *FINE))
    result[2, chosen] = np.abs(offsets).max((1, 2))
    return result


def sampling(starts: Array, ends: Array, count: int, blur: float) -> Array:
    """[..., count, SIDE] matrices that sample a line of a sketch evenly from start to end."""
    places = starts[..., None] + (ends - starts)[..., None] * np.linspace(0, 1, count)
    return np.asarray(_bells(blur).take((places * STEPS_PER_PIXEL + 0.5).astype(np.intp), axis=0))


@cache
def _bells(blur: float) -> Array:
    places = np.arange(LAST * STEPS_PER_PIXEL + 1) / STEPS_PER_PIXEL
    return _bell_weights(places, SIDE, blur)


@cache
def _smoothing(side: int) -> Array:
    return _bell_weights(np.arange(side), side, 1.0)


def _bell_weights(places: Array, side: int, blur: float) -> Array:
    distances = np.subtract.outer(places, np.arange(side)) / blur
    # Cut off, because arithmetic on numbers near the smallest float is slow.
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 5)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _overlaps(first: Array, second: Array, offsets: Array, side: int, blur: float) -> list[Array]:
    """The detail of the part that both show.

    `offsets` is [pair, axis, start or end]: how much later the first shows what the second does.
    """
    details = []
    for sketches, later in ((first, offsets), (second, -offsets)):
        starts, ends = np.maximum(later[..., 0], 0), LAST + np.minimum(later[..., 1], 0)
        matrices = sampling(starts, ends, side, blur)
        part = matrices[:, 0] @ sketches @ np.ascontiguousarray(matrices[:, 1].mT)
        details.append(part - _smoothing(side) @ part @ _smoothing(side).T.copy())
    return details


def _alignment_step(first: Array, second: Array) -> tuple[Array, Array]:
    """The correlation, and the Gauss-Newton change of the offsets that raises it."""
    count, side = first.shape[:2]
    first, second = (
        detail / np.sqrt(np.einsum("nij,nij->n", detail, detail) + 1)[:, None, None]
        for detail in (first, second)
    )
    slope = np.gradient(np.eye(side, dtype=np.float32), LAST / (side - 1), axis=0)
    mean, ramp = (first + second) / 2, np.linspace(0, 1, side, dtype=np.float32)
    moves = np.stack([1 - ramp, ramp])[:, :, None] * slope
    effects = np.concatenate([moves @ mean[:, None], mean[:, None] @ moves.mT.copy()], axis=1)
    effects = effects.reshape(count, 4, side * side)
    curvature = np.vecdot(effects[:, :, None], effects[:, None]) + 1e-4 * np.eye(4)
    step = np.linalg.solve(curvature, effects @ (second - first).reshape(count, side * side, 1))
    return np.einsum("nij,nij->n", first, second), 0.8 * step.reshape(count, 2, 2)


def _agreement(first: Array, second: Array) -> tuple[Array, Array]:
    """How well the detail agrees, and the share of the area that has any.

    Every patch counts alike, so that a shared outline cannot outweigh different textures.
    """
    pooling = np.eye(SIDE // PATCH, dtype=np.float32).repeat(PATCH, axis=0) / PATCH
    one, other, both = (
        pooling.T.copy() @ product @ pooling for product in (first**2, second**2, first * second)
    )
    energy = (one + other) / 2
    weights = energy / (energy + NOISE**2)
    area = weights.mean((1, 2))
    return (weights * both / (np.sqrt(one * other) + 1e-3)).mean((1, 2)) / (area + 1e-6), area

"""Deciding whether two thumbnails show one picture, by aligning them and comparing their detail.

The alignment is that of Lucas and Kanade (1981), with a shift and a scale along each axis. It is
held as *offsets* of [pair, axis, start or end]: how many pixels later the first picture shows what
the second does.
"""

from functools import cache
from itertools import product

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.thumbnails import SIDE

LAST_PIXEL = SIDE - 1
STEPS_PER_PIXEL = 16
MAX_OFFSET = 0.16 * SIDE
COARSE, FINE = (16, 1.3), (SIDE, 0.6)
"""Each grid of samples has a side, and a blur in pixels of the thumbnail."""
STAGES = ((COARSE, 0.45), (COARSE, 0.7), (COARSE, 0.85), (FINE, 0.7))
"""Each step of the alignment has a grid, and a correlation that a pair needs to go on."""
PATCH_SIDE = 4
NOISE_SLOPE = 1.0
"""A slope of fewer grey levels per pixel may come from compression, and counts little."""
RESAVING_ERROR = 3
"""Saving a picture again changes its thumbnail by about this RMS, in grey levels."""
ROUNDING_ERROR = 1
MIN_TEXTURE = 0.03
"""A ramp, an edge or a dot has less texture, and cannot be told from another."""
HIGH_ISOLATION = 25
"""Two pictures this many times closer to each other than to any others are likely copies."""
TURNS = np.array(list(product((False, True), repeat=3)))
"""Each quarter turn or mirror image says whether to transpose, flip rows and flip columns."""


def apply_turn(picture: Array, turn: int) -> Array:
    """Return the picture in the orientation `TURNS[turn]`."""
    transposed, upside_down, mirrored = TURNS[turn]
    picture = picture.T if transposed else picture
    return picture[:: -1 if upside_down else 1, :: -1 if mirrored else 1]


def match_thumbnails(
    first: Array, second: Array, offsets: Array, isolation: Array, accepts_smooth: bool
) -> tuple[Array, Array]:
    """Return the indices of the pairs that match, and their `offsets` after refinement.

    `isolation` is how many times closer a pair's pictures are to each other than to their other
    neighbours. With `accepts_smooth`, pictures without fine detail match if they are almost equal.
    """
    chosen = np.arange(len(first))
    first, second = first.astype(np.float32), second.astype(np.float32)
    for grid, min_correlation in STAGES:
        one, other = _shared_detail(first, second, offsets, *grid)
        kept = _dot(one, other) > min_correlation * _dot(one, one)
        first, second, chosen = first[kept], second[kept], chosen[kept]
        offsets = offsets[kept] + _alignment_step(one[kept], other[kept])
        offsets = offsets.clip(-MAX_OFFSET, MAX_OFFSET)
    mismatch, texture = _compare(*_shared_detail(first, second, offsets, *FINE))
    matches = mismatch < _tolerance(texture, isolation[chosen])
    if accepts_smooth:
        # Among look-alikes, a copy may differ only by the rounding of its thumbnail.
        max_error = np.where(isolation[chosen] > HIGH_ISOLATION, RESAVING_ERROR, ROUNDING_ERROR)
        is_equal = _dot(first - second, first - second) < (max_error * SIDE) ** 2
        matches |= is_equal & (texture > MIN_TEXTURE)
    return chosen[matches], offsets[matches]


def compare_tiles(first: Array, second: Array) -> tuple[float, float]:
    """Return the mismatch of the median pair of tiles, and that of the third worst patch."""
    offsets = np.zeros((len(first), 2, 2), np.float32)
    for grid in (COARSE, COARSE, FINE):
        offsets += _alignment_step(*_shared_detail(first, second, offsets, *grid))
        offsets = offsets.clip(-MAX_OFFSET, MAX_OFFSET)
    one, other = _shared_detail(first, second, offsets, *FINE)
    different, shared = (_structure_tensor((one + sign * other) / 2)[:2].sum(0) for sign in (-1, 1))
    by_patch = 2 * different / (different + shared + (2 * NOISE_SLOPE) ** 2)
    return float(np.median(_compare(one, other)[0])), float(np.sort(by_patch, axis=None)[-3])


def _tolerance(texture: Array, isolation: Array) -> Array:
    """Return the mismatch that a copy may have, which is more where chance matches are rare.

    Plain outlines such as digits often match by chance, so they must be well isolated.
    The figures separate the copies from the look-alikes of `benchmarks/near_copies.py`.
    """
    evidence = texture + 0.1 * np.log(np.maximum(isolation, 1))
    by_evidence = np.interp(evidence, [0.38, 0.52, 0.62, 0.85], [0, 0.1, 0.33, 0.42])
    by_texture = np.interp(texture, [0.25, 0.38], [0, 0.08])
    return np.where(texture > 0.06, np.maximum(by_evidence, by_texture), 0)


def sampling_matrices(starts: Array, ends: Array, count: int, blur: float) -> Array:
    """Return [..., count, SIDE] matrices that sample a row or column evenly from start to end."""
    places = starts[..., None] + (ends - starts)[..., None] * np.linspace(0, 1, count)
    steps = (places * STEPS_PER_PIXEL + 0.5).astype(np.intp)
    return np.asarray(_gaussian_table(blur).take(steps, axis=0))


@cache
def _gaussian_table(blur: float) -> Array:
    places = np.arange(LAST_PIXEL * STEPS_PER_PIXEL + 1) / STEPS_PER_PIXEL
    return _gaussian_weights(places, SIDE, blur)


@cache
def _smoothing(side: int) -> Array:
    return _gaussian_weights(np.arange(side), side, 1.0)


def _gaussian_weights(places: Array, side: int, blur: float) -> Array:
    distances = np.subtract.outer(places, np.arange(side)) / blur
    # The tails are cut off, because arithmetic on numbers near the smallest float is slow.
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 5)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _shared_detail(
    first: Array, second: Array, offsets: Array, side: int, blur: float
) -> list[Array]:
    """Return the region that both pictures show, high-pass filtered and at equal contrast."""
    details = []
    for thumbnails, later in ((first, offsets), (second, -offsets)):
        starts, ends = np.maximum(later[..., 0], 0), LAST_PIXEL + np.minimum(later[..., 1], 0)
        matrices = sampling_matrices(starts, ends, side, blur)
        part = matrices[:, 0] @ thumbnails @ np.ascontiguousarray(matrices[:, 1].mT)
        details.append(part - _smoothing(side) @ part @ _smoothing(side).T.copy())
    gain = ((_dot(details[1], details[1]) + 1) / (_dot(details[0], details[0]) + 1)) ** 0.25
    details[0] *= gain[:, None, None]
    details[1] /= gain[:, None, None]
    return details


def _dot(first: Array, second: Array) -> Array:
    shape = (len(first), first.shape[1] * first.shape[2])
    return np.asarray(np.vecdot(first.reshape(shape), second.reshape(shape)))


@cache
def _slope(side: int) -> Array:
    """Return the matrix that differentiates a line of samples, per pixel of the thumbnail."""
    return np.asarray(np.gradient(np.eye(side), LAST_PIXEL / (side - 1), axis=0), np.float32)


def _alignment_step(first: Array, second: Array) -> Array:
    """Return the Gauss-Newton change of the offsets."""
    count, side = first.shape[:2]
    mean, ramp = (first + second) / 2, np.linspace(0, 1, side, dtype=np.float32)
    effects = np.empty((count, 4, side, side), np.float32)
    for end, reach in enumerate((1 - ramp, ramp)):
        move = reach[:, None] * _slope(side)
        np.matmul(move, mean, out=effects[:, end])
        np.matmul(mean, move.T.copy(), out=effects[:, 2 + end])
    lines = effects.reshape(count, 4, side * side)
    # The step is damped, because stripes say nothing of a move along them.
    damping = 1e-4 * (_dot(mean, mean) + 1)[:, None, None] * np.eye(4)
    curvature = np.vecdot(lines[:, :, None], lines[:, None]) + damping
    step = np.linalg.solve(curvature, lines @ (second - first).reshape(count, side * side, 1))
    # Differences of neighbours understate slopes, so a whole step would overshoot.
    return np.asarray(0.8 * step.reshape(count, 2, 2), np.float32)


def _compare(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the mismatch, from 0 for equal to 1 for unrelated, and the share that has texture.

    Each patch counts alike, and within it each direction, so that a strong edge that both
    have cannot outweigh the faint grain in which they differ.
    """
    different = _structure_tensor((first - second) / 2)
    down, across, mixed = whole = _structure_tensor((first + second) / 2) + different

    def share(part: Array) -> Array:
        """Return the trace of `part` times the inverse of the whole with its noise."""
        rows, columns = down + NOISE_SLOPE**2, across + NOISE_SLOPE**2
        trace = part[0] * columns + part[1] * rows - 2 * part[2] * mixed
        return np.asarray((trace / (rows * columns - mixed**2)).mean((1, 2)))

    middle, spread = (down + across) / 2, np.sqrt((down - across) ** 2 / 4 + mixed**2)
    weak, strong = middle - spread, middle + spread
    texture = (weak / (weak + strong / 10 + NOISE_SLOPE**2)).mean((1, 2))
    return 2 * share(different) / (share(whole) + 1e-6), texture


def _structure_tensor(detail: Array) -> Array:
    """Return each patch's structure tensor: the mean products of the slopes down and across."""
    down, across = _slope(SIDE) @ detail, detail @ _slope(SIDE).T.copy()
    pooling = np.eye(SIDE // PATCH_SIDE, dtype=np.float32).repeat(PATCH_SIDE, axis=0) / PATCH_SIDE
    products = (down * down, across * across, down * across)
    return np.stack([pooling.T.copy() @ product @ pooling for product in products])

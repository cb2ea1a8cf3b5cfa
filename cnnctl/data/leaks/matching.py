"""Whether two sketches show one picture: lay one on the other, then compare the fine detail."""

from functools import cache
from itertools import product

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.sketches import SIDE

LAST = SIDE - 1
STEPS_PER_PIXEL = 16
LARGEST_CROP = 0.16 * SIDE
COARSE, FINE = (16, 1.3), (SIDE, 0.6)
"""The side of a grid of samples, and the blur of each in pixels of the sketch."""
STAGES = ((COARSE, 0.45), (COARSE, 0.7), (COARSE, 0.85), (FINE, 0.7))
"""The steps of alignment, and the correlation that a pair needs to go on."""
PATCH = 4
NOISE = 1.0
"""A slope of fewer grey levels per pixel may come from compression, and counts little."""
ROUNDING = 3
"""The root mean square, in grey levels, by which saving a picture again changes its sketch."""
MIN_TEXTURE = 0.03
"""A ramp, an edge or a dot has less."""
OUTSTANDING = 25
"""The prominence of a pair that is far closer than look-alikes are."""
TURNS = np.array(list(product((False, True), repeat=3)))
"""The quarter turns and their mirror images: whether to transpose, flip rows and flip columns."""


def turned(picture: Array, turn: int) -> Array:
    transposed, upside_down, mirrored = TURNS[turn]
    picture = picture.T if transposed else picture
    return picture[:: -1 if upside_down else 1, :: -1 if mirrored else 1]


def match_sketches(
    first: Array, second: Array, offsets: Array, prominence: Array, smooth_too: bool
) -> tuple[Array, Array]:
    """The indices of the pairs of sketches that match, and the offsets that align those pairs.

    `offsets` is [pair, axis, start or end]: a guess at how many pixels later the first shows
    what the second does.
    `prominence` is how many times nearer the two are to each other than to the crowd around them.
    With `smooth_too`, pictures without fine detail match if they are all but equal.
    """
    chosen = np.arange(len(first))
    first, second = first.astype(np.float32), second.astype(np.float32)
    for grid, least in STAGES:
        one, other = _overlaps(first, second, offsets, *grid)
        kept = _dot(one, other) > least * _dot(one, one)
        first, second, chosen = first[kept], second[kept], chosen[kept]
        offsets = offsets[kept] + _alignment_step(one[kept], other[kept])
        offsets = offsets.clip(-LARGEST_CROP, LARGEST_CROP)
    mismatch, texture = _compare(*_overlaps(first, second, offsets, *FINE))
    matches = mismatch < _tolerance(texture, prominence[chosen])
    if smooth_too:
        is_equal = _dot(first - second, first - second) < (ROUNDING * SIDE) ** 2
        matches |= is_equal & (texture > MIN_TEXTURE) & (prominence[chosen] > OUTSTANDING)
    return chosen[matches], offsets[matches]


def compare_tiles(first: Array, second: Array) -> tuple[float, float]:
    """The mismatch of the median pair of tiles, and that of the few patches that differ most."""
    offsets = np.zeros((len(first), 2, 2), np.float32)
    for grid in (COARSE, COARSE, FINE):
        offsets += _alignment_step(*_overlaps(first, second, offsets, *grid))
        offsets = offsets.clip(-LARGEST_CROP, LARGEST_CROP)
    one, other = _overlaps(first, second, offsets, *FINE)
    different, shared = (_structure((one + sign * other) / 2)[:2].sum(0) for sign in (-1, 1))
    by_patch = 2 * different / (different + shared + (2 * NOISE) ** 2)
    return float(np.median(_compare(one, other)[0])), float(np.sort(by_patch, axis=None)[-3])


def _tolerance(texture: Array, prominence: Array) -> Array:
    """The mismatch that a copy may have: the more, the less likely a match is by chance.

    Plain outlines such as digits often match by chance, so they must stand out from the crowd.
    The figures part the copies from the look-alikes of `benchmarks/near_copies.py`.
    """
    evidence = texture + 0.1 * np.log(np.maximum(prominence, 1))
    by_evidence = np.interp(evidence, [0.38, 0.52, 0.62, 0.85], [0, 0.1, 0.33, 0.42])
    by_texture = np.interp(texture, [0.25, 0.38], [0, 0.08])
    return np.where(texture > 0.06, np.maximum(by_evidence, by_texture), 0)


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
    """The detail of the part that both show, at equal contrast."""
    details = []
    for sketches, later in ((first, offsets), (second, -offsets)):
        starts, ends = np.maximum(later[..., 0], 0), LAST + np.minimum(later[..., 1], 0)
        matrices = sampling(starts, ends, side, blur)
        part = matrices[:, 0] @ sketches @ np.ascontiguousarray(matrices[:, 1].mT)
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
    """The matrix that differentiates a line of samples, per pixel of the sketch."""
    return np.asarray(np.gradient(np.eye(side), LAST / (side - 1), axis=0), np.float32)


def _alignment_step(first: Array, second: Array) -> Array:
    """The Gauss-Newton change of the offsets."""
    count, side = first.shape[:2]
    mean, ramp = (first + second) / 2, np.linspace(0, 1, side, dtype=np.float32)
    effects = np.empty((count, 4, side, side), np.float32)
    for end, reach in enumerate((1 - ramp, ramp)):
        move = reach[:, None] * _slope(side)
        np.matmul(move, mean, out=effects[:, end])
        np.matmul(mean, move.T.copy(), out=effects[:, 2 + end])
    lines = effects.reshape(count, 4, side * side)
    # Damped, because stripes say nothing of a move along them.
    damping = 1e-4 * (_dot(mean, mean) + 1)[:, None, None] * np.eye(4)
    curvature = np.vecdot(lines[:, :, None], lines[:, None]) + damping
    step = np.linalg.solve(curvature, lines @ (second - first).reshape(count, side * side, 1))
    # Differences of neighbours understate slopes, so a whole step would overshoot.
    return np.asarray(0.8 * step.reshape(count, 2, 2), np.float32)


def _compare(first: Array, second: Array) -> tuple[Array, Array]:
    """The mismatch, from 0 for equal to 1 for unrelated, and about what share has texture.

    Each patch counts alike, and within it each direction, so that a strong edge that both
    have cannot outweigh the faint grain in which they differ.
    """
    different = _structure((first - second) / 2)
    down, across, mixed = whole = _structure((first + second) / 2) + different

    def share(part: Array) -> Array:
        """The trace of `part` times the inverse of the whole with its noise."""
        rows, columns = down + NOISE**2, across + NOISE**2
        trace = part[0] * columns + part[1] * rows - 2 * part[2] * mixed
        return np.asarray((trace / (rows * columns - mixed**2)).mean((1, 2)))

    middle, spread = (down + across) / 2, np.sqrt((down - across) ** 2 / 4 + mixed**2)
    weak, strong = middle - spread, middle + spread
    texture = (weak / (weak + strong / 10 + NOISE**2)).mean((1, 2))
    return 2 * share(different) / (share(whole) + 1e-6), texture


def _structure(detail: Array) -> Array:
    """The structure tensor of each patch: the mean products of the slopes down and across."""
    down, across = _slope(SIDE) @ detail, detail @ _slope(SIDE).T.copy()
    pooling = np.eye(SIDE // PATCH, dtype=np.float32).repeat(PATCH, axis=0) / PATCH
    products = (down * down, across * across, down * across)
    return np.stack([pooling.T.copy() @ product @ pooling for product in products])

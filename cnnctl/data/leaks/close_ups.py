"""Checking a match of two sketches on the pictures themselves, at a size that shows a crack.

Parts in a fixed pose have the same sketch, and only their grain and their flaws tell them apart.
"""

from enum import IntEnum

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.leaks.matching import compare_tiles, turned
from cnnctl.data.leaks.near_copies import Match
from cnnctl.data.leaks.sketches import SIDE, in_grey, sketch_pictures, unit_range

MIN_SIDE, MAX_SIDE = 80, 512
"""The sketch of a smaller picture already shows what there is, and a larger one is shrunk."""
MAX_MISMATCH = 0.25
"""Of the median tile. Heavy JPEG compression stays below it, and another grain above."""
MAX_LOCAL_MISMATCH = 0.35
"""Of the patches that differ most."""
MAX_SKETCH_CHANGE = 8
"""In grey levels. A file whose sketch has changed by more holds another picture by now."""


class Likeness(IntEnum):
    SIMILAR = 0
    """Only the outlines agree."""
    SAME_SUBJECT = 1
    """The fine grain agrees too, but one has something that the other lacks, such as a caption."""
    SAME_PICTURE = 2


def read_close_up(path: str, sketch: Array) -> Array | None:
    """The picture that the sketch was made of, unless it is small, gone or has been replaced."""
    from cnnctl.data.images.pictures import PictureRule, decode, inspect

    try:
        facts = inspect(path)
        if min(facts.height, facts.width) < MIN_SIDE:
            return None
        sides = min(facts.height, MAX_SIDE), min(facts.width, MAX_SIDE)
        shape, is_deep = (*sides, facts.shown or facts.bands), facts.level is not None
        rule = PictureRule(shape, "stretch", deep=False, measured=is_deep, bands=not facts.shown)
        picture = decode(path, rule)[0]
    except InputError:
        return None
    change = np.abs(sketch_pictures([picture[None]])[0] - sketch.astype(int)).mean()
    return picture if change < MAX_SKETCH_CHANGE else None


def likeness(first: Array | None, second: Array | None, match: Match) -> Likeness:
    """Of two [height, width, channels] pictures. Without both, their sketches decide."""
    if first is None or second is None:
        return Likeness.SAME_PICTURE
    side = min(*first.shape[:2], *second.shape[:2])
    if side < MIN_SIDE:
        return Likeness.SAME_PICTURE
    first, second = _equally_clipped(first, second)
    across = max(2, min(side, MAX_SIDE) // (2 * SIDE))  # at half size, compression leaves little
    typical, local = compare_tiles(
        _tiles(first, match.offsets, across),
        _tiles(turned(second, match.turn), -match.offsets, across),
    )
    if typical > MAX_MISMATCH:
        return Likeness.SIMILAR
    return Likeness.SAME_SUBJECT if local > MAX_LOCAL_MISMATCH else Likeness.SAME_PICTURE


def _equally_clipped(first: Array, second: Array) -> list[Array]:
    """Both in grey, without the highlights that a brighter copy has lost in either."""
    pictures = [unit_range(each[None].astype(np.float32))[0] for each in (first, second)]
    if first.shape[2] == second.shape[2]:
        samples = [each[::3, ::3] for each in pictures]
        clipped = np.max([(each > 0.98).mean((0, 1)) for each in samples], axis=0)
        for picture, sample in zip(pictures, samples, strict=True):
            tops = [np.quantile(sample[..., band], 1 - share) for band, share in enumerate(clipped)]
            np.minimum(picture, tops, out=picture)
    return [in_grey(picture) for picture in pictures]


def _tiles(grey: Array, offsets: Array, across: int) -> Array:
    """The part that both pictures show, from 0 to 255, cut into tiles of a sketch's size."""
    from PIL import Image

    top, left = np.maximum(offsets[:, 0], 0) / SIDE * grey.shape
    bottom, right = (1 + np.minimum(offsets[:, 1], 0) / SIDE) * grey.shape
    size, box = (across * SIDE, across * SIDE), (left, top, right, bottom)
    shared = np.asarray(Image.fromarray(grey).resize(size, Image.Resampling.BILINEAR, box))
    shared = 255 * unit_range(shared[None, ..., None])
    return shared.reshape(across, SIDE, across, SIDE).swapaxes(1, 2).reshape(-1, SIDE, SIDE)

"""Checking at a higher resolution whether two pictures with matching thumbnails are copies.

Photos of different machine parts in one pose have the same thumbnail, and only fine texture and
defects tell them apart. A close-up is a picture at that higher resolution.
"""

from enum import IntEnum

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.leaks.alignment import apply_turn, compare_tiles
from cnnctl.data.leaks.near_copies import Match
from cnnctl.data.leaks.thumbnails import SIDE, make_thumbnails, to_grey, to_unit_range

MIN_SIDE, MAX_SIDE = 80, 512
"""The thumbnail of a smaller picture already shows what there is, and a larger one is shrunk."""
MAX_MISMATCH = 0.25
"""The limit on the median tile's mismatch.

JPEG compression stays below it, but not another grain.
"""
MAX_LOCAL_MISMATCH = 0.35
"""The limit on the mismatch of the patches that differ most. A crack or a caption exceeds it."""
MAX_THUMBNAIL_CHANGE = 8
"""A file whose thumbnail has changed by more grey levels holds another picture by now."""


class Likeness(IntEnum):
    """How far two pictures with matching thumbnails agree at a closer look."""

    SIMILAR = 0
    """Only the outlines agree."""
    SAME_SUBJECT = 1
    """The fine grain agrees too, but one has something that the other lacks, such as a caption."""
    SAME_PICTURE = 2


def read_close_up(path: str, thumbnail: Array) -> Array | None:
    """Return the picture that the thumbnail was made of, unless it is small, gone or replaced."""
    from cnnctl.data.images.pictures import PictureRule, decode, inspect

    try:
        facts = inspect(path)
        if min(facts.height, facts.width) < MIN_SIDE:
            return None
        size = min(facts.height, MAX_SIDE), min(facts.width, MAX_SIDE)
        shape, is_deep = (*size, facts.shown or facts.bands), facts.level is not None
        rule = PictureRule(shape, "stretch", deep=False, measured=is_deep, bands=not facts.shown)
        picture = decode(path, rule)[0]
    except InputError:
        return None
    change = np.abs(make_thumbnails([picture[None]])[0] - thumbnail.astype(int)).mean()
    return picture if change < MAX_THUMBNAIL_CHANGE else None


def compare_close_ups(first: Array | None, second: Array | None, match: Match) -> Likeness:
    """Compare two [height, width, channels] pictures. If one is missing, the match stands."""
    if first is None or second is None:
        return Likeness.SAME_PICTURE
    side = min(*first.shape[:2], *second.shape[:2])
    if side < MIN_SIDE:
        return Likeness.SAME_PICTURE
    first, second = _equally_clipped(first, second)
    # They are compared at half their size, where compression leaves few traces.
    across = max(2, min(side, MAX_SIDE) // (2 * SIDE))
    typical, local = compare_tiles(
        _tiles(first, match.offsets, across),
        _tiles(apply_turn(second, match.turn), -match.offsets, across),
    )
    if typical > MAX_MISMATCH:
        return Likeness.SIMILAR
    return Likeness.SAME_SUBJECT if local > MAX_LOCAL_MISMATCH else Likeness.SAME_PICTURE


def _equally_clipped(first: Array, second: Array) -> list[Array]:
    """Return both in grey, without the highlights that either has lost by being brightened."""
    pictures = [to_unit_range(each[None].astype(np.float32))[0] for each in (first, second)]
    if first.shape[2] == second.shape[2]:
        samples = [each[::3, ::3] for each in pictures]
        clipped = np.max([(each > 0.98).mean((0, 1)) for each in samples], axis=0)
        for picture, sample in zip(pictures, samples, strict=True):
            tops = [np.quantile(sample[..., band], 1 - share) for band, share in enumerate(clipped)]
            np.minimum(picture, tops, out=picture)
    return [to_grey(picture) for picture in pictures]


def _tiles(grey: Array, offsets: Array, across: int) -> Array:
    """Cut the region that both pictures show into tiles of a thumbnail's size and range."""
    from PIL import Image

    top, left = np.maximum(offsets[:, 0], 0) / SIDE * grey.shape
    bottom, right = (1 + np.minimum(offsets[:, 1], 0) / SIDE) * grey.shape
    size, box = (across * SIDE, across * SIDE), (left, top, right, bottom)
    shared = np.asarray(Image.fromarray(grey).resize(size, Image.Resampling.BILINEAR, box))
    shared = 255 * to_unit_range(shared[None, ..., None])
    return shared.reshape(across, SIDE, across, SIDE).swapaxes(1, 2).reshape(-1, SIDE, SIDE)

"""Recognising masks of a few strokes, in which 0 means "not labelled" and is no class.

Programs such as ilastik and napari save them. They are told from masks of thin objects by the
pictures: an object differs from the ground beside it, and a stroke through a region does not.

The ground is the area that a mask leaves at 0. A `MaskCoding` lists each class's value (its mark).
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, thinned
from cnnctl.core.errors import InputError
from cnnctl.data.images.pictures import decode_unscaled, inspect
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.reading import read_mask
from cnnctl.program.primitives import VOID

MAX_COMPARED = 12
MAX_PIXELS = 25_000_000
"""Larger pictures are not decoded for this check."""
MAX_ROWS = 200
"""This many rows of a picture show how much its ground varies."""
MIN_THIN_SHARE = 0.75
"""At least this share of the masks must be thin."""
MAX_MARKED_SHARE = 0.3
"""Strokes cover less than this share of a picture."""
MAX_WIDTH = 0.08
"""Their mean width is less than this share of the picture's shorter side."""
MAX_AGREEMENT = 0.3
"""Across a stroke's outline, rises in brightness and falls differ by less than this share."""
MAX_CONTRAST = 1.5
"""The changes there are less than this multiple of those within the ground."""
MIN_CROSSINGS = 30
"""A shorter outline says too little about its contrast."""


def refuse_strokes(masks: Sequence[Mask], coding: MaskCoding) -> None:
    """Stop if the masks are thin, and one of their classes looks like the ground beside it."""
    # Strokes need two classes besides the ground.
    if len(coding.classes) < 3 or coding.marks[0] not in (0, "transparent"):
        return
    usable = [mask for mask in masks if mask.shapes is None and math.prod(mask.size) < MAX_PIXELS]
    sample = [(mask, read_mask(mask, coding)) for mask in thinned(usable, MAX_COMPARED)]
    thin = [(mask, classes) for mask, classes in sample if _is_thin(classes)]
    if len(thin) < MIN_THIN_SHARE * len(sample):
        return
    votes = defaultdict(list)
    for mask, classes in thin:
        with suppress(InputError):  # Unreadable pictures are reported later, when all are read.
            picture = decode_unscaled(mask.picture, inspect(mask.picture), mask.size)
            for index, is_unseen in _blends_in(picture.astype(np.float32), classes).items():
                votes[coding.classes[index]].append(is_unseen)
    if unseen := [name for name, own in votes.items() if 2 * sum(own) > len(own)]:
        raise InputError(
            f"the masks look like strokes on a ground that nobody has labelled, since class "
            f"{unseen[0]} looks like the {coding.classes[0]} beside it; to learn from the strokes "
            f'alone, give --void {coding.classes[0]} or "void": ["{coding.classes[0]}"] in `data`; '
            "if the ground is a class, give any other value, such as 255",
            file=Path(usable[0].files[0]).parent,
        )


def _is_thin(classes: Array) -> bool:
    """Return whether little is marked, and that in narrow shapes."""
    is_marked = classes > 0
    outline = sum(np.count_nonzero(np.diff(is_marked, axis=axis)) for axis in (0, 1))
    width = 2 * is_marked.sum() / max(outline, 1)
    return bool(is_marked.mean() < MAX_MARKED_SHARE and width < MAX_WIDTH * min(classes.shape))


def _blends_in(picture: Array, classes: Array) -> dict[int, bool]:
    """Return for each class with a long enough outline whether it looks like the ground there."""
    ground = classes == 0
    rows = slice(None, None, 1 + len(ground) // MAX_ROWS)
    usual = _median_size((picture[rows, 3:] - picture[rows, :-3])[ground[rows, 3:]])
    flags = {}
    for index in np.unique(classes[~ground & (classes != VOID)]).tolist():
        if len(changes := _changes(picture, classes == index, ground)) >= MIN_CROSSINGS:
            is_faint = _median_size(changes) <= MAX_CONTRAST * usual
            flags[index] = is_faint and np.abs(np.sign(changes).mean(axis=0)).max() < MAX_AGREEMENT
    return flags


def _changes(picture: Array, inside: Array, ground: Array) -> Array:
    """Return [crossings, channels]: how the picture changes from a class to the ground beside it.

    The pixels compared lie three apart, so that a soft edge or a loose outline is still crossed.
    """
    changes = []
    for turns in range(4):
        values, here, there = (np.rot90(each, turns) for each in (picture, inside, ground))
        is_crossing = here[:-3] & there[3:]
        changes.append(values[3:][is_crossing] - values[:-3][is_crossing])
    return np.concatenate(changes)


def _median_size(changes: Array) -> float:
    return float(np.median(np.abs(changes).sum(axis=1)))

"""Telling which way up a mask lies, by how well its outlines follow the edges in its picture."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.images.pictures import PictureRule, decode, inspect
from cnnctl.data.images.raster import upright
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.mask_files import load
from cnnctl.data.masks.reading import cover_of
from cnnctl.data.tiles.geometry import resized_mask

SIZE = (96, 96)


def evidence_for_turn(picture: str, mask: Mask, turn: int) -> float:
    """The log of how much stronger the picture's edges are under the outlines of the turned mask.

    It is 0 if that cannot be told. Unreadable files are reported later, when all are read.
    """
    try:
        facts = inspect(picture)
        shape = (*SIZE, facts.shown or facts.bands)
        rule = PictureRule(shape, "stretch", deep=False, measured=True, bands=not facts.shown)
        edges = _steps(decode(picture, rule)[0])
        marks = resized_mask(_marks(mask), SIZE)[..., None]
    except InputError:
        return 0
    outlines = [_steps(upright(marks, each)) > 0 for each in (turn, 1)]
    turned, unturned = (edges[outline].sum() for outline in outlines)
    return float(np.log(turned / unturned)) if turned and unturned else 0


def _marks(mask: Mask) -> Array:
    """A number for each pixel, which changes at the outlines."""
    if mask.shapes is None:
        return load(mask.files[0]).pixels
    marks = np.zeros(mask.size, np.int32)
    for number, shape in enumerate(mask.shapes, 1):
        marks[cover_of(shape, mask)] = number
    return marks


def _steps(values: Array) -> Array:
    """The size of the change from each pixel to the next one down, and then across."""
    values = values.astype(np.float64)
    changes = (np.abs(np.diff(values, axis=axis)).sum(axis=2).ravel() for axis in (0, 1))
    return np.concatenate(list(changes))

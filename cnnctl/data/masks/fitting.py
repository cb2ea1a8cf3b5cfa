"""Whether a mask has its picture's size, and which way up it lies."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.raster import FIRST_SIDEWAYS
from cnnctl.data.masks.alignment import evidence_for_turn
from cnnctl.data.masks.mask import Mask

MAX_COMPARED = 24
MIN_EVIDENCE = 0.1
"""The outlines decide if the edges under them are about a tenth stronger one way than the other."""


class Fit(NamedTuple):
    mask: Mask
    turns: tuple[int, ...]
    """The orientations under which it fits: 1, its picture's, or both."""
    is_telling: bool
    """Whether its size shows if it was drawn on the upright picture or on the stored one."""


def fit_masks(images: ImageFiles, masks: list[Mask | str], reporter: Reporter) -> list[Mask | str]:
    """Each mask with its size and turn, or else what is wrong."""
    fits = [
        _fit(path, mask) if isinstance(mask, Mask) else mask
        for path, mask in zip(images.paths(), masks, strict=True)
    ]
    named = [(n, fit) for n, fit in zip(images.names, fits, strict=True) if isinstance(fit, Fit)]
    # One program made all of them, so those whose size tells speak for the others.
    votes = [fit.turns != (1,) for _, fit in named if fit.is_telling]
    are_stored = 2 * sum(votes) > len(votes)
    unsure = [name for name, fit in named if len(fit.turns) > 1]
    if unsure and len(set(votes)) != 1:
        evidence = _evidence_for_stored(images, fits)
        are_stored = evidence > 0 if abs(evidence) >= MIN_EVIDENCE else are_stored
        reporter.notice(
            f"{images}: EXIF turns {counted(len(unsure), 'picture')} but not their masks, which "
            f"fit either way and are taken to match the picture as it is "
            f"{'stored' if are_stored else 'shown'}: {listing(unsure, 3)}"
        )
    return [
        replace(fit.mask, turn=fit.turns[-are_stored]) if isinstance(fit, Fit) else fit
        for fit in fits
    ]


def _evidence_for_stored(images: ImageFiles, fits: list[Fit | str]) -> float:
    """The mean, over some of the masks that fit either way, of what their outlines say."""
    unsure = [
        (path, fit)
        for path, fit in zip(images.paths(), fits, strict=True)
        if isinstance(fit, Fit) and len(fit.turns) > 1
    ]
    some = unsure[:: math.ceil(len(unsure) / MAX_COMPARED)]
    found = [evidence_for_turn(path, fit.mask, fit.turns[1]) for path, fit in some]
    return fmean([each for each in found if each] or [0])


def _fit(path: str, mask: Mask) -> Fit | str:
    try:
        picture = read_header(path)
        headers = [read_header(file) for file in mask.files if mask.shapes is None]
    except InputError as error:
        return error.message if error.file == path else f"{_name(error.file)} {error.message}"
    sizes = [header.size for header in headers] or [mask.size if all(mask.size) else picture.size]
    is_sideways = picture.orientation >= FIRST_SIDEWAYS
    ways = {1: picture.size}
    if all(header.orientation == 1 for header in headers):
        ways[picture.orientation] = picture.size[::-1] if is_sideways else picture.size
    turns = tuple(turn for turn, size in ways.items() if set(sizes) == {size})
    if not turns:
        file, size = next((f, s) for f, s in zip(mask.files, sizes, strict=True) if s != ways[1])
        return (
            f"is {picture.size[1]} × {picture.size[0]} pixels, but its mask {_name(file)} is "
            f"{size[1]} × {size[0]}"
        )
    return Fit(replace(mask, size=picture.size), turns, len(ways) > len(turns))


def _name(path: Path | str | None) -> str:
    return Path(path or "").name

"""Checking that masks have their pictures' sizes, and finding which way up they lie.

EXIF may turn a picture whose mask has no EXIF. The mask was then drawn either on the picture as it
is stored or as it is shown, depending on the labelling program.
"""

from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, thinned
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.pictures import decode_unscaled, inspect
from cnnctl.data.images.raster import turned_size, upright
from cnnctl.data.masks.annotations import is_annotation_name
from cnnctl.data.masks.mask import Mask, resized_mask
from cnnctl.data.masks.mask_files import load

COMPARED_SIZE = (96, 96)
MAX_COMPARED = 24
MIN_EVIDENCE = 0.1
"""The outlines decide if the edges under them are about a tenth stronger one way than the other."""


class _SizeFit(NamedTuple):
    """The ways in which a mask's size fits its picture."""

    mask: Mask
    turns: tuple[int, ...]
    """The orientations under which the mask fits: 1, its picture's, or both in that order."""
    is_decisive: bool
    """Whether the size rules out one of two orientations."""


def fit_masks(images: ImageFiles, masks: list[Mask | str], reporter: Reporter) -> list[Mask | str]:
    """Return each mask with its size and EXIF orientation filled in.

    In the lists, a string in place of a mask says why that picture has no usable one.
    """
    results = [
        _fit(path, mask) if isinstance(mask, Mask) else mask
        for path, mask in zip(images.paths(), masks, strict=True)
    ]
    fits = {
        n: fit for n, fit in zip(images.names, results, strict=True) if isinstance(fit, _SizeFit)
    }
    # One program made all masks, so those whose size decides vote for the others.
    votes = [fit.turns != (1,) for fit in fits.values() if fit.is_decisive]
    are_stored = 2 * sum(votes) > len(votes)
    unsure = {name: fit for name, fit in fits.items() if len(fit.turns) > 1}
    if unsure and len(set(votes)) != 1:
        some = thinned(list(unsure.values()), MAX_COMPARED)
        evidence = fmean([each for each in map(_evidence_for_turn, some) if each] or [0])
        if abs(evidence) >= MIN_EVIDENCE:
            are_stored = evidence > 0
        reporter.notice(
            f"{images}: EXIF turns {counted(len(unsure), 'picture')} but not their masks, which "
            f"fit either way and are taken to match the picture as it is "
            f"{'stored' if are_stored else 'shown'}: {listing(list(unsure), 3)}"
        )
    choice = -1 if are_stored else 0
    return [
        replace(fit.mask, turn=fit.turns[choice]) if isinstance(fit, _SizeFit) else fit
        for fit in results
    ]


def _fit(path: str, mask: Mask) -> _SizeFit | str:
    """Return the orientations in which a mask fits its picture, or why it fits in none."""
    try:
        picture = read_header(path)
        headers = [read_header(file) for file in mask.files if not is_annotation_name(file)]
    except InputError as error:
        prefix = "" if error.file == path else f"{Path(error.file or '').name} "
        return prefix + error.message
    fitted = replace(mask, size=picture.size, picture=path)
    if mask.is_upright and not headers:
        return _SizeFit(fitted, (1,), is_decisive=False)
    sizes = [header.size for header in headers] or [mask.size if all(mask.size) else picture.size]
    expected = {1: picture.size}
    if all(header.orientation == 1 for header in headers):
        expected[picture.orientation] = turned_size(picture.size, picture.orientation)
    turns = tuple(turn for turn, size in expected.items() if set(sizes) == {size})
    if not turns:
        index = next(index for index, size in enumerate(sizes) if size != picture.size)
        return (
            f"is {picture.size[1]} × {picture.size[0]} pixels, but its mask "
            f"{Path(mask.files[index]).name} is {sizes[index][1]} × {sizes[index][0]}"
        )
    return _SizeFit(fitted, turns, len(turns) < len(expected))


def _evidence_for_turn(fit: _SizeFit) -> float:
    """Return how much stronger the picture's edges are under the outlines of the turned mask.

    The result is the log of a ratio, or 0 if it cannot be measured.
    """
    mask = fit.mask
    numbers = cycle(range(1, 256))
    try:
        edges = _steps(decode_unscaled(mask.picture, inspect(mask.picture), COMPARED_SIZE))
        is_image = mask.shapes is None
        marks = load(mask.files[0]).pixels if is_image else mask.draw(lambda _: next(numbers))
    except InputError:  # Unreadable files are reported later, when all are read.
        return 0
    marks = resized_mask(marks, COMPARED_SIZE)[..., None]
    unturned, turned = (edges[_steps(upright(marks, turn)) > 0].sum() for turn in fit.turns)
    return float(np.log(turned / unturned)) if turned and unturned else 0


def _steps(values: Array) -> Array:
    """Return the size of the change from each pixel to the one below it and the one beside it."""
    values = values.astype(np.float64)
    changes = [np.abs(np.diff(values, axis=axis)).sum(axis=2).ravel() for axis in (0, 1)]
    return np.concatenate(changes)

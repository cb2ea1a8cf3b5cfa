"""Counting the marks in mask files, and deciding whether a palette's indices or colours count."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.coding import Form
from cnnctl.data.masks.edges import MANY_BLENDS, is_flat
from cnnctl.data.masks.mask_files import MaskFile, load

MAX_BLENDS_COUNTED = 256
"""Blurring makes thousands of colours. Of those without flat pixels, only the commonest count."""


@dataclass(frozen=True)
class MarkCounts:
    """The marks in one mask file. The lists have one entry for each."""

    path: str
    form: Form
    is_lossy: bool
    area: int
    keys: list[int]
    indices: list[int]
    """Each key's index in the palette, or without a palette the number that the file holds."""
    pixels: list[int]
    flat: list[int]
    """How many of each key's pixels equal all their neighbours."""
    no_data: int | None
    """The one of `indices` that the file declares as no data."""

    @property
    def no_data_keys(self) -> set[int]:
        pairs = zip(self.keys, self.indices, strict=True)
        return {key for key, index in pairs if index == self.no_data}


class MarkTotals(NamedTuple):
    """The pixel counts of each key in several files, with the most flat pixels first."""

    keys: Array
    pixels: Array
    flat: Array


def census_of(path: str) -> MarkCounts:
    """Read a mask file and count its marks."""
    file = load(path)
    return count_marks(path, file, is_flat(file.pixels))


def count_marks(path: str, file: MaskFile, flat_pixels: Array) -> MarkCounts:
    """Count a file's marks, given flags for the pixels that count as flat."""
    pixels = file.count()
    flat = file.count(flat_pixels)
    kept = np.flatnonzero(pixels)  # A mask may be nothing but gaps.
    if file.form == "colour":
        commonest = kept[np.argsort(-pixels[kept].astype(int))[:MAX_BLENDS_COUNTED]]
        kept = np.union1d(commonest, np.flatnonzero(flat))
    columns = (each[kept].astype(int).tolist() for each in (file.keys, file.values, pixels, flat))
    keys, indices, counts, flat_counts = columns
    area = int(pixels.sum())
    return MarkCounts(
        path, file.form, file.is_lossy, area, keys, indices, counts, flat_counts, file.no_data
    )


def total_counts(files: Iterable[MarkCounts]) -> MarkTotals:
    """Add up the counts of several files."""
    pixels: Counter[int] = Counter()
    flat: Counter[int] = Counter()
    for file in files:
        for key, count, flat_count in zip(file.keys, file.pixels, file.flat, strict=True):
            pixels[key] += count
            flat[key] += flat_count
    keys = sorted(pixels, key=lambda key: (-flat[key], -pixels[key]))
    return MarkTotals(
        np.array(keys, np.int64),
        np.array([pixels[key] for key in keys]),
        np.array([flat[key] for key in keys]),
    )


def keyed_by_index(files: list[MarkCounts]) -> tuple[list[MarkCounts], dict[int, int]]:
    """Return the files with palette indices as their keys, and the colour of each index.

    If the colours and not the indices mark the classes, the files are unchanged and the palette is
    empty.
    """
    with_palette = [file for file in files if file.form == "palette"]
    entries = {pair for file in with_palette for pair in zip(file.indices, file.keys, strict=True)}
    palette = dict(sorted(entries))
    colours = {colour for _, colour in entries}
    # An index has several colours if each file's palette was fitted to it, as in GIFs. It also has
    # if each file got random colours, but then hardly any colour recurs.
    is_random = len(files) > 3 and len(colours) >= len(palette) + len(files) - 1
    is_reordered = len(palette) < len(entries) and not is_random
    is_plain_grey = all(index == colour for index, colour in entries)
    is_blurred = any(
        len(file.keys) > MANY_BLENDS and 2 * file.flat.count(0) > len(file.keys) for file in files
    )
    if is_reordered or is_plain_grey or is_blurred:
        return files, {}
    index_of = {colour: index for index, colour in palette.items()}
    rekeyed = []
    for file in files:
        if file.form == "palette":
            rekeyed.append(replace(file, keys=file.indices))
        elif file.form != "colour" and not file.is_lossy and palette.keys() >= set(file.keys):
            rekeyed.append(file)
        elif colours.issuperset(file.keys):
            rekeyed.append(replace(file, keys=[index_of[key] for key in file.keys]))
        else:
            return files, {}
    return rekeyed, palette

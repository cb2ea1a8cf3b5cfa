"""What one mask file holds, and what many hold together."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.coding import Form
from cnnctl.data.masks.edges import is_flat
from cnnctl.data.masks.mask_files import Stored, load

COMMONEST = 256


@dataclass(frozen=True)
class Census:
    path: str
    form: Form
    is_lossy: bool
    area: int
    keys: list[int]
    indices: list[int]
    """Of each key in the palette; without one, the numbers that the file holds."""
    pixels: list[int]
    flat: list[int]
    """How many of each key's pixels equal all their neighbours."""
    no_data: int | None
    """The one of `indices` that the file declares as no data."""

    @property
    def no_data_keys(self) -> set[int]:
        return {
            key for key, index in zip(self.keys, self.indices, strict=True) if index == self.no_data
        }


class Tally(NamedTuple):
    """Of several files, the flattest key first."""

    keys: Array
    pixels: Array
    flat: Array


def census_of(path: str) -> Census:
    stored = load(path)
    return count_marks(path, stored, is_flat(stored.pixels))


def count_marks(path: str, stored: Stored, flags: Array) -> Census:
    """`flags` are the pixels that count as flat."""
    table = np.stack([stored.keys, stored.values, stored.count(), stored.count(flags)]).astype(int)
    table = table[:, table[2] > 0]  # a mask may be nothing but gaps
    if stored.form == "colour":  # blurring makes thousands of colours, of which a few tell enough
        is_kept = table[3] > 0
        is_kept[np.argsort(-table[2])[:COMMONEST]] = True
        table = table[:, is_kept]
    area = stored.pixels.size - (0 if stored.gaps is None else np.count_nonzero(stored.gaps))
    keys, indices, pixels, flat = table.tolist()
    return Census(
        path, stored.form, stored.is_lossy, int(area), keys, indices, pixels, flat, stored.no_data
    )


def tally(files: Iterable[Census]) -> Tally:
    pixels: Counter[int] = Counter()
    flat: Counter[int] = Counter()
    for file in files:
        for key, count, inner in zip(file.keys, file.pixels, file.flat, strict=True):
            pixels[key] += count
            flat[key] += inner
    keys = sorted(pixels, key=lambda key: (-flat[key], -pixels[key]))
    return Tally(
        np.array(keys, np.int64),
        np.array([pixels[key] for key in keys]),
        np.array([flat[key] for key in keys]),
    )

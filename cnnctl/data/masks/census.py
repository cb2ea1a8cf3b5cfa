"""What one mask file holds, and what many hold together."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.coding import Form
from cnnctl.data.masks.edges import is_flat
from cnnctl.data.masks.stored import load


@dataclass(frozen=True)
class Census:
    path: str
    form: Form
    is_lossy: bool
    keys: list[int]
    indices: list[int]
    """Of each key in the palette; without one, the numbers that the file holds."""
    pixels: list[int]
    flat: list[int]
    """How many of each key's pixels equal all their neighbours."""


class Tally(NamedTuple):
    """Of several files, the flattest key first."""

    keys: Array
    pixels: Array
    flat: Array


def census_of(path: str) -> Census:
    stored = load(path)
    return Census(
        path,
        stored.form,
        stored.is_lossy,
        stored.keys.tolist(),
        stored.values.tolist(),
        stored.count().tolist(),
        stored.count(is_flat(stored.pixels)).tolist(),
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

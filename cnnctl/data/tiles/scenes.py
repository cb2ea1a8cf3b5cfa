"""Whole pictures with their masks, at the size at which a network sees them."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.parallel import map_ahead
from cnnctl.data.form import InputSpec
from cnnctl.data.splits.split import Split
from cnnctl.data.store import room_for
from cnnctl.data.tiles.geometry import resized_mask, zoomed_size

LANDMARKS = 64
"""The places that are remembered of each class in a picture."""


class Scene(NamedTuple):
    pixels: Array
    mask: Array
    landmarks: Array
    """[classes, LANDMARKS] flat places of the picture's classes, the part's commonest aside."""


class Scenes:
    """Those of a part, by position. They are read when the first of them is needed."""

    def __init__(self, part: Split, form: InputSpec, spill: Path) -> None:
        from cnnctl.data.images.reader import picture_rule

        assert part.masks is not None
        self.part, self._masks, self._spill = part, part.masks, spill
        self.rule = picture_rule(form, "the pictures")
        own_sizes = [part.masks.masks[row].size for row in part.rows]
        self.sizes = [zoomed_size(size, form.zoom, form.input_shape) for size in own_sizes]

    def __getitem__(self, position: int) -> Scene:
        return self._all[position]

    @cached_property
    def _all(self) -> list[Scene]:
        from cnnctl.data.images.pictures import decode

        areas, channels = [math.prod(size) for size in self.sizes], self.rule.shape[2]
        ends = np.cumsum(areas).tolist()
        pixels = room_for((ends[-1], channels), self.rule.dtype, self._spill)
        masks = room_for((ends[-1],), np.dtype(np.uint8), self._spill)
        counts = np.asarray(self.part.targets)
        commonest = counts.sum(axis=0).argmax()

        def read(position: int) -> Scene:
            row, size = int(self.part.rows[position]), self.sizes[position]
            own = slice(ends[position] - areas[position], ends[position])
            picture, mask = pixels[own].reshape(*size, channels), masks[own].reshape(size)
            rule = replace(self.rule, shape=picture.shape)
            picture[:] = decode(str(self.part.all_names[row]), rule)[0]
            mask[:] = resized_mask(self._masks.read(row), size)
            rarer = [
                each for each in np.flatnonzero(counts[position]).tolist() if each != commonest
            ]
            return Scene(picture, mask, _landmarks(mask, rarer))

        return list(map_ahead(read, range(len(areas))))


def _landmarks(mask: Array, classes: list[int]) -> Array:
    found = (np.flatnonzero(mask == each) for each in classes)
    spread = (np.arange(LANDMARKS) + 0.5) / LANDMARKS
    chosen = [places[(spread * len(places)).astype(int)] for places in found if len(places)]
    return np.array(chosen, np.int64).reshape(-1, LANDMARKS)

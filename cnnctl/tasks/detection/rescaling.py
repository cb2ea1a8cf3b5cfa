"""Rescaling the stored maps of a frozen backbone, so that each epoch sees its objects anew.

The backbone is too costly to run again, and a head that always saw the same maps would learn them
by heart. So rows and columns of the maps are repeated or left out. A shrunk tile is surrounded by
copies of itself.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.data.store import Store
from cnnctl.tasks.detection.mosaics import random_scale, visible_part


class Viewport(NamedTuple):
    """The part of a tile that is stretched over a new one, as (y, x) in shares of its sides."""

    start: Array
    size: Array

    @classmethod
    def drawn(cls, jitter: float, random: np.random.Generator) -> "Viewport":
        size = random_scale(jitter, random)
        return cls(random.random(2) * (1 - size), size)

    def resample(self, values: Array) -> Array:
        """Return a map of the same shape that shows this viewport, by nearest neighbour."""
        rows, columns = (
            np.floor(start * length + size * (np.arange(length) + 0.5)).astype(int) % length
            for start, size, length in zip(self.start, self.size, values.shape[:2], strict=True)
        )
        return np.asarray(values[rows[:, None], columns])

    def objects(self, boxes: Boxes, tile: Shape) -> Boxes:
        """Return a tile's boxes as they lie in the resampled maps."""
        sides = np.array(tile[:2])
        copies = map(range, np.floor(self.start).astype(int), np.ceil(sum(self)).astype(int))
        shifts = ((copy - self.start) * sides / self.size for copy in product(*copies))
        moved = [boxes.moved(1 / self.size[::-1], shift[::-1]) for shift in shifts]
        return visible_part(Boxes.joined(moved), sides)


class Rescaled(Store):
    """Another store's rows, each of which holds maps of these `shapes`, seen through a viewport."""

    def __init__(
        self, store: Store, shapes: Sequence[Shape], viewports: Sequence[Viewport]
    ) -> None:
        super().__init__(store.count, store.shape, store.dtype)
        self._store = store
        self._shapes = shapes
        self._viewports = viewports

    def take(self, rows: Array) -> Array:
        samples, ends = self._store.take(rows), np.cumsum(list(map(math.prod, self._shapes)))
        for row, sample in zip(rows, samples.reshape(len(rows), -1), strict=True):
            for values, shape in zip(np.split(sample, ends[:-1]), self._shapes, strict=True):
                values[:] = self._viewports[row].resample(values.reshape(shape)).ravel()
        return samples

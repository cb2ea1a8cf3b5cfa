"""The pixels of a split's pictures at the model's zoom, from which training cuts its tiles."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.parallel import map_ahead
from cnnctl.data.images.pictures import decode
from cnnctl.data.images.reader import picture_rule
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.splits.split import Split
from cnnctl.data.store import room_for
from cnnctl.tasks.tiling.geometry import zoomed_size


class ZoomedPictures:
    """A split's pictures by position. All are read when the first of them is needed."""

    def __init__(
        self, pictures: Split, sizes: Iterable[Shape], input_spec: InputSpec, spill: Path
    ) -> None:
        """Take the pictures' own `sizes`. What does not fit in memory goes to a file in `spill`."""
        self.rule = picture_rule(input_spec, "the pictures")
        self.sizes = [zoomed_size(size, input_spec.zoom, input_spec.input_shape) for size in sizes]
        self._paths = pictures.names(slice(None))
        self._spill = spill

    def __getitem__(self, position: int) -> Array:
        return self._all[position]

    def room(self, dtype: np.dtype, *channels: int) -> list[Array]:
        """Return an empty array of each picture's zoomed size."""
        ends = np.cumsum([math.prod(size) for size in self.sizes])
        pieces = np.split(room_for((int(ends[-1]), *channels), dtype, self._spill), ends[:-1])
        return [
            each.reshape(*size, *channels) for each, size in zip(pieces, self.sizes, strict=True)
        ]

    @cached_property
    def _all(self) -> list[Array]:
        arrays = self.room(self.rule.dtype, self.rule.shape[2])

        def read(position: int) -> Array:
            pixels = arrays[position]
            pixels[:] = decode(self._paths[position], replace(self.rule, shape=pixels.shape))[0]
            return pixels

        return list(map_ahead(read, range(len(arrays))))

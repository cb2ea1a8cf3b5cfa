"""Finding the objects in a picture of any size, in overlapping tiles.

The picture is first resized by the model's zoom. Memory holds only the pixels under one row of
tiles, and the boxes.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.augment import mirrors_to_average
from cnnctl.data.boxes.boxes import Boxes, areas
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.predictor import OVERFLOW
from cnnctl.inference.spec import Model
from cnnctl.network.network import OUTPUT
from cnnctl.tasks.detection.decoding import decode
from cnnctl.tasks.detection.mosaics import GREY
from cnnctl.tasks.detection.seams import Tile, join_tiles
from cnnctl.tasks.detection.suppression import MIN_VOTER_SHARE, most_confident, suppress
from cnnctl.tasks.tiling.geometry import cut, starts
from cnnctl.tasks.tiling.pictures import Picture

OVERLAP_SHARE = 0.2
BANDS_BEFORE_PROGRESS = 3
"""A picture of no more rows of tiles than this gets no progress bar of its own."""


class Finder:
    """Runs a detector over the tiles of a picture, and makes one box of each object."""

    def __init__(self, model: Model, backend: Backend, tta: bool = False) -> None:
        self.forward = ForwardPass(model, backend, shares_weights=True)
        self._shape = model.spec.network.input_shape
        self._map_shape = model.spec.network.output_shape
        self._mirrors = mirrors_to_average(model.spec.augment) if tta else [(1, 1)]

    def find(
        self, picture: Picture, min_confidence: float, reporter: Reporter | None = None
    ) -> Boxes:
        """Return the objects in the pixels of the upright picture, the most confident first."""
        downs, acrosses = map(_stretches, picture.zoomed, self._shape)
        # A part of an object at a seam may be less certain than the whole.
        floor = min_confidence * (MIN_VOTER_SHARE if downs[1:] or acrosses[1:] else 1)
        height, width = self._shape[:2]
        tiles = {}
        for row, (top, core_top, core_bottom) in enumerate(downs):
            pixels = picture.rows(top, top + height)
            for column, (left, core_left, core_right) in enumerate(acrosses):
                views = self._candidates(cut(pixels, 0, left, self._shape, GREY), floor, picture)
                tiles[row, column] = Tile(
                    suppress(list(views), floor).moved(shift=(left, top)).clipped(*picture.zoomed),
                    frame=np.array([left, top, left + width, top + height]),
                    core=np.array([core_left, core_top, core_right, core_bottom]),
                )
            if reporter and row >= BANDS_BEFORE_PROGRESS:
                reporter.progress("Searching rows of tiles", row + 1, len(downs))
        boxes = most_confident(join_tiles(tiles), min_confidence)
        boxes = boxes.select(areas(boxes.corners) > 0)
        return boxes.moved(np.divide(picture.size, picture.zoomed)[::-1]).clipped(*picture.size)

    def _candidates(self, tile: Array, min_confidence: float, picture: Picture) -> Iterator[Boxes]:
        """Yield the candidates that the network sees in each mirror image of a tile."""
        height, width = self._shape[:2]
        for down, across in self._mirrors:
            outputs = self.forward.run(tile[None, ::down, ::across])[OUTPUT]
            if not np.isfinite(outputs.max()):
                raise InputError(OVERFLOW, file=picture.name)
            floor = MIN_VOTER_SHARE * min_confidence
            boxes = decode(outputs.reshape(self._map_shape), self._shape, floor)
            shift = (width * (across < 0), height * (down < 0))
            yield boxes.moved((across, down), shift).clipped(height, width)


def _stretches(length: int, tile: int) -> list[tuple[int, float, float]]:
    """Return each tile's start along one axis, and the middles of its two overlaps."""
    places = starts(length, tile, round(OVERLAP_SHARE * tile))
    middles = [(before + after + tile) / 2 for before, after in pairwise(places)]
    return list(zip(places, [0, *middles], [*middles, length], strict=True))

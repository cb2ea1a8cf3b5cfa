"""Choosing the zoom and the tile of a detector from the sizes of the training boxes."""

import math
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Shape
from cnnctl.data.boxes.boxes import Boxes, areas
from cnnctl.data.config import Zoom
from cnnctl.tasks.detection.finder import OVERLAP_SHARE
from cnnctl.tasks.detection.targets import BoxTargets
from cnnctl.tasks.tiling.geometry import starts, zoomed_size

SMALL_QUANTILE = 0.25
MIN_BOXES = 10
"""A class with fewer boxes says too little of its size."""
STEP = 56
"""A tile's sides are multiples of DINOv2's patch, 14, and of the head's cell, 8."""
MIN_SIDE = 280
MAX_ZOOM = 1.25
"""Enlarging adds no detail, so it goes no further unless the pictures are tiny."""
MIN_WHOLE = 20
"""Pictures are seen whole if that leaves their small objects this many pixels."""
MAX_TILE_SIDE = 560


class Sizing(NamedTuple):
    """How the network sees a picture."""

    zoom: Zoom
    tile: Shape
    small: float
    """The side of a small object there, in pixels."""

    def tile_count(self, targets: BoxTargets) -> int:
        """Return the number of tiles in which prediction searches these pictures."""
        return sum(
            math.prod(
                len(starts(length, side, round(OVERLAP_SHARE * side)))
                for length, side in zip(
                    zoomed_size(size, self.zoom, self.tile), self.tile, strict=True
                )
            )
            for size in targets.sizes.tolist()
        )


class BoxSizes(NamedTuple):
    """The sizes of the training pictures and objects. A side is the root of an area."""

    picture: Shape
    """The median height and width."""
    small: float
    """The side of a small object of the smallest class, in pixels."""
    small_share: float
    """That side as a share of its picture's."""

    @classmethod
    def of(cls, targets: BoxTargets) -> "BoxSizes":
        boxes = Boxes.joined(list(targets.values))
        pictures = targets.sizes.prod(axis=1).repeat(list(map(len, targets.values)))
        sides = np.sqrt(np.column_stack([areas(boxes.corners), areas(boxes.corners) / pictures]))
        common = np.flatnonzero(np.bincount(boxes.classes) >= MIN_BOXES)
        classes = [sides[boxes.classes == each] for each in common] or [sides]
        small = np.min([np.quantile(each, SMALL_QUANTILE, axis=0) for each in classes], axis=0)
        return cls(tuple(np.median(targets.sizes, axis=0).astype(int).tolist()), *small.tolist())

    def sizing(self, small: float, longest: float, stated: Shape | None) -> Sizing:
        """Return the zoom and the tile at which small objects have about `small` pixels.

        A picture is seen whole where possible, in a tile whose side is at most `longest`.
        """
        own = math.sqrt(math.prod(self.picture))
        longest = math.sqrt(math.prod(stated[:2])) if stated else longest
        if longest >= own or longest * self.small_share >= min(small, MIN_WHOLE):
            side = max(MIN_SIDE, min(small / self.small_share, MAX_ZOOM * own, longest))
            steps = (max(2, round(each * side / own / STEP)) for each in self.picture)
            tile = stated[:2] if stated else tuple(STEP * each for each in steps)
            return Sizing("fit", tile, self.small_share * math.sqrt(math.prod(tile)))
        zoom = float(f"{min(small / self.small, MAX_ZOOM):.2g}")
        tile = stated[:2] if stated else tuple(map(_tile_side, zoomed_size(self.picture, zoom, ())))
        return Sizing(zoom, tile, zoom * self.small)


def _tile_side(length: int) -> int:
    """Return the least side with which the fewest tiles cover a length, overlaps included."""
    count = max(1, math.ceil((length / MAX_TILE_SIDE - OVERLAP_SHARE) / (1 - OVERLAP_SHARE)))
    return STEP * math.ceil(length / (count - (count - 1) * OVERLAP_SHARE) / STEP)

"""Parts whose samples are tiles of pictures, and whose targets are the tiles' masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import uniform
from cnnctl.data.splits.split import Split
from cnnctl.data.store import Store
from cnnctl.data.tiles.geometry import cut, starts
from cnnctl.data.tiles.scenes import LANDMARKS, Scenes
from cnnctl.program.primitives import VOID

AIMED_SHARE = 1 / 3
"""Of random crops, those that are put around a rarer class, which chance might seldom meet."""
OVERHANG = 0.25
"""Crops are drawn this share beyond each edge and pushed back in, or edges would be seldom seen."""


class Tiles(Store):
    """Cuts each tile when it is asked for."""

    def __init__(self, scenes: Scenes, places: Array) -> None:
        """A row of `places` is a picture's position, a top, a left, and ±1 down and across."""
        super().__init__(len(places), scenes.rule.shape, scenes.rule.dtype)
        self.scenes, self.places = scenes, places

    def take(self, rows: Array) -> Array:
        tiles = np.empty((len(rows), *self.shape), self.dtype)
        for tile, (scene, top, left, down, across) in zip(tiles, self.places[rows], strict=True):
            tile[::down, ::across] = cut(self.scenes[scene].pixels, top, left, self.shape)
        return tiles

    def take_masks(self, rows: Array) -> Array:
        tiles = np.empty((len(rows), *self.shape[:2]), np.uint8)
        for tile, (scene, top, left, down, across) in zip(tiles, self.places[rows], strict=True):
            tile[::down, ::across] = cut(self.scenes[scene].mask, top, left, self.shape, VOID)
        return tiles.reshape(len(rows), -1)

    def mirrored(self, mirrors: Sequence[tuple[int, int]]) -> "Tiles":
        """Each tile in each of these ways, one after another."""
        places = self.places.repeat(len(mirrors), axis=0)
        places[:, 3:] = np.tile(mirrors, (self.count, 1))
        return Tiles(self.scenes, places)


@dataclass(frozen=True, eq=False)
class TileSplit(Split):
    """Tiles that cover some pictures. `all_targets` holds only the position of each's picture."""

    store: Tiles
    crop_key: int | None = None
    """With it, each epoch has as many random crops of each picture in their place."""

    def take_targets(self, positions: Array | slice) -> Array:
        return self.store.take_masks(self.rows[positions])

    def in_epoch(self, epoch: int) -> Self:
        if self.crop_key is None:
            return self
        scenes, places, tile = self.store.scenes, self.store.places.copy(), self.store.shape[:2]
        draws = uniform(self.crop_key, epoch, 5 * len(places)).reshape(-1, 5)
        for place, (aim, kind, mark, *along) in zip(places, draws, strict=True):
            landmarks, size = scenes[place[0]].landmarks, scenes.sizes[place[0]]
            spare, overhang = np.maximum(np.subtract(size, tile), 0), OVERHANG * np.array(tile)
            corner = along * (spare + 2 * overhang) - overhang
            if aim < AIMED_SHARE and len(landmarks):
                spot = divmod(landmarks[int(kind * len(landmarks)), int(mark * LANDMARKS)], size[1])
                corner = spot - np.multiply(along, tile) / 2 - np.divide(tile, 4)
            place[1:3] = corner.clip(0, spare)
        return replace(self, store=Tiles(scenes, places))


def tile_split(scenes: Scenes, most: int | None = None) -> TileSplit:
    """The fewest tiles that cover each picture, or at most so many of those."""
    tile = scenes.rule.shape
    places = np.array(
        [
            (position, *corner, 1, 1)
            for position, (height, width) in enumerate(scenes.sizes)
            for corner in product(starts(height, tile[0]), starts(width, tile[1]))
        ]
    )
    places = places[_spread(len(places), most or len(places))]
    rows, pictures = np.arange(len(places), dtype=np.int32), places[:, 0]
    return TileSplit(Tiles(scenes, places), rows, pictures, scenes.part.names(pictures))


def spread_over(part: Split, most: int) -> Split:
    """At most so many of its samples, from all over it."""
    return replace(part, rows=part.rows[_spread(len(part), most)])


def _spread(total: int, most: int) -> Array:
    count = min(most, total)
    return (2 * np.arange(count) + 1) * total // (2 * count)

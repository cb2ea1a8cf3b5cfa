"""Splits whose samples are tiles of pictures, and whose targets are the tiles' masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.parallel import map_ahead
from cnnctl.core.randomness import uniform
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Origin, Split, evenly_spaced
from cnnctl.data.store import Store
from cnnctl.data.targets import Targets
from cnnctl.program.primitives import VOID
from cnnctl.tasks.segmentation.instances import with_borders
from cnnctl.tasks.segmentation.targets import masks_of
from cnnctl.tasks.tiling.geometry import cut, starts
from cnnctl.tasks.tiling.zoomed import ZoomedPictures

LANDMARKS = 64
"""How many places of each class are remembered in a picture, for crops to be aimed at."""
AIMED_SHARE = 1 / 3
"""The share of random crops that are put around a rarer class, which chance might seldom meet."""
OVERHANG = 0.25
"""Crops are drawn this share beyond each edge and pushed back in, or edges would be seldom seen."""


class Scene(NamedTuple):
    """A picture and its mask, at the size at which the network sees them."""

    pixels: Array
    mask: Array
    landmarks: Array
    """The flat indices of some pixels of each class but the commonest, as [classes, LANDMARKS]."""


class Scenes:
    """The scenes of a split by position. All are read when the first of them is needed."""

    def __init__(self, pictures: Split, input_spec: Preprocessing, spill: Path) -> None:
        """Prepare the scenes. Those that do not fit in memory go to a file in `spill`."""
        self._masks = masks_of(pictures)
        self._coding = input_spec.targets.masks or self._masks.coding
        sizes = (mask.size for mask in self._masks.values)
        self._pictures = ZoomedPictures(pictures, sizes, input_spec, spill)
        self.rule, self.sizes = self._pictures.rule, self._pictures.sizes

    def __getitem__(self, position: int) -> Scene:
        return self._all[position]

    @cached_property
    def _all(self) -> list[Scene]:
        masks, counts = self._pictures.room(np.dtype(np.uint8)), self._masks.pixel_counts
        commonest = counts.sum(axis=0).argmax()

        def read(position: int) -> Array:
            """Fill in a mask, and return its landmarks."""
            mask = masks[position]
            mask[:] = with_borders(self._masks.values[position], self._coding, mask.shape)
            is_held = counts[position, self._coding.channel_classes] > 0
            rarer = np.setdiff1d(np.flatnonzero(is_held), commonest).tolist()
            return _landmarks(mask, rarer)

        landmarks = list(map_ahead(read, range(len(masks))))
        return [Scene(self._pictures[n], mask, landmarks[n]) for n, mask in enumerate(masks)]


def _landmarks(mask: Array, classes: Sequence[int]) -> Array:
    """Return evenly spread places of each of these classes that the mask has."""
    found = (np.flatnonzero(mask == each) for each in classes)
    spread = (np.arange(LANDMARKS) + 0.5) / LANDMARKS
    chosen = [places[(spread * len(places)).astype(int)] for places in found if len(places)]
    return np.array(chosen, np.int64).reshape(-1, LANDMARKS)


class Tiles(Store):
    """Cuts each tile when it is asked for."""

    def __init__(self, scenes: Scenes, places: Array) -> None:
        """Take a row of `places` for each tile: scene, top, left, and ±1 to mirror y and x."""
        super().__init__(len(places), scenes.rule.shape, scenes.rule.dtype)
        self.scenes = scenes
        self.places = places

    def take(self, rows: Array) -> Array:
        tiles = np.empty((len(rows), *self.shape), self.dtype)
        for tile, (scene, top, left, down, across) in zip(tiles, self.places[rows], strict=True):
            tile[::down, ::across] = cut(self.scenes[scene].pixels, top, left, self.shape)
        return tiles


@dataclass(frozen=True, eq=False)
class TileTargets(Targets):
    """The masks of tiles, which are cut from the scenes at the places in `values`."""

    scenes: Scenes

    def batch(self, rows: Array | slice) -> Array:
        places, shape = self.values[rows], self.scenes.rule.shape
        masks = np.empty((len(places), *shape[:2]), np.uint8)
        for mask, (scene, top, left, down, across) in zip(masks, places, strict=True):
            mask[::down, ::across] = cut(self.scenes[scene].mask, top, left, shape, VOID)
        return masks.reshape(len(places), -1)


@dataclass(frozen=True, eq=False)
class TileSplit(Split):
    """Tiles of some pictures."""

    store: Tiles
    crop_key: int | None = None
    """If it is given, each epoch draws as many random crops of each picture in their place."""

    @classmethod
    def at(cls, scenes: Scenes, places: Array, origin: Origin) -> Self:
        """Return the split of the tiles at these places."""
        rows = np.arange(len(places), dtype=np.int32)
        return cls(Tiles(scenes, places), rows, TileTargets(places, scenes), origin=origin)

    def in_epoch(self, epoch: int) -> Self:
        """Return this epoch's random crops, or the fixed tiles if there is no `crop_key`."""
        if self.crop_key is None:
            return self
        scenes, places, tile = self.store.scenes, self.store.places.copy(), self.store.shape[:2]
        draws = uniform(self.crop_key, epoch, 5 * len(places)).reshape(-1, 5)
        for place, (aim, which, mark, *along) in zip(places, draws, strict=True):
            landmarks, size = scenes[place[0]].landmarks, scenes.sizes[place[0]]
            spare, overhang = np.maximum(np.subtract(size, tile), 0), OVERHANG * np.array(tile)
            corner = along * (spare + 2 * overhang) - overhang
            if aim < AIMED_SHARE and len(landmarks):
                landmark = landmarks[int(which * len(landmarks)), int(mark * LANDMARKS)]
                spot = divmod(landmark, size[1])
                corner = spot - np.multiply(along, tile) / 2 - np.divide(tile, 4)
            place[1:3] = corner.clip(0, spare)
        return replace(self, store=Tiles(scenes, places), all_targets=TileTargets(places, scenes))


def tile_split(
    pictures: Split, input_spec: Preprocessing, spill: Path, most: int | None = None
) -> TileSplit:
    """Return the fewest tiles that cover the pictures, or `most` of those from as few pictures."""
    chosen = evenly_spaced(len(pictures), most or len(pictures))
    scenes, tile = Scenes(pictures.select(chosen), input_spec, spill), input_spec.input_shape
    places = np.array(
        [
            (scene, *corner, 1, 1)
            for scene, (height, width) in enumerate(scenes.sizes)
            for corner in product(starts(height, tile[0]), starts(width, tile[1]))
        ]
    )
    places = places[evenly_spaced(len(places), most or len(places))]
    return TileSplit.at(scenes, places, Origin(pictures, chosen[places[:, 0]]))

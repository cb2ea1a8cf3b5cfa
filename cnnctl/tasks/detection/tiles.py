"""Splits whose samples are mosaics, and whose targets are the boxes in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.splits.split import Origin, Split
from cnnctl.data.store import Store
from cnnctl.data.targets import Targets
from cnnctl.tasks.detection.mosaics import Mosaics, Piece
from cnnctl.tasks.detection.objective import cell_targets
from cnnctl.tasks.detection.rescaling import Rescaled, Viewport


class Tiles(Store):
    """Renders each tile when it is asked for."""

    def __init__(self, mosaics: Mosaics, plans: Sequence[Sequence[Piece]]) -> None:
        super().__init__(len(plans), mosaics.rule.shape, mosaics.rule.dtype)
        self.mosaics = mosaics
        self.plans = plans

    def take(self, rows: Array) -> Array:
        return np.stack([self.mosaics.render(self.plans[row]) for row in rows])


class Blank(Store):
    """Stands in for tiles whose pixels no layer reads, which saves rendering them."""

    def take(self, rows: Array) -> Array:
        return np.zeros((len(rows), *self.shape), self.dtype)


@dataclass(frozen=True, eq=False)
class TileTargets(Targets):
    """The `Boxes` of tiles, which the loss reads as a target for each cell of the `grid`."""

    grid: Shape
    tile: Shape

    def batch(self, rows: Array | slice) -> Array:
        return np.stack([cell_targets(boxes, self.grid, self.tile) for boxes in self.values[rows]])


class ColdTargets(TileTargets):
    """Targets without heat, for `check`.

    The gradient holds the IoU in a class's target constant, so only without that term does it
    equal the finite differences of the loss.
    """

    def batch(self, rows: Array | slice) -> Array:
        targets = super().batch(rows)
        targets[..., 1] = 0
        return targets


@dataclass(frozen=True)
class TileDraw:
    """Draws the tiles of some pictures."""

    pictures: Split
    mosaics: Mosaics
    grid: Shape
    count: int
    scale: float
    mirrors: Sequence[tuple[int, int]]
    seed: int

    def split(self, epoch: int) -> "TileSplit":
        """Return an epoch's tiles. They go through the pictures in rounds, each with a mirroring.

        The very first round keeps the pictures' own scale, at which the model will be used.
        """
        random = np.random.default_rng([self.seed, epoch])
        order = np.argsort(random.exponential(size=len(self.pictures)) / self._priorities())
        rounds, places = np.divmod(np.arange(self.count), len(order))
        rounds += epoch * (rounds[-1] + 1)
        plans = []
        for number, picture in zip(rounds.tolist(), order[places].tolist(), strict=True):
            mirror = self.mirrors[(number + picture) % len(self.mirrors)]
            plans.append(self.mosaics.plan(picture, mirror, self.scale if number else 1, random))
        boxes = np.fromiter(map(self.mosaics.objects, plans), object)
        return TileSplit(
            Tiles(self.mosaics, plans),
            np.arange(self.count, dtype=np.int32),
            TileTargets(boxes, self.grid, self.mosaics.rule.shape),
            origin=Origin(self.pictures, order[places]),
            draw=self,
        )

    def _priorities(self) -> Array:
        """Return a weight for each picture, by which those with rare objects tend to come first."""
        classes = [boxes.classes[~boxes.ignored] for boxes in self.mosaics.boxes]
        counts = np.bincount(np.concatenate(classes))
        shares = np.array([(1 / counts[each]).sum() for each in classes])
        return np.asarray(np.sqrt(shares + 0.1 * shares.mean() + 1e-9))


@dataclass(frozen=True, eq=False)
class TileSplit(Split):
    """Tiles of some pictures. Each epoch draws new ones."""

    draw: TileDraw = field(kw_only=True)

    def in_epoch(self, epoch: int) -> "TileSplit":
        return self.draw.split(epoch) if epoch else self


@dataclass(frozen=True, eq=False)
class StoredSplit(TileSplit):
    """Tiles whose frozen maps are stored. Each epoch rescales those anew, but for the last few."""

    shapes: Sequence[Shape] = field(kw_only=True)
    """The shape of each map."""
    rescaled_epochs: int = field(kw_only=True)

    def in_epoch(self, epoch: int) -> "StoredSplit":
        if epoch >= self.rescaled_epochs or not self.maps:
            return self
        random, tile = np.random.default_rng([self.draw.seed, epoch, 1]), self.store.shape
        viewports = [Viewport.drawn(self.draw.scale, random) for _ in range(self.store.count)]
        boxes = map(Viewport.objects, viewports, self.all_targets.values, repeat(tile))
        is_blank = isinstance(self.store, Blank)
        pixels = self.store if is_blank else Rescaled(self.store, [tile], viewports)
        return replace(
            self,
            store=pixels,
            maps=self.maps._replace(store=Rescaled(self.maps.store, self.shapes, viewports)),
            all_targets=replace(self.all_targets, values=np.fromiter(boxes, object)),
        )

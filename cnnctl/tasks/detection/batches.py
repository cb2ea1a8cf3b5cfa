"""Training a detector on mosaics, and scoring the finished model on whole pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.augment import Augmenter, Flip, Mosaic, RandomFactor, mirrors
from cnnctl.data.splits.split import Origin, Split, evenly_spaced
from cnnctl.data.store import Store
from cnnctl.data.targets import Targets
from cnnctl.network.network import Network, Weights
from cnnctl.tasks.detection.evaluation import PictureHead
from cnnctl.tasks.detection.mosaics import Mosaics, Piece
from cnnctl.tasks.detection.objective import cell_targets
from cnnctl.tasks.detection.targets import boxes_of
from cnnctl.tasks.tiling.frozen_maps import on_stored_maps
from cnnctl.tasks.tiling.geometry import starts
from cnnctl.tasks.tiling.zoomed import ZoomedPictures
from cnnctl.training.batches import Batches
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan

WATCHED_TILES = 8
"""An epoch reports the loss on this many tiles of each held-out split."""
PLAIN = Mosaic(type="mosaic", scale=1)


class Tiles(Store):
    """Renders each tile when it is asked for."""

    def __init__(self, mosaics: Mosaics, plans: Sequence[Sequence[Piece]]) -> None:
        super().__init__(len(plans), mosaics.rule.shape, mosaics.rule.dtype)
        self.mosaics = mosaics
        self.plans = plans

    def take(self, rows: Array) -> Array:
        return np.stack([self.mosaics.render(self.plans[row]) for row in rows])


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
    """Tiles of some pictures. Each epoch draws new ones, unless their frozen maps are stored."""

    draw: TileDraw | None = None

    def in_epoch(self, epoch: int) -> "TileSplit":
        return self.draw.split(epoch) if self.draw and epoch and not self.maps else self


class MosaicBatches(Batches):
    """Feeds mosaics, or the maps that frozen layers have made of them."""

    def prepare(self, plan: Plan) -> Plan:
        """Return the plan with each split of pictures replaced by a split of tiles."""
        steps = plan.augmenter.steps if plan.augmenter else []
        for index, step in enumerate(steps):
            if not isinstance(step, Flip | Mosaic | RandomFactor):
                raise InputError(
                    f"{step.type} cannot move boxes; use flip, mosaic, brightness or contrast",
                    place=f"data.augment[{index}]",
                )
        mosaic = next((step for step in steps if isinstance(step, Mosaic)), PLAIN)
        splits: dict[str, Any] = {"train": _tiles(plan, plan.train, mosaic, mirrors(steps))}
        for name, pictures in plan.held_out.items():
            if name == "validation" and plan.training.needs_validation:
                splits[name] = _tiles(plan, pictures, PLAIN)
            else:
                few = pictures.spread(WATCHED_TILES)
                tiles = _tiles(plan, few, PLAIN.model_copy(update={"tiles": len(few)}))
                splits[name] = replace(tiles, origin=_within(pictures, tiles))
        tones = [step for step in steps if isinstance(step, RandomFactor)]
        shape, seed = plan.spec.network.input_shape, plan.training.seed
        return replace(plan, augmenter=Augmenter(tones, shape, seed) if tones else None, **splits)

    def announce(self, plan: Plan, reporter: Reporter) -> None:
        reporter.status(
            f"An epoch has {len(plan.train):,} tiles, and reports the loss on a few held-out ones. "
            "The final scores are of all held-out pictures."
        )

    def cut(self, network: Network) -> tuple[Network, Network] | None:
        return network.split_maps()

    def head(self, plan: Plan, weights: Weights, context: Context) -> Head:
        """Return the layers to train. Frozen ones run ahead, unless tones change at each step."""
        if plan.augmenter or not (cut := self.cut(plan.spec.network)):
            return PictureHead(plan)
        return PictureHead(plan, on_stored_maps(plan, weights, *cut, context), weights)


def _within(pictures: Split, tiles: Split) -> Origin:
    """Return the origin, among all the pictures, of tiles that were cut from a few of them."""
    assert tiles.origin is not None
    return Origin(pictures, evenly_spaced(len(pictures), WATCHED_TILES)[tiles.origin.positions])


def _tiles(
    plan: Plan, pictures: Split, mosaic: Mosaic, ways: Sequence[tuple[int, int]] = ((1, 1),)
) -> TileSplit:
    """Return the first epoch's tiles of some pictures. No pixel is read yet."""
    assert plan.cache is not None
    targets, preprocessing = boxes_of(pictures), plan.spec.preprocessing
    tile = preprocessing.input_shape
    zoomed = ZoomedPictures(pictures, targets.sizes.tolist(), preprocessing, plan.cache)
    sizes = zoomed.sizes
    scales = (np.array(sizes) / targets.sizes)[:, ::-1]
    boxes = [each.moved(scale) for each, scale in zip(targets.values, scales, strict=True)]
    mosaics = Mosaics(zoomed, boxes)
    cover = sum(
        len(starts(height, tile[0])) * len(starts(width, tile[1])) for height, width in sizes
    )
    count, grid = mosaic.tiles or cover * len(ways), plan.spec.network.output_shape
    return TileDraw(pictures, mosaics, grid, count, mosaic.scale, ways, plan.training.seed).split(0)

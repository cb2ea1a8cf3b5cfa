"""Training a detector on mosaics, and scoring the finished model on whole pictures."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.augment import Augmenter, Flip, Mosaic, RandomFactor, mirrors
from cnnctl.data.splits.split import Origin, Split, evenly_spaced
from cnnctl.network.network import Network, Weights
from cnnctl.tasks.detection.evaluation import PictureHead
from cnnctl.tasks.detection.mosaics import Mosaics
from cnnctl.tasks.detection.targets import boxes_of
from cnnctl.tasks.detection.tiles import Blank, StoredSplit, TileDraw, TileSplit
from cnnctl.tasks.tiling.frozen_maps import on_stored_maps
from cnnctl.tasks.tiling.geometry import starts
from cnnctl.tasks.tiling.zoomed import ZoomedPictures
from cnnctl.training.batches import Batches
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan

WATCHED_TILES = 8
"""An epoch reports the loss on this many tiles of each held-out split."""
RESCALED_SHARE = 0.85
"""The share of the epochs that rescale stored maps. The rest learn boxes without its rounding."""
PLAIN = Mosaic(type="mosaic", scale=1)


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
        colour_jitter = [step for step in steps if isinstance(step, RandomFactor)]
        shape, seed = plan.spec.network.input_shape, plan.training.seed
        return replace(
            plan,
            augmenter=Augmenter(colour_jitter, shape, seed) if colour_jitter else None,
            **splits,
        )

    def announce(self, plan: Plan, reporter: Reporter) -> None:
        reporter.status(
            f"An epoch has {len(plan.train):,} mosaics of the pictures. The final scores are of "
            "all held-out pictures, and of a few from the training part."
        )

    def cut(self, network: Network) -> tuple[Network, Network] | None:
        return network.split_maps()

    def head(self, plan: Plan, weights: Weights, context: Context) -> Head:
        """Return the layers to train. Frozen ones run ahead, unless there is colour jitter."""
        if plan.augmenter or not (cut := self.cut(plan.spec.network)):
            return PictureHead(plan)
        head, rest = on_stored_maps(plan, weights, *cut, context), cut[1]
        train = StoredSplit(
            **{each.name: getattr(head.train, each.name) for each in fields(head.train)},
            shapes=[value.shape for value in rest.given],
            rescaled_epochs=round(RESCALED_SHARE * plan.length.epochs),
        )
        if not any(rest.input in node.inputs for node in rest.nodes):
            train = replace(train, store=Blank(len(train), rest.input_shape, train.dtype))
        return PictureHead(plan, replace(head, train=train), weights)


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

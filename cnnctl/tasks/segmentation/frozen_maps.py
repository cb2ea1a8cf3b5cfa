"""Training a decoder on the stored maps of fixed tiles and of their mirror images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cnnctl.core.randomness import random_bits, stream_key
from cnnctl.data.augment import mirrors
from cnnctl.data.splits.split import Origin
from cnnctl.network.network import Network, Weights
from cnnctl.tasks.segmentation.tiles import TileSplit
from cnnctl.tasks.tiling.frozen_maps import on_stored_maps
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan


@dataclass(frozen=True, eq=False)
class MirroredSplit(TileSplit):
    """Tiles whose mirror images are stored one after another. Each epoch takes the next of them."""

    mirrors: int = 1

    def in_epoch(self, epoch: int) -> Self:
        offsets = random_bits(stream_key(0, "mirrors"), 0, self.rows) % self.mirrors + epoch
        return replace(self, rows=(self.rows + offsets % self.mirrors).astype(np.int32))


def decoder_plan(
    plan: Plan, weights: Weights, frozen: Network, decoder: Network, context: Context
) -> Plan:
    """Run the frozen layers, and return the decoder's training setup with their stored maps."""
    assert isinstance(plan.train, TileSplit)
    ways = mirrors(plan.augmenter.steps if plan.augmenter else [])
    plan = replace(plan, train=mirrored(plan.train, ways))
    plan = on_stored_maps(plan, weights, frozen, decoder, context)
    return replace(plan, train=plan.train.select(slice(None, None, len(ways))))


def mirrored(tiles: TileSplit, ways: list[tuple[int, int]]) -> MirroredSplit:
    """Return each tile in each of these mirrorings, one after another."""
    assert tiles.origin is not None
    places = tiles.store.places.repeat(len(ways), axis=0)
    places[:, 3:] = np.tile(ways, (tiles.store.count, 1))
    origin = Origin(tiles.origin.split, tiles.origin.positions.repeat(len(ways)))
    return replace(MirroredSplit.at(tiles.store.scenes, places, origin), mirrors=len(ways))

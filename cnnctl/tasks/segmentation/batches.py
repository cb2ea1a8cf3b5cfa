"""Training on tiles of pictures, and scoring the finished model on whole pictures."""

from dataclasses import replace
from typing import Any

from cnnctl.core.errors import InputError
from cnnctl.core.randomness import stream_key
from cnnctl.core.reporter import Reporter
from cnnctl.data.augment import Flip
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.network.network import Network, Weights
from cnnctl.tasks.segmentation.frozen_maps import decoder_plan
from cnnctl.tasks.segmentation.metrics import PictureEvaluator
from cnnctl.tasks.segmentation.targets import masks_of
from cnnctl.tasks.segmentation.tiles import tile_split
from cnnctl.training.batches import Batches
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan

SIDE_FLOPS = 1e12
"""The FLOPs allowed for a score that only monitors training, such as an epoch's."""
MIN_TILES = 8
WATCHED_SHARE = 0.1
"""An epoch scores at most this many tiles of a held-out split for each that it trains on."""
MAX_PICTURES_IF_STOPPED = 20


class TileBatches(Batches):
    """Feeds random crops or, behind frozen layers, fixed tiles with their stored maps."""

    def prepare(self, plan: Plan) -> Plan:
        """Return the plan with each split of pictures replaced by a split of tiles."""
        assert plan.cache is not None
        for name, pictures in ({"training": plan.train} | plan.held_out).items():
            if not masks_of(pictures).pixel_counts.any():
                raise InputError(
                    f"covers every pixel of the {name} masks; list less, or give other masks",
                    place="data.void",
                )
        preprocessing, key = plan.spec.preprocessing, stream_key(plan.training.seed, "crop")
        tiles: dict[str, Any] = {}
        tiles["train"] = replace(tile_split(plan.train, preprocessing, plan.cache), crop_key=key)
        most = max(
            MIN_TILES, int(min(_affordable_tiles(plan), WATCHED_SHARE * len(tiles["train"])))
        )
        for name, pictures in plan.held_out.items():
            decides = name == "validation" and plan.training.needs_validation
            tiles[name] = tile_split(pictures, preprocessing, plan.cache, None if decides else most)
        return replace(plan, **tiles)

    def announce(self, plan: Plan, reporter: Reporter) -> None:
        reporter.status(
            "Each epoch scores a sample of tiles. The final scores are of whole pictures: all "
            f"that are held out, and {len(_scored_pictures(plan)['train']):,} of the training part."
        )

    def cut(self, network: Network) -> tuple[Network, Network] | None:
        """Split the network into its frozen layers and the decoder, if it has both."""
        return network.split_maps()

    def head(self, plan: Plan, weights: Weights, context: Context) -> Head:
        """Return the layers to train. Frozen ones run ahead if flips are the only augmentation."""
        steps = plan.augmenter.steps if plan.augmenter else []
        only_mirrors = all(isinstance(step, Flip) for step in steps)
        if only_mirrors and (cut := self.cut(plan.spec.network)):
            return TileHead(plan, decoder_plan(plan, weights, *cut, context), weights)
        return TileHead(plan)


class TileHead(Head):
    """The layers that learn, which train on tiles and are finally scored on whole pictures."""

    def final_splits(self, is_stopped: bool) -> dict[str, Split]:
        pictures = _scored_pictures(self.whole)
        if is_stopped:
            pictures["train"] = pictures["train"].spread(MAX_PICTURES_IF_STOPPED)
        return pictures

    def final_evaluator(self, model: Model, context: Context) -> Evaluator:
        whole = self.whole_model(model)
        return PictureEvaluator(whole, self.plan.metrics, context.backend, context.ranks)


def _affordable_tiles(plan: Plan) -> float:
    return SIDE_FLOPS / max(1, sum(node.flops for node in plan.spec.network.nodes))


def _scored_pictures(plan: Plan) -> dict[str, Split]:
    """Return all held-out pictures, and as many training pictures as are cheap to score."""
    pictures = {name: tiles.origin.split for name, tiles in plan.splits.items() if tiles.origin}
    if plan.held_out:
        count = int(_affordable_tiles(plan) * len(pictures["train"]) / len(plan.train))
        pictures["train"] = pictures["train"].spread(max(MIN_TILES, count))
    return pictures

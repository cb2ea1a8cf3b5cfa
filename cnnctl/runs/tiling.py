"""From parts of whole pictures to the tiles that a network trains on."""

from dataclasses import replace
from typing import Any

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.randomness import stream_key
from cnnctl.data.tiles.parts import spread_over, tile_split
from cnnctl.data.tiles.scenes import Scenes
from cnnctl.training.plan import Plan

SIDE_FLOPS, MIN_TILES = 1e12, 8
"""What a score may cost that only shows how training goes: an epoch's, or the training part's."""
WATCHED_SHARE = 0.1
"""An epoch scores at most this many tiles of a held-out part for each that it trains on."""


def in_tiles(plan: Plan) -> Plan:
    """Its old parts become its `pictures`; of the training part, as many as are cheap to score."""
    assert plan.cache is not None
    for role, part in ({"training": plan.train} | plan.held_out).items():
        if not np.any(np.asarray(part.targets)):
            raise InputError(
                f"covers every pixel of the {role} masks; list less, or give other masks",
                place="data.void",
            )
    form, key = plan.spec.preprocessing, stream_key(plan.training.seed, "crop")
    train = replace(tile_split(Scenes(plan.train, form, plan.cache)), crop_key=key)
    affordable = SIDE_FLOPS / max(1, sum(node.flops for node in plan.spec.network.nodes))
    most = max(MIN_TILES, int(min(affordable, WATCHED_SHARE * len(train))))
    watched: dict[str, Any] = {}
    for role, part in plan.held_out.items():
        if role == "validation" and plan.training.needs_validation:
            watched[role] = tile_split(Scenes(part, form, plan.cache))
        else:
            watched[role] = tile_split(Scenes(spread_over(part, most), form, plan.cache), most)
    scored = plan.train
    if plan.held_out:
        scored = spread_over(scored, max(MIN_TILES, int(affordable * len(scored) / len(train))))
    return replace(plan, train=train, pictures={"train": scored} | plan.held_out, **watched)

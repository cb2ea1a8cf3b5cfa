"""Builds the layers, or pieces, before a head: the backbone as far as it is read, and pooling."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.network.config import NetworkConfig, PoolingName
from cnnctl.network.graph import INPUT, place_layers
from cnnctl.network.layers.blocks import AnyLayer
from cnnctl.network.pretrained.files import PLACE
from cnnctl.network.pretrained.pieces import Architecture, Piece, plain

GRID = 3
"""The `grid` pooling has this many cells along each side."""


class Trunk(NamedTuple):
    """The layers before a head."""

    body: list[Piece]
    """The backbone's own layers."""
    readout: list[Piece]
    """The layers that bring its stages into the form that the head reads."""


def as_layers(pieces: Sequence[Piece]) -> list[AnyLayer]:
    """Validate pieces as the layers of a config."""
    return NetworkConfig.model_validate({"layers": [piece.fields for piece in pieces]}).layers


def lay_out(architecture: Architecture, config: NetworkConfig, shape: Shape) -> Trunk:
    """Cut the backbone after the last stage that the head needs, and add the readout."""
    stages, head, norm = architecture.stages, config.layers, architecture.token_norm
    head_names = {name for layer in head for name in layer.names()}
    read = [
        name
        for layer in head
        for name in layer.reads()
        if name in stages and name not in head_names
    ]
    # These first layers of the head get the pooled features, and not a stage by its name.
    sequential = list(takewhile(lambda layer: layer.source not in (*read, INPUT), head))
    _check_choices(architecture, config, is_read=bool(sequential))
    features = (config.features or list(stages)[-1:]) if sequential else []
    pooling = config.pooling or ["token" if norm else "mean"]
    takes_maps = any(layer.first_layer.needs_map for layer in sequential)
    # A head that works on maps gets the one map as it is.
    if len(features) == 1 and not config.pooling and takes_maps:
        pooling = []
    is_default = bool(sequential and pooling) and not (config.features or config.pooling)
    after = architecture.after_mean if is_default else []
    if not (sequential or read):
        raise InputError(
            f"reads nothing of the backbone; take one of {', '.join(stages)} in `from`",
            place="network.layers",
        )
    if not (norm or read or config.features or config.pooling):
        return Trunk(architecture.pieces, [plain("global_mean_pool"), *after] if pooling else [])

    wanted = sorted({*read, *features}, key=stages.__getitem__)
    body, readout = architecture.pieces[: stages[wanted[-1]]], []
    for stage in wanted:
        end = stages[stage] - 1
        body[end] = body[end].having({"name": f"{stage}/raw" if norm else stage})
        if norm:
            readout.append(norm.having({"from": f"{stage}/raw", "name": f"{stage}/tokens"}))
            if stage in read or pooling != ["token"]:
                readout.append(plain("token_map", name=stage))
    if not features:
        return Trunk(body, readout)
    shapes = _named_shapes([*body, *readout], shape)
    if not pooling:
        unchanged = plain("reshape", shape=list(shapes[features[0]]))
        return Trunk(body, [*readout, unchanged.having({"from": features[0]})])
    names = []
    for stage in features:
        for method in pooling:
            *first, last = _pool(method, stage, shapes)
            names.append(f"{stage}/{method}")
            readout += [*first, last.having({"name": names[-1]})]
    if names[1:]:
        readout.append(plain("concat").having({"from": names[0], "with": names[1:]}))
    return Trunk(body, [*readout, *after])


def _check_choices(architecture: Architecture, config: NetworkConfig, is_read: bool) -> None:
    """Refuse `features` or `pooling` that the backbone lacks, or that the head does not read."""
    for index, stage in enumerate(config.features or []):
        if stage not in architecture.stages:
            raise InputError(
                f'found "{stage}"; use one of {", ".join(architecture.stages)}',
                place=f"network.features[{index}]",
            )
    if "token" in (config.pooling or []) and not architecture.token_norm:
        raise InputError(
            'found "token", but only a transformer has one; use "mean", "max" or "grid"',
            place="network.pooling",
        )
    if (config.features or config.pooling) and not is_read:
        raise InputError(
            "leaves `features` and `pooling` without a reader; remove it, or them",
            place="network.layers[0].from",
        )


def _named_shapes(pieces: list[Piece], shape: Shape) -> dict[str, Shape]:
    nodes = place_layers(as_layers(pieces), shape, [PLACE] * len(pieces), is_whole=False)
    return {name: value.shape for name, (value, _) in nodes[0].site.draft.named.items()}


def _pool(method: PoolingName, stage: str, shapes: dict[str, Shape]) -> list[Piece]:
    """Return the layers that pool a stage into a flat value."""
    if method == "token":
        return [plain("class_token").having({"from": f"{stage}/tokens"})]
    if method == "mean":
        return [plain("global_mean_pool").having({"from": stage})]
    *sides, channels = shapes[stage]
    cells = [min(side, GRID if method == "grid" else 1) for side in sides]
    # The cells have one size and cover the map, so they overlap where it does not divide evenly.
    strides = [side // count for side, count in zip(sides, cells, strict=True)]
    sizes = [side // count + side % count for side, count in zip(sides, cells, strict=True)]
    pool = plain("mean_pool" if method == "grid" else "max_pool", size=sizes, stride=strides)
    return [pool.having({"from": stage}), plain("reshape", shape=[math.prod(cells) * channels])]

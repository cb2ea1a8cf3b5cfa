"""The networks that `init` writes for segmentation."""

from collections.abc import Sequence
from typing import Any

from cnnctl.core.arrays import Shape
from cnnctl.network.graph import INPUT
from cnnctl.tasks.recipes.base import Fields

UNET_WIDTHS = (16, 32, 64, 128, 128)
SMALLEST_SIDE = 6


def unet(tile: Shape, classes: int) -> list[Fields]:
    """Return the layers of a U-Net (Ronneberger et al., 2015), with as many levels as fit."""
    widths = [w for level, w in enumerate(UNET_WIDTHS) if min(tile[:2]) >> level >= SMALLEST_SIDE]
    *upper, lowest = widths or UNET_WIDTHS[:1]
    layers: list[Fields] = []
    for level, width in enumerate(upper):
        layers += [
            _conv(width),
            _conv(width, name=f"level{level}"),
            {"type": "max_pool", "size": 2},
        ]
    layers += [_conv(lowest), _conv(lowest)]
    for level, width in reversed(list(enumerate(upper))):
        layers += [_conv(width, 1), *_up_to(f"level{level}"), _conv(width), _conv(width)]
    return [*layers, {"type": "conv", "filters": classes, "kernel": 1}]


def backbone_decoder(stages: Sequence[str], classes: int) -> list[Fields]:
    """Return a decoder that joins a backbone's coarse maps with fine ones made from the pixels."""
    return [
        _conv(16, stride=2) | {"from": INPUT},
        _conv(16, name="half"),
        _conv(32, stride=2),
        _conv(32, name="quarter"),
        {"type": "concat", "from": stages[0], "with": list(stages[1:])},
        {"type": "dropout", "rate": 0.1},
        _conv(192, 1),
        _conv(192),
        _conv(64, 1),
        *_up_to("quarter"),
        _conv(64),
        _conv(32),
        *_up_to("half"),
        _conv(32),
        {"type": "conv", "filters": classes, "kernel": 1},
        {"type": "upsample", "like": INPUT, "mode": "bilinear"},
    ]


def _conv(filters: int, kernel: int = 3, **fields: Any) -> Fields:
    shape = {"filters": filters, "kernel": kernel} | ({"padding": 1} if kernel > 1 else {})
    return {"type": "conv", **fields, **shape, "batch_norm": True, "activation": "relu"}


def _up_to(name: str) -> list[Fields]:
    return [
        {"type": "upsample", "like": name, "mode": "bilinear"},
        {"type": "concat", "with": [name]},
    ]

"""The networks that `init` writes for detection: a small head on frozen backbones, or on none.

Each joins a coarse map, which knows what things are, with a fine one, which knows where they end.
The result has a cell for every 8 pixels.
"""

from collections.abc import Sequence
from typing import Any

from cnnctl.core.arrays import Shape
from cnnctl.network.graph import INPUT
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.detection.decoding import output_channels
from cnnctl.tasks.recipes.backbones import useful_stages
from cnnctl.tasks.recipes.base import Fields
from cnnctl.tasks.recipes.costs import network_of
from cnnctl.tasks.recipes.networks import skip_connection

FINE_STRIDE = 8
COARSE_WIDTH, FINE_WIDTH = 128, 64
PROBE_SIDE = 224
FINE = "fine"


def detector(backbones: Sequence[Backbone], tile: Shape, classes: int) -> Fields:
    """Return a `network` section. The first backbone gives the coarse map and the last the fine."""
    section: Fields = {"pretrained": backbones[0].name} if backbones else {}
    prefixes = ("1/", "2/") if backbones[1:] else ("", "")
    if backbones[1:]:
        section["beside"] = [{"pretrained": backbones[1].name}]
    if backbones and (stages := _stages_at(backbones[-1], FINE_STRIDE)):
        layers = [_conv(FINE_WIDTH, 1, name=FINE) | {"from": prefixes[1] + stages[-1]}]
    else:
        layers = [_conv(16, stride=2) | {"from": INPUT}, _conv(32, stride=2), _conv(32)]
        layers.append(_conv(FINE_WIDTH, stride=2, name=FINE))
    if backbones:
        layers += _projection([prefixes[0] + stage for stage in _coarse_stages(backbones[0])])
    else:
        layers += [_residual(FINE_WIDTH), _conv(COARSE_WIDTH, stride=2)]
    layers += [
        _residual(COARSE_WIDTH) | {"name": "coarse"},
        _conv(COARSE_WIDTH, stride=2),
        {"type": "repeat", "times": 2, "layers": [_residual(COARSE_WIDTH)]},
        *skip_connection("coarse"),
        _conv(COARSE_WIDTH, 1),
        _residual(COARSE_WIDTH),
        _conv(FINE_WIDTH, 1),
        *skip_connection(FINE),
        _conv(FINE_WIDTH),
        _residual(FINE_WIDTH),
        {"type": "conv", "filters": output_channels(classes), "kernel": 1},
    ]
    return section | {"input": list(tile), "layers": layers}


def _coarse_stages(backbone: Backbone) -> list[str]:
    if backbone.architecture.token_norm:
        return useful_stages(backbone)[-3:]
    return _stages_at(backbone, 2 * FINE_STRIDE)[-1:]


def _stages_at(backbone: Backbone, stride: int) -> list[str]:
    """Return the stages whose maps have a cell for every `stride` pixels."""

    def side(stage: str) -> int:
        layers = [{"type": "conv", "from": stage, "filters": 1, "kernel": 1}]
        section = {"pretrained": backbone.name, "input": [PROBE_SIDE, PROBE_SIDE, 3]}
        return network_of(section | {"layers": layers}).output_shape[0]

    stages = [] if backbone.architecture.token_norm else useful_stages(backbone)
    return [stage for stage in stages if side(stage) * stride == PROBE_SIDE]


def _projection(stages: list[str]) -> list[Fields]:
    """Return the layers that bring a backbone's maps down to the head's width."""
    layers = [{"type": "dropout", "rate": 0.1}, _conv(COARSE_WIDTH, 1)]
    if stages[1:]:
        layers.insert(0, {"type": "concat", "with": stages[1:]})
    return [layers[0] | {"from": stages[0]}, *layers[1:]]


def _conv(filters: int, kernel: int = 3, **fields: Any) -> Fields:
    shape = {"filters": filters, "kernel": kernel} | ({"padding": 1} if kernel > 1 else {})
    return {"type": "conv", **fields, **shape, "batch_norm": True, "activation": "silu"}


def _residual(filters: int) -> Fields:
    return {"type": "residual", "layers": [_conv(filters)]}

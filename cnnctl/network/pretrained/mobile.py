"""MobileNets and EfficientNets, which are tables of inverted residual blocks."""

import math
from typing import NamedTuple

from cnnctl.network.pretrained.pieces import Architecture, Piece, affine, normed_conv, residual


class Row(NamedTuple):
    """Some blocks in a row. Only the first has the stride."""

    blocks: int
    kernel: int
    stride: int
    expansion: float
    filters: int
    activation: str | None = None
    """Where it is not the network's own."""
    is_gated: bool = False


MOBILENET_V2 = [
    [Row(1, 3, 1, 1, 16)],
    [Row(2, 3, 2, 6, 24)],
    [Row(3, 3, 2, 6, 32)],
    [Row(4, 3, 2, 6, 64)],
    [Row(3, 3, 1, 6, 96)],
    [Row(3, 3, 2, 6, 160)],
    [Row(1, 3, 1, 6, 320)],
]
MOBILENET_V3_LARGE = [
    [Row(1, 3, 1, 1, 16, "relu")],
    [Row(1, 3, 2, 4, 24, "relu"), Row(1, 3, 1, 3, 24, "relu")],
    [Row(3, 5, 2, 3, 40, "relu", is_gated=True)],
    [Row(1, 3, 2, 6, 80), Row(1, 3, 1, 2.5, 80), Row(2, 3, 1, 2.3, 80)],
    [Row(2, 3, 1, 6, 112, is_gated=True)],
    [Row(3, 5, 2, 6, 160, is_gated=True)],
]
MOBILENET_V3_SMALL = [
    [Row(1, 3, 2, 1, 16, "relu", is_gated=True)],
    [Row(1, 3, 2, 4.5, 24, "relu"), Row(1, 3, 1, 3.67, 24, "relu")],
    [Row(1, 5, 2, 4, 40, is_gated=True), Row(2, 5, 1, 6, 40, is_gated=True)],
    [Row(2, 5, 1, 3, 48, is_gated=True)],
    [Row(3, 5, 2, 6, 96, is_gated=True)],
]
EFFICIENTNET = [
    Row(1, 3, 1, 1, 16),
    Row(2, 3, 2, 6, 24),
    Row(2, 5, 2, 6, 40),
    Row(3, 3, 2, 6, 80),
    Row(3, 5, 1, 6, 112),
    Row(4, 5, 2, 6, 192),
    Row(1, 3, 1, 6, 320),
]


def mobilenet_v2() -> Architecture:
    return _with_last_conv(_stages(32, MOBILENET_V2, "relu6"), 1280, "relu6")


def mobilenet_v3(table: list[list[Row]], features: int) -> Architecture:
    architecture, stage = _stages(16, table, "hard_swish"), f"blocks.{len(table)}"
    wide = 6 * table[-1][-1].filters
    architecture.add_stage(
        stage, [normed_conv(f"{stage}.0.conv", f"{stage}.0.bn1", wide, 1, "hard_swish")]
    )
    hidden = {"type": "dense", "units": features, "activation": "hard_swish"}
    architecture.after_mean = [Piece(hidden, affine("conv_head"))]
    return architecture


def efficientnet(width: float, depth: float) -> Architecture:
    table = [
        [
            row._replace(
                blocks=math.ceil(row.blocks * depth),
                filters=_in_eights(row.filters * width),
                is_gated=True,
            )
        ]
        for row in EFFICIENTNET
    ]
    architecture = _stages(_in_eights(32 * width), table, "silu")
    return _with_last_conv(architecture, _in_eights(1280 * width), "silu")


def _in_eights(channels: float) -> int:
    """The nearest multiple of 8 that loses at most a tenth."""
    return 8 * max(int(channels / 8 + 0.5), math.ceil(0.9 * channels / 8))


def _with_last_conv(architecture: Architecture, filters: int, activation: str) -> Architecture:
    last = normed_conv("conv_head", "bn2", filters, 1, activation)
    architecture.add_stage(list(architecture.stages)[-1], [last])
    return architecture


def _stages(channels: int, table: list[list[Row]], activation: str) -> Architecture:
    stem = normed_conv("conv_stem", "bn1", channels, 3, activation, stride=2)
    architecture = Architecture([stem], "classifier")
    for number, rows in enumerate(table):
        blocks = [
            each for row in rows for each in [row, *[row._replace(stride=1)] * (row.blocks - 1)]
        ]
        pieces = []
        for index, row in enumerate(blocks):
            main = _block(f"blocks.{number}.{index}", channels, row, activation)
            pieces += [residual(main)] if (row.stride, row.filters) == (1, channels) else main
            channels = row.filters
        architecture.add_stage(f"blocks.{number}", pieces)
    return architecture


def _block(name: str, channels: int, row: Row, usual: str) -> list[Piece]:
    wide, activation = _in_eights(channels * row.expansion), row.activation or usual
    # Each conv's name, filters, kernel, activation, stride and groups.
    convs = [("conv_dw", wide, row.kernel, activation, row.stride, wide)]
    if row.expansion > 1:
        convs.insert(0, ("conv_pw", wide, 1, activation, 1, 1))
    pieces = [
        normed_conv(f"{name}.{each[0]}", f"{name}.bn{number}", *each[1:])
        for number, each in enumerate(convs, 1)
    ]
    if row.is_gated:
        gate = {"units": round(channels / 4), "activation": activation}
        if usual == "hard_swish":
            gate = {"units": _in_eights(wide / 4), "gate": "hard_sigmoid"}
        sources = affine(f"{name}.se.conv_reduce", inside="reduce.")
        sources |= affine(f"{name}.se.conv_expand", inside="expand.")
        pieces.append(Piece({"type": "squeeze_excite", **gate}, sources))
    last = "conv_pwl" if row.expansion > 1 else "conv_pw"
    return [*pieces, normed_conv(f"{name}.{last}", f"{name}.bn{len(convs) + 1}", row.filters, 1)]

"""MobileNets and EfficientNets. A `Piece` is a layer with its tensors' names in timm's files."""

import math
from typing import NamedTuple

from cnnctl.network.pretrained.pieces import Architecture, Piece, affine, normed_conv, residual


class BlockSpec(NamedTuple):
    """The settings of several consecutive blocks. Only the first of them has the stride."""

    blocks: int
    kernel: int
    stride: int
    expansion: float
    filters: int
    activation: str | None = None
    """The activation, if it differs from the network's default."""
    squeeze_excite: bool = False


MOBILENET_V2 = [
    [BlockSpec(1, 3, 1, 1, 16)],
    [BlockSpec(2, 3, 2, 6, 24)],
    [BlockSpec(3, 3, 2, 6, 32)],
    [BlockSpec(4, 3, 2, 6, 64)],
    [BlockSpec(3, 3, 1, 6, 96)],
    [BlockSpec(3, 3, 2, 6, 160)],
    [BlockSpec(1, 3, 1, 6, 320)],
]
MOBILENET_V3_LARGE = [
    [BlockSpec(1, 3, 1, 1, 16, "relu")],
    [BlockSpec(1, 3, 2, 4, 24, "relu"), BlockSpec(1, 3, 1, 3, 24, "relu")],
    [BlockSpec(3, 5, 2, 3, 40, "relu", squeeze_excite=True)],
    [BlockSpec(1, 3, 2, 6, 80), BlockSpec(1, 3, 1, 2.5, 80), BlockSpec(2, 3, 1, 2.3, 80)],
    [BlockSpec(2, 3, 1, 6, 112, squeeze_excite=True)],
    [BlockSpec(3, 5, 2, 6, 160, squeeze_excite=True)],
]
MOBILENET_V3_SMALL = [
    [BlockSpec(1, 3, 2, 1, 16, "relu", squeeze_excite=True)],
    [BlockSpec(1, 3, 2, 4.5, 24, "relu"), BlockSpec(1, 3, 1, 3.67, 24, "relu")],
    [
        BlockSpec(1, 5, 2, 4, 40, squeeze_excite=True),
        BlockSpec(2, 5, 1, 6, 40, squeeze_excite=True),
    ],
    [BlockSpec(2, 5, 1, 3, 48, squeeze_excite=True)],
    [BlockSpec(3, 5, 2, 6, 96, squeeze_excite=True)],
]
EFFICIENTNET = [
    BlockSpec(1, 3, 1, 1, 16),
    BlockSpec(2, 3, 2, 6, 24),
    BlockSpec(2, 5, 2, 6, 40),
    BlockSpec(3, 3, 2, 6, 80),
    BlockSpec(3, 5, 1, 6, 112),
    BlockSpec(4, 5, 2, 6, 192),
    BlockSpec(1, 3, 1, 6, 320),
]


def mobilenet_v2() -> Architecture:
    """Build MobileNetV2 (Sandler et al., 2018)."""
    return _with_last_conv(_stages(32, MOBILENET_V2, "relu6"), 1280, "relu6")


def mobilenet_v3(table: list[list[BlockSpec]], features: int) -> Architecture:
    """Build MobileNetV3 (Howard et al., 2019), which ends in a dense layer of `features` units."""
    architecture, stage = _stages(16, table, "hard_swish"), f"blocks.{len(table)}"
    expanded = 6 * table[-1][-1].filters
    architecture.add_stage(
        stage, [normed_conv(f"{stage}.0.conv", f"{stage}.0.bn1", expanded, 1, "hard_swish")]
    )
    hidden = {"type": "dense", "units": features, "activation": "hard_swish"}
    architecture.after_mean = [Piece(hidden, affine("conv_head"))]
    return architecture


def efficientnet(width: float, depth: float) -> Architecture:
    """Build an EfficientNet (Tan and Le, 2019), with these factors on B0's width and depth."""
    table = [
        [
            spec._replace(
                blocks=math.ceil(spec.blocks * depth),
                filters=_round_channels(spec.filters * width),
                squeeze_excite=True,
            )
        ]
        for spec in EFFICIENTNET
    ]
    architecture = _stages(_round_channels(32 * width), table, "silu")
    return _with_last_conv(architecture, _round_channels(1280 * width), "silu")


def _round_channels(channels: float) -> int:
    """Round to the nearest multiple of 8 that loses at most a tenth, as timm does."""
    return 8 * max(int(channels / 8 + 0.5), math.ceil(0.9 * channels / 8))


def _with_last_conv(architecture: Architecture, filters: int, activation: str) -> Architecture:
    last = normed_conv("conv_head", "bn2", filters, 1, activation)
    architecture.add_stage(list(architecture.stages)[-1], [last])
    return architecture


def _stages(channels: int, table: list[list[BlockSpec]], activation: str) -> Architecture:
    """Build the stem, which has `channels` filters, and a stage for each entry of the table."""
    stem = normed_conv("conv_stem", "bn1", channels, 3, activation, stride=2)
    architecture = Architecture([stem], "classifier")
    for number, specs in enumerate(table):
        blocks = [
            each
            for spec in specs
            for each in [spec, *[spec._replace(stride=1)] * (spec.blocks - 1)]
        ]
        pieces = []
        for index, spec in enumerate(blocks):
            main = _block(f"blocks.{number}.{index}", channels, spec, activation)
            pieces += [residual(main)] if (spec.stride, spec.filters) == (1, channels) else main
            channels = spec.filters
        architecture.add_stage(f"blocks.{number}", pieces)
    return architecture


def _block(name: str, channels: int, spec: BlockSpec, default_activation: str) -> list[Piece]:
    """Build the main branch of one inverted residual block."""
    expanded = _round_channels(channels * spec.expansion)
    activation = spec.activation or default_activation
    # Each conv is (name, filters, kernel, activation, stride, groups).
    convs = [("conv_dw", expanded, spec.kernel, activation, spec.stride, expanded)]
    if spec.expansion > 1:
        convs.insert(0, ("conv_pw", expanded, 1, activation, 1, 1))
    pieces = [
        normed_conv(f"{name}.{each[0]}", f"{name}.bn{number}", *each[1:])
        for number, each in enumerate(convs, 1)
    ]
    if spec.squeeze_excite:
        gate = {"units": round(channels / 4), "activation": activation}
        if default_activation == "hard_swish":
            gate = {"units": _round_channels(expanded / 4), "gate": "hard_sigmoid"}
        sources = affine(f"{name}.se.conv_reduce", inside="reduce.")
        sources |= affine(f"{name}.se.conv_expand", inside="expand.")
        pieces.append(Piece({"type": "squeeze_excite", **gate}, sources))
    last = "conv_pwl" if spec.expansion > 1 else "conv_pw"
    return [*pieces, normed_conv(f"{name}.{last}", f"{name}.bn{len(convs) + 1}", spec.filters, 1)]

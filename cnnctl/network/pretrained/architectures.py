"""The supported timm architectures as layers, with the name of each array in timm's files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

NORM_ARRAYS = ("weight", "bias", "running_mean", "running_var")


class Piece(NamedTuple):
    """One layer."""

    fields: dict[str, Any]
    """As a config writes it."""
    sources: dict[str, str]
    """For each of its arrays, named from the layer's own path on, the name that timm gives it."""


@dataclass
class Architecture:
    classifier: str
    """What timm calls the original head."""
    pieces: list[Piece]
    stages: dict[str, int] = field(default_factory=dict)
    """For each stage, how many of the pieces lie before its end."""

    def add_stage(self, name: str, pieces: list[Piece]) -> None:
        self.pieces += pieces
        self.stages[name] = len(self.pieces)


def _conv(
    conv: str,
    norm: str,
    filters: int,
    kernel: int,
    activation: str | None = None,
    stride: int = 1,
    groups: int = 1,
) -> Piece:
    """A convolution and the batch norm after it."""
    geometry = {"kernel": kernel, "stride": stride, "padding": kernel // 2, "groups": groups}
    after = {"batch_norm": True, "activation": activation}
    sources = {f"batch_norm.{name}": f"{norm}.{name}" for name in NORM_ARRAYS}
    return Piece(
        {"type": "conv", "filters": filters, **geometry, **after},
        {"weight": f"{conv}.weight", **sources},
    )


def _residual(main: list[Piece], shortcut: list[Piece], activation: str | None = None) -> Piece:
    branches = {"layers": main, "shortcut": shortcut}
    fields = {key: [piece.fields for piece in pieces] for key, pieces in branches.items() if pieces}
    sources = {
        f"{key}.{index}.{ours}": theirs
        for key, pieces in branches.items()
        for index, piece in enumerate(pieces)
        for ours, theirs in piece.sources.items()
    }
    return Piece({"type": "residual", **fields, "activation": activation}, sources)


def _resnet(depths: tuple[int, ...], bottleneck: bool) -> Architecture:
    pool = Piece({"type": "max_pool", "size": 3, "stride": 2, "padding": 1}, {})
    architecture = Architecture("fc", [_conv("conv1", "bn1", 64, 7, "relu", stride=2), pool])
    for number, depth in enumerate(depths, 1):
        stage, width = f"layer{number}", 32 << number
        blocks = []
        for index in range(depth):
            stride = 2 if index == 0 and number > 1 else 1
            projects = index == 0 and (bottleneck or number > 1)
            blocks.append(_resnet_block(f"{stage}.{index}", width, stride, bottleneck, projects))
        architecture.add_stage(stage, blocks)
    return architecture


def _resnet_block(name: str, width: int, stride: int, bottleneck: bool, projects: bool) -> Piece:
    # Filters, kernel, activation and stride. A bottleneck strides in its 3×3, as in ResNet v1.5.
    convs = [(width, 3, "relu", stride), (width, 3, None, 1)]
    if bottleneck:
        convs = [(width, 1, "relu", 1), (width, 3, "relu", stride), (4 * width, 1, None, 1)]
    main = [
        _conv(f"{name}.conv{number}", f"{name}.bn{number}", *conv)
        for number, conv in enumerate(convs, 1)
    ]
    shortcut = _conv(f"{name}.downsample.0", f"{name}.downsample.1", convs[-1][0], 1, None, stride)
    return _residual(main, [shortcut] if projects else [], "relu")


def _mobilenet_v2() -> Architecture:
    architecture = Architecture("classifier", [_conv("conv_stem", "bn1", 32, 3, "relu6", stride=2)])
    separable = [
        _conv("blocks.0.0.conv_dw", "blocks.0.0.bn1", 32, 3, "relu6", groups=32),
        _conv("blocks.0.0.conv_pw", "blocks.0.0.bn2", 16, 1),
    ]
    architecture.add_stage("blocks.0", separable)
    # Filters, blocks, and the stride of the first block.
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    channels = 16
    for number, (filters, depth, stride) in enumerate(stages, 1):
        stage = f"blocks.{number}"
        pieces = _inverted_block(f"{stage}.0", channels, filters, stride)
        for index in range(1, depth):
            pieces.append(_residual(_inverted_block(f"{stage}.{index}", filters, filters, 1), []))
        if number == len(stages):
            pieces.append(_conv("conv_head", "bn2", 1280, 1, "relu6"))
        architecture.add_stage(stage, pieces)
        channels = filters
    return architecture


def _inverted_block(name: str, channels: int, filters: int, stride: int) -> list[Piece]:
    wide = 6 * channels
    return [
        _conv(f"{name}.conv_pw", f"{name}.bn1", wide, 1, "relu6"),
        _conv(f"{name}.conv_dw", f"{name}.bn2", wide, 3, "relu6", stride, groups=wide),
        _conv(f"{name}.conv_pwl", f"{name}.bn3", filters, 1),
    ]


class Family(NamedTuple):
    example: str
    """Its usual weights on Hugging Face."""
    build: Callable[[], Architecture]


FAMILIES = {
    "resnet18": Family("timm/resnet18.a1_in1k", partial(_resnet, (2, 2, 2, 2), False)),
    "resnet34": Family("timm/resnet34.a1_in1k", partial(_resnet, (3, 4, 6, 3), False)),
    "resnet50": Family("timm/resnet50.a1_in1k", partial(_resnet, (3, 4, 6, 3), True)),
    "mobilenetv2_100": Family("timm/mobilenetv2_100.ra_in1k", _mobilenet_v2),
}
SUPPORTED = "the supported architectures are " + ", ".join(
    f"{name} (as in {family.example})" for name, family in FAMILIES.items()
)

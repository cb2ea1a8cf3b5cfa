"""The supported architectures. A `Piece` is a layer with its tensors' names in the weights file."""

from collections.abc import Callable
from functools import partial

from cnnctl.network.pretrained import mobilenets
from cnnctl.network.pretrained.pieces import (
    Architecture,
    Piece,
    affine,
    conv,
    layer_norm,
    normed_conv,
    perceptron,
    plain,
    residual,
    scale,
)


def _resnet(depths: tuple[int, ...], bottleneck: bool) -> Architecture:
    """Build a ResNet (He et al., 2016) with this many blocks in each stage."""
    pool = plain("max_pool", size=3, stride=2, padding=1)
    architecture = Architecture([normed_conv("conv1", "bn1", 64, 7, "relu", stride=2), pool], "fc")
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
    # Each conv is (filters, kernel, activation, stride). As in ResNet v1.5, the 3×3 has the stride.
    convs = [(width, 3, "relu", stride), (width, 3, None, 1)]
    if bottleneck:
        convs = [(width, 1, "relu", 1), (width, 3, "relu", stride), (4 * width, 1, None, 1)]
    main = [
        normed_conv(f"{name}.conv{number}", f"{name}.bn{number}", *each)
        for number, each in enumerate(convs, 1)
    ]
    modules = f"{name}.downsample.0", f"{name}.downsample.1"
    shortcut = normed_conv(*modules, convs[-1][0], 1, None, stride)
    return residual(main, [shortcut] if projects else [], "relu")


def _convnext(width: int, depths: tuple[int, ...]) -> Architecture:
    """Build a ConvNeXt (Liu et al., 2022) whose first stage has `width` channels."""
    stem = [conv("stem.0", width, 4, stride=4), layer_norm("stem.1")]
    architecture = Architecture(stem, "head.fc", after_mean=[layer_norm("head.norm")])
    for number, depth in enumerate(depths):
        stage, channels = f"stages.{number}", width << number
        halving = [
            layer_norm(f"{stage}.downsample.0"),
            conv(f"{stage}.downsample.1", channels, 2, stride=2),
        ]
        blocks = [_convnext_block(f"{stage}.blocks.{index}", channels) for index in range(depth)]
        architecture.add_stage(stage, halving + blocks if number else blocks)
    return architecture


def _convnext_block(name: str, channels: int) -> Piece:
    spatial = conv(f"{name}.conv_dw", channels, 7, padding=3, groups=channels)
    mixing = perceptron(f"{name}.mlp", 4 * channels, channels)
    return residual([spatial, layer_norm(f"{name}.norm"), *mixing, scale(f"{name}.gamma")])


def dinov2(
    channels: int, depth: int, heads: int, hidden: int, patch: int, epsilon: float
) -> Architecture:
    """Build the vision transformer of DINOv2 (Oquab et al., 2023)."""
    positions = "embeddings.cls_token", "embeddings.position_embeddings"
    patches = conv("embeddings.patch_embeddings.projection", channels, patch, stride=patch)
    architecture = Architecture(
        [patches, Piece({"type": "tokens"}, {"positions": positions})],
        token_norm=layer_norm("layernorm", epsilon),
        unused=("embeddings.mask_token",),
    )
    for index in range(depth):
        name = f"encoder.layer.{index}"
        qkv = [f"{name}.attention.attention.{part}" for part in ("query", "key", "value")]
        sources = affine(*qkv, inside="qkv.")
        sources |= affine(f"{name}.attention.output.dense", inside="projection.")
        attention = Piece({"type": "attention", "heads": heads}, sources)
        halves = [attention], perceptron(f"{name}.mlp", hidden, channels)
        blocks = []
        for number, half in enumerate(halves, 1):
            norm = layer_norm(f"{name}.norm{number}", epsilon)
            blocks.append(residual([norm, *half, scale(f"{name}.layer_scale{number}.lambda1")]))
        architecture.add_stage(f"blocks.{index}", blocks)
    return architecture


FAMILIES: dict[str, Callable[[], Architecture]] = {
    "resnet18": partial(_resnet, (2, 2, 2, 2), False),
    "resnet34": partial(_resnet, (3, 4, 6, 3), False),
    "resnet50": partial(_resnet, (3, 4, 6, 3), True),
    "mobilenetv2_100": mobilenets.mobilenet_v2,
    "mobilenetv3_small_100": partial(mobilenets.mobilenet_v3, mobilenets.MOBILENET_V3_SMALL, 1024),
    "mobilenetv3_large_100": partial(mobilenets.mobilenet_v3, mobilenets.MOBILENET_V3_LARGE, 1280),
    "efficientnet_b0": partial(mobilenets.efficientnet, 1.0, 1.0),
    "efficientnet_b1": partial(mobilenets.efficientnet, 1.0, 1.1),
    "efficientnet_b2": partial(mobilenets.efficientnet, 1.1, 1.2),
    "efficientnet_b3": partial(mobilenets.efficientnet, 1.2, 1.4),
    "efficientnet_b4": partial(mobilenets.efficientnet, 1.4, 1.8),
    "convnext_atto": partial(_convnext, 40, (2, 2, 6, 2)),
    "convnext_femto": partial(_convnext, 48, (2, 2, 6, 2)),
    "convnext_pico": partial(_convnext, 64, (2, 2, 6, 2)),
    "convnext_nano": partial(_convnext, 80, (2, 2, 8, 2)),
    "convnext_tiny": partial(_convnext, 96, (3, 3, 9, 3)),
    "convnext_small": partial(_convnext, 96, (3, 3, 27, 3)),
    "convnext_base": partial(_convnext, 128, (3, 3, 27, 3)),
}
"""The builders by timm's names. DINOv2 is not here, since its config.json gives its sizes."""
SUPPORTED = (
    f"the supported architectures are DINOv2 (as in facebook/dinov2-small) and timm's "
    f"{', '.join(FAMILIES)} (as in timm/resnet18.a1_in1k)"
)

"""The networks that the speed benchmarks run, as configs without data."""

from benchmarks.backbones import NAMES
from cnnctl.tasks.recipes.settings import MUON
from cnnctl.tasks.segmentation.candidates import _unet_layers


def layer(kind, **fields):
    return {"type": kind, **fields}


def conv(filters, kernel, **fields):
    return layer("conv", filters=filters, kernel=kernel, **fields)


def normed(filters, kernel=3, activation="relu", **fields):
    fields = {"padding": kernel // 2, "batch_norm": True, "activation": activation} | fields
    return conv(filters, kernel, **fields)


def dense(units):
    return layer("dense", units=units, activation="relu")


POOL, MEAN = layer("max_pool", size=2), layer("global_mean_pool")


def residual(layers, shortcut=None):
    return layer("residual", layers=layers, shortcut=shortcut, activation="relu")


def resnet_stages(widths, blocks):
    for stage, width in enumerate(widths):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            shortcut = [normed(width, 1, None, stride=2)] if stride == 2 else None
            yield residual([normed(width, stride=stride), normed(width, 3, None)], shortcut)


def vgg_stages(widths):
    for width in widths:
        yield from (normed(width), normed(width), POOL)


def separable_stages(channels, steps, kernel=3, activation="relu"):
    for width, stride in steps:
        yield normed(channels, kernel, activation, groups=channels, stride=stride)
        yield normed(width, 1, activation)
        channels = width


def bottleneck(width, inner, groups=1):
    return residual([normed(inner, 1), normed(inner, groups=groups), normed(width, 1, None)])


def inverted_stages(channels, steps):
    """Expand, filter each channel, gate and project; with a shortcut where the shape stays."""
    for width, factor, kernel, stride in steps:
        inner = channels * factor
        block = [
            normed(inner, 1, "hard_swish"),
            normed(inner, kernel, "hard_swish", groups=inner, stride=stride),
            layer("squeeze_excite", ratio=0.25, gate="hard_sigmoid"),
            normed(width, 1, None),
        ]
        yield from [layer("residual", layers=block)] if (width, stride) == (channels, 1) else block
        channels = width


def fine_tuning(name):
    """A backbone at its own size, with no stage frozen."""
    settings = config(None, 8)
    return settings | {"network": settings["network"] | {"pretrained": name, "freeze": False}}


def config(shape, batch_size, *layers, classes=10):
    return {
        "network": {
            "input": shape,
            "layers": [*layers, layer("dense", units=classes), layer("softmax")],
        },
        "training": {
            "batch_size": batch_size,
            "optimizer": {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9},
        },
    }


def u_net(shape, batch_size, widths, classes):
    """Two convolutions at each size, on the way down and up; cross entropy plus Dice."""
    layers = []
    for width in widths[:-1]:
        layers += [normed(width), normed(width, name=f"down{width}"), POOL]
    layers += [normed(widths[-1]), normed(widths[-1])]
    for width in reversed(widths[:-1]):
        layers.append(layer("upsample", like=f"down{width}", mode="bilinear"))
        layers += [layer("concat", **{"with": [f"down{width}"]}), normed(width), normed(width)]
    network = {"input": shape, "layers": [*layers, conv(classes, 1), layer("softmax")]}
    return config(shape, batch_size) | {"task": "segmentation", "network": network}


def starting_u_net(shape, classes):
    """The U-Net that `init` writes, with its batch size and optimizer."""
    network = {"input": shape, "layers": _unet_layers(shape, classes)}
    return {"task": "segmentation", "network": network, "training": {"batch_size": 4, **MUON}}


MOBILE_STEPS = [(32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1)]
INVERTED_STEPS = [(24, 4, 3, 2), (24, 3, 3, 1), (40, 4, 5, 2), (40, 6, 5, 1), (80, 6, 3, 2)]

MLP = {"mlp": config([2], 128, dense(24), dense(24), classes=7)}

CONV_NETS = {
    "lenet": config([28, 28, 1], 64, conv(20, 5), POOL, conv(50, 5), POOL, dense(500)),
    "convnet": config(
        [28, 28, 1],
        64,
        conv(32, 3, activation="relu"),
        conv(64, 3, activation="relu"),
        POOL,
        layer("dropout", rate=0.25),
        dense(128),
        layer("dropout", rate=0.5),
    ),
    "vgg": config([32, 32, 3], 128, *vgg_stages([32, 64, 128]), MEAN),
    "resnet20": config([32, 32, 3], 128, normed(16), *resnet_stages([16, 32, 64], 3), MEAN),
    "mobile": config(
        [96, 96, 3], 32, normed(16, stride=2), *separable_stages(16, MOBILE_STEPS), MEAN
    ),
    "resnet18": config(
        [224, 224, 3],
        16,
        normed(64, 7, stride=2),
        layer("max_pool", size=3, stride=2, padding=1),
        *resnet_stages([64, 128, 256, 512], 2),
        MEAN,
    ),
}

# Other widths, sizes, kernels and batches, to show that the kernels are general.
OTHER_NETS = {
    "odd": config([37, 45, 3], 50, *vgg_stages([24, 40, 72]), dense(100)),
    "thin": config([64, 64, 1], 20, *vgg_stages([4, 8, 12]), MEAN),
    "tiny_maps": config([8, 8, 3], 100, *vgg_stages([96, 192, 384])),
    "three_photos": config(
        [150, 200, 3], 3, normed(24, 5, stride=2), *resnet_stages([24, 48, 96], 1), MEAN
    ),
    "one_photo": config(
        [128, 128, 3], 1, normed(32, stride=2), *resnet_stages([32, 64, 128], 1), MEAN
    ),
    "signal": config([1000, 3], 32, normed(32, 7), POOL, normed(64, 5), POOL, normed(128, 3), MEAN),
    "wide_dense": config([784], 256, dense(1024), dense(1000)),
    "bottleneck": config(
        [56, 56, 3], 16, normed(256, stride=2), bottleneck(256, 64), bottleneck(256, 64), MEAN
    ),
    "grouped": config(
        [32, 32, 3],
        32,
        normed(128, stride=2),
        bottleneck(128, 128, 32),
        bottleneck(128, 96, 4),
        MEAN,
    ),
    "dilated": config(
        [48, 48, 3],
        16,
        normed(32),
        normed(32, padding=2, dilation=2),
        normed(48, padding=4, dilation=4),
        MEAN,
    ),
    "separable_5x5": config(
        [63, 63, 3],
        24,
        normed(24, stride=2),
        *separable_stages(24, [(40, 1), (80, 2), (112, 1)], 5, "silu"),
        MEAN,
    ),
    "large_kernels": config(
        [99, 99, 3],
        24,
        conv(48, 11, stride=4, activation="relu"),
        conv(96, 7, padding=3, activation="tanh"),
        layer("mean_pool", size=3),
        conv(64, 4, activation="relu"),
        dense(256),
    ),
    "inverted": config(
        [112, 112, 3],
        16,
        normed(16, 3, "hard_swish", stride=2),
        *inverted_stages(16, INVERTED_STEPS),
        normed(320, 1, "hard_swish"),
        MEAN,
    ),
    "graph": config(
        [40, 40, 3],
        48,
        conv(24, 3, padding=1, activation="relu", name="fine"),
        POOL,
        normed(40, name="middle"),
        normed(24, 1, name="narrow"),
        normed(24, 5, **{"from": "middle"}),
        layer("concat", **{"with": ["narrow"]}),
        layer("upsample", size=2),
        layer("concat", **{"with": ["fine"]}),
        conv(32, 3, padding=1, name="joined"),
        MEAN,
        layer("dense", units=32, activation="sigmoid", name="gate"),
        layer("multiply", **{"from": "joined", "with": ["gate"]}),
        MEAN,
    ),
    "unet": u_net([256, 256, 3], 4, [16, 32, 64, 128], classes=2),
}

BACKBONES = {name: fine_tuning(name) for name in NAMES}

STARTING_NETS = {"init_unet": starting_u_net([192, 192, 3], classes=2)}

NETWORKS = MLP | CONV_NETS | OTHER_NETS | BACKBONES | STARTING_NETS

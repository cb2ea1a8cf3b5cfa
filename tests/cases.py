"""The networks that every back end is tested on. A new layer takes one row here."""

from hypothesis import strategies as st

from cnnctl.tasks import task_named
from cnnctl.tasks.segmentation.objective import MaskObjective
from tests.engine import Case, conv, dense, layer

IMAGE = (7, 6, 3)
ACTIVATIONS = ["relu", "leaky_relu", "relu6", "sigmoid", "tanh", "gelu", "silu"]
NORMED = {"batch_norm": True, "activation": "relu"}


def after_conv(*layers, shape=IMAGE, **fields):
    """Behind a first layer with weights, so that the input gradient is checked too."""
    return Case(shape, [conv(4, 1), *layers], **fields)


def branched(*layers, shape=IMAGE):
    return Case(shape, [conv(4, 1, name="map"), *layers])


GATE = [layer("global_mean_pool"), dense(4, activation="sigmoid", name="gate")]


def gated_u_net(width):
    return [
        conv(width, 3, padding=1),
        layer("relu", name="fine"),
        layer("max_pool", size=2),
        conv(2 * width, 3, padding=1),
        layer("relu"),
        layer("upsample", size=2),
        layer("concat", others=["fine"]),
        conv(2 * width, 3, padding=1, name="joined"),
        layer("global_mean_pool"),
        dense(2 * width),
        layer("sigmoid", name="gate"),
        layer("multiply", reads="joined", others=["gate"]),
        layer("global_mean_pool"),
        dense(10),
    ]


def there_and_back(mode, shape):
    """Shrinks a map to the size of a pooled one, and enlarges the two to that of the input."""
    return branched(
        layer("mean_pool", size=3, name="small"),
        layer("upsample", reads="map", like="small", mode=mode),
        layer("concat", others=["small"]),
        layer("upsample", like="input", mode=mode),
        shape=shape,
    )


def with_masks(classes, shape=IMAGE, augmented=False, **fields):
    objective = MaskObjective("cross_entropy", **fields)
    return Case(shape, [conv(classes, 1)], objective, augmented=augmented)


def with_loss(task, loss, *closing, **fields):
    return Case((5,), [dense(5), *closing], task_named(task).objective(loss, **fields))


LAYERS = {
    "conv": after_conv(conv(5, 3)),
    "conv, padded and strided": after_conv(conv(5, [3, 2], stride=[2, 1], padding=[1, 2])),
    "conv, same and even": after_conv(conv(5, 4, stride=2, padding="same", bias=False)),
    "conv, dilated": after_conv(conv(5, 3, dilation=2, padding=1)),
    "conv, grouped": after_conv(conv(6, 3, groups=2)),
    "conv, depthwise": after_conv(conv(4, 3, groups=4, stride=2, padding=1)),
    "conv, signal": after_conv(conv(5, 5, stride=2, padding=2), shape=(17, 2)),
    "whiten": Case(IMAGE, [layer("whiten"), layer("relu"), conv(4, 3)]),
    "dense": after_conv(dense(5)),
    "max_pool": after_conv(layer("max_pool", size=2)),
    "max_pool, overlapping": after_conv(layer("max_pool", size=3, stride=2, padding=1)),
    "max_pool, signal": after_conv(layer("max_pool", size=3), shape=(17, 2)),
    "mean_pool": after_conv(layer("mean_pool", size=3, stride=2, padding=1)),
    "global_mean_pool": after_conv(layer("global_mean_pool")),
    "upsample": after_conv(layer("upsample", size=[2, 3])),
    "upsample, bilinear": after_conv(layer("upsample", size=[3, 2], mode="bilinear")),
    **{
        f"upsample, {mode}, {name}": there_and_back(mode, shape)
        for mode in ("nearest", "bilinear")
        for name, shape in (("odd", (11, 7, 3)), ("signal", (17, 2)))
    },
    "upsample, joined": branched(
        conv(5, 3, stride=2, **NORMED),
        layer("upsample", like="map", mode="bilinear"),
        layer("concat", others=["map"]),
        layer("relu"),
    ),
    "upsample, joined in another shape": branched(
        layer("reshape", shape=[42, 4], name="row"),
        layer("upsample", reads="map", size=[1, 2]),
        layer("reshape", shape=[42, 8]),
        layer("concat", others=["row"]),
    ),
    "reshape": after_conv(layer("reshape", shape=[21, 8]), layer("batch_norm"), conv(2, 3)),
    "softmax": after_conv(layer("softmax")),
    "dropout": after_conv(layer("dropout", rate=0.3)),
    "batch_norm": after_conv(layer("batch_norm")),
    "batch_norm, flat": Case((5,), [dense(6, **NORMED), dense(2)], rows=5),
    "batch_norm, pooled": after_conv(conv(5, 3, **NORMED), layer("max_pool", size=2)),
    "batch_norm, settings": after_conv(
        conv(5, 3, batch_norm={"epsilon": 0.1, "momentum": 0.4, "scale": False})
    ),
    "layer_norm": after_conv(layer("layer_norm", epsilon=0.01)),
    "layer_norm, flat": Case((5,), [layer("layer_norm"), dense(6), layer("layer_norm")]),
    "scale": after_conv(layer("scale", initial=0.5)),
    "squeeze_excite": after_conv(layer("squeeze_excite", gate="hard_sigmoid")),
    "attention": after_conv(layer("attention", heads=2)),
    "class_token": after_conv(layer("tokens"), layer("attention", heads=1), layer("class_token")),
    "token_map": after_conv(layer("tokens"), layer("token_map")),
    "nearest_rows": Case((20,), [layer("nearest", size=40), dense(3)]),
    "nearest_stretches": Case((13, 2), [layer("nearest", size=7, kernel=4, stride=3), dense(3)]),
    "nearest_patches": Case((5, 6, 9), [layer("nearest", size=1100, kernel=[1, 3]), dense(3)]),
    "random_convolutions": Case((30, 2), [layer("random_convolutions", features=5), dense(3)]),
    "residual": after_conv(
        layer("residual", layers=[conv(4, 3, padding=1, **NORMED)], activation="relu")
    ),
    "residual, projected": after_conv(
        layer("residual", layers=[conv(6, 3, padding=1)], shortcut=[conv(6, 1, batch_norm=True)])
    ),
    "residual, first": Case(IMAGE, [layer("residual", layers=[conv(3, 1)]), layer("tanh")]),
    "repeat": after_conv(layer("repeat", times=2, layers=[conv(4, 3, activation="gelu")])),
    "concat": branched(conv(3, 3, padding=1), layer("concat", others=["map", "map"])),
    "concat, flat": branched(*GATE, dense(3), layer("concat", others=["gate"])),
    "add": branched(conv(4, 1, **NORMED), layer("add", others=["map", "map"])),
    "add, flat": branched(*GATE, layer("add", others=["map"])),
    "multiply": branched(conv(4, 1), layer("multiply", others=["map"])),
    "multiply, square": branched(layer("multiply", others=["map"])),
    "multiply, flat": branched(*GATE, layer("multiply", reads="map", others=["gate"])),
    "multiply, signal": branched(*GATE, layer("multiply", others=["map"]), shape=(17, 2)),
    "relu, read beside a max_pool": branched(
        layer("relu", name="cut"),
        layer("max_pool", size=3, stride=1, padding=1),
        layer("add", others=["cut"]),
    ),
    "gated U-Net": Case((8, 8, 3), gated_u_net(4)),
    "frozen": after_conv(layer("batch_norm"), conv(5, 3, **NORMED), rate_scales=(0, 0)),
    **{name: after_conv(conv(4, 3), layer(name)) for name in ACTIVATIONS},
    **{
        name: after_conv(layer("scale", initial=4.0), layer(name))  # to reach all three parts
        for name in ("hard_swish", "hard_sigmoid")
    },
}

LOSSES = {
    "cross_entropy": with_loss("classification", "cross_entropy", layer("softmax")),
    "smoothed and weighted": with_loss(
        "classification", "cross_entropy", smoothing=0.1, weighted=True
    ),
    "squared_error on classes": with_loss("classification", "squared_error"),
    "binary_cross_entropy": with_loss(
        "multilabel", "binary_cross_entropy", smoothing=0.1, weighted=True
    ),
    "mean_squared_error": with_loss("regression", "mean_squared_error"),
    "huber": with_loss("regression", "huber", delta=0.7),
    "autoencoder": with_loss("autoencoder", "squared_error", layer("tanh")),
    "masks": with_masks(3),
    "masks, with Dice": with_masks(2, dice=1.0),
    "masks, augmented": with_masks(4, augmented=True, dice=0.5),
    "masks, smoothed and weighted": with_masks(19, smoothing=0.1, weighted=True, dice=2.0),
}

FEEDS = {
    **{dtype: after_conv(dtype=dtype) for dtype in ("uint8", "uint16", "float64")},
    "augmented": after_conv(augmented=True),
    "augmented signal": after_conv(shape=(17, 20), augmented=True),
}


def two_convs(shape, filters, kernel, rows=2, **fields):
    return Case(
        shape,
        [conv(shape[-1], 1), conv(filters, kernel, **NORMED, **fields)],
        rows=rows,
        spare_rows=1,
    )


# Large enough to be cut into many tasks, and to reach each tuned algorithm and its edges.
LARGE = {
    "winograd": two_convs((21, 30, 20), 50, 3, rows=5, padding=1),
    "winograd, unpadded": two_convs((14, 13, 70), 81, 3),
    "winograd, transposed": two_convs((10, 10, 36), 44, 3, rows=7),
    "winograd, transposed and padded": two_convs((10, 14, 20), 50, 5, rows=5, padding=1),
    "winograd, overpadded": two_convs((9, 9, 32), 32, 3, padding=3),
    "winograd, 5×5": two_convs((12, 13, 20), 50, 5, rows=7),
    "winograd, 4×4": two_convs((14, 17, 33), 40, 4, padding="same"),
    "winograd, 7×7": two_convs((20, 23, 20), 50, 7, rows=3, padding=3),
    "winograd, 9×6": two_convs((23, 20, 20), 33, [9, 6], padding=[2, 7]),
    "winograd, dilated": two_convs((49, 23, 36), 40, 3, padding=[4, 1], dilation=[4, 3]),
    "wide winograd, 7×7 dilated": two_convs((12, 11, 70), 100, 7, rows=1, padding=6, dilation=2),
    "wide winograd": two_convs((7, 14, 200), 170, 3, rows=19, padding=1),
    "wide winograd, 5×5": two_convs((6, 6, 200), 170, 5, rows=1, padding=2),
    "stem": two_convs((64, 50, 3), 64, 7, stride=2, padding=3),
    "strided": two_convs((9, 9, 300), 140, 3, rows=1, stride=2, padding=1),
    "projection": two_convs((20, 20, 40), 80, 1, rows=9, stride=2),
    "grouped": two_convs((10, 10, 96), 160, 3, groups=2),
    "depthwise": two_convs((40, 41, 50), 50, 5, rows=3, groups=50, padding=2),
    "depthwise, dilated": two_convs((23, 21, 20), 20, 3, groups=20, padding=2, dilation=2),
    "depthwise, strided": two_convs((41, 40, 36), 36, 3, groups=36, stride=2, padding=1),
    "depthwise, 3×3": two_convs((33, 40, 36), 36, 3, groups=36, padding=1),
    "depthwise, 5×5 strided": two_convs((21, 20, 16), 16, 5, groups=16, stride=2, padding=1),
    "signal": two_convs((700, 9), 33, 7, rows=6, padding="same"),
    "dense": Case((700,), [dense(530, activation="relu"), dense(90)], rows=37),
    "masks": with_masks(11, (61, 53, 3), augmented=True, dice=1.0),
    "few filters": two_convs((47, 45, 70), 2, 1),
    "resized": branched(
        conv(20, 3, stride=3, **NORMED),
        layer("upsample", like="input", mode="bilinear"),
        layer("concat", others=["map"]),
        layer("batch_norm"),
        shape=(50, 51, 3),
    ),
    "pools": after_conv(
        conv(20, 3, **NORMED),
        layer("max_pool", size=3, stride=2, padding=1),
        layer("dropout", rate=0.5),
        layer("upsample", size=2),
        layer("global_mean_pool"),
        shape=(50, 51, 3),
        rows=9,
        augmented=True,
    ),
}

channel_counts = st.sampled_from([1, 3, 8, 16, 20, 33, 50])


@st.composite
def random_cases(draw):
    """A conv of any geometry between random neighbours."""
    axes = draw(st.integers(1, 2))

    def per_axis(low, high):
        return draw(st.lists(st.integers(low, high), min_size=axes, max_size=axes))

    channels, filters = draw(channel_counts), draw(channel_counts)
    fields = {"padding": per_axis(0, 3), "bias": draw(st.booleans())}
    kernel, dilation = [draw(st.sampled_from([1, 3, 5]))] * axes, [1] * axes
    if draw(st.booleans()):
        kernel, dilation = per_axis(1, 4), per_axis(1, 2)
        fields |= {"stride": per_axis(1, 3), "dilation": dilation}
    grouping = draw(st.sampled_from(["none", "none", "depthwise", "two"]))
    if grouping == "depthwise":
        filters = fields["groups"] = channels
    elif grouping == "two":
        channels, filters, fields["groups"] = 2 * channels, 2 * filters, 2
    shape = [
        (size - 1) * gap + extra
        for size, gap, extra in zip(kernel, dilation, per_axis(1, 14), strict=True)
    ]
    window = {"size": per_axis(2, 3), "stride": per_axis(1, 3), "padding": 1}
    followers = [
        *(layer(name) for name in [*ACTIVATIONS, "softmax", "upsample"]),
        layer("max_pool", **window),
        layer("mean_pool", **window),
        layer("dropout", rate=0.25),
        layer("residual", layers=[conv(filters, 3, padding=1)]),
    ]
    layers = [conv(channels, 1, activation="relu"), conv(filters, kernel, **fields)]
    layers += draw(st.lists(st.sampled_from(followers), max_size=3))
    rows, spare_rows = draw(st.integers(1, 5)), draw(st.integers(0, 3))
    if rows * min(shape) > 30:
        layers.insert(2, layer("batch_norm"))
    return Case((*shape, draw(channel_counts)), layers, rows=rows, spare_rows=spare_rows)


@st.composite
def random_tilings(draw):
    """A conv of stride 1 with enough channels for Winograd to take most of them."""

    def pair(low, high):
        return [draw(st.integers(low, high)) for _ in range(2)]

    kernel, dilation = pair(2, 8), pair(1, 3)
    shape = [
        (size - 1) * gap + extra
        for size, gap, extra in zip(kernel, dilation, pair(6, 18), strict=True)
    ]
    channels, filters = (draw(st.sampled_from([20, 33, 48])) for _ in range(2))
    fields = {"rows": draw(st.integers(1, 2)), "padding": pair(0, 8), "dilation": dilation}
    return two_convs((*shape, channels), filters, kernel, **fields)

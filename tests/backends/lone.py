"""Trials of single primitives on random numbers, at sizes that the cases of layers do not reach."""

from dataclasses import replace
from functools import cache

import numpy as np

from cnnctl.program import primitives
from cnnctl.program.buffers import Buffer
from cnnctl.program.program import Step
from cnnctl.program.window import Window
from tests.backends.isolation import random_trial
from tests.engine import random_masks

ROWS = 3
vector = Buffer.persistent


def _maps(size, *names):
    return {name: Buffer(size) for name in names}


def _with_epilogues(primitive):
    yield primitive
    yield replace(primitive, activation="relu")
    sums = {"total": vector(primitive.channels), "addend": Buffer(primitive.output.size)}
    yield replace(primitive, activation="hard_swish", **sums)


def _layer_norms():
    for pixels, channels in (1, 1), (5, 3), (7, 32), (300, 37):
        fields = _maps(pixels * channels, "input", "output")
        fields |= {"channels": channels, "weight": vector(channels), "epsilon": 0.01}
        yield from _with_epilogues(primitives.LayerNorm(bias=vector(channels), **fields))
        back = primitives.LayerNormBack(source=Buffer(pixels * channels), **fields)
        yield from _with_epilogues(back)
        yield replace(back, weight_gradient=vector(channels))
        yield replace(back, weight_gradient=vector(channels), bias_gradient=vector(channels))


def _attentions():
    for tokens, heads, depth in (1, 1, 1), (5, 3, 7), (65, 2, 16), (19, 1, 70), (259, 1, 3):
        channels = heads * depth
        one, three = Buffer(tokens * channels), Buffer(3 * tokens * channels)
        both = (
            primitives.Attention(input=three, output=one, channels=channels, heads=heads),
            primitives.AttentionBack(
                input=one, source=three, output=three, channels=3 * channels, heads=heads
            ),
        )
        for each in both:
            yield from _with_epilogues(each) if tokens == 5 else [each]


def _depthwise():
    """Rows of one run of pixels and of several, with odd, even and uneven padding."""
    for window in (
        Window(9, 7, 9, 7, 7, 7, 1, 1, 3, 3),
        Window(5, 20, 3, 16, 3, 5),
        Window(9, 9, 5, 5, 5, 5, 2, 2, 2, 2),
        Window(7, 37, 3, 19, 7, 7, 3, 2, 3, 3),
        Window(4, 36, 2, 18, 3, 3, 2, 2, 0, 0),
        Window(5, 18, 5, 18, 3, 3, 1, 1, 1, 1),
        Window(2, 35, 8, 39, 1, 5, 1, 1, 3, 4),
        Window(3, 1, 3, 1, 7, 7, 1, 2, 3, 3),
        Window(6, 8, 6, 8, 3, 7, 1, 1, 2, 3, dilation_y=2),
    ):
        yield from _passes(window, 19, 19)
        for channels, groups in [(6, 3), (20, 5), (24, 3)] if window.kernel_width == 3 else []:
            yield from _passes(window, channels, groups)


def _passes(window, channels, groups):
    shape = {"window": window, "input_channels": channels, "filters": channels, "groups": groups}
    weight = vector(window.taps * channels**2 // groups)
    fields = shape | {"channels": channels, "weight": weight, "activation": "relu"}
    source, result = (Buffer(n * channels) for n in (window.input_pixels, window.output_pixels))
    yield primitives.Convolve(input=source, output=result, bias=vector(channels), **fields)
    yield primitives.ConvolveBack(input=result, output=source, **fields)
    yield primitives.WeightGradient(input=source, gradient=result, output=weight, **shape)


def _resizes():
    """From one place, to one, to as many, and by ratios far from and near to 1."""
    for sizes in (1, 1, 3, 5), (4, 9, 1, 1), (3, 3, 3, 3), (2, 31, 29, 30), (40, 3, 7, 43):
        for interpolation in "nearest", "bilinear":
            window = Window(*sizes)
            small, large = Buffer(3 * window.input_pixels), Buffer(3 * window.output_pixels)
            fields = {"window": window, "interpolation": interpolation, "activation": "relu"}
            fields |= {"channels": 3, "input_channels": 3}
            yield primitives.Resize(input=small, output=large, **fields)
            yield primitives.ResizeBack(input=large, output=small, **fields)


def _mask_trials(step, random):
    for pixels, classes in (1, 1), (50, 2), (33, 5), (17, 16), (600, 30), (20, 255):
        loss = primitives.MaskLoss(
            **_maps(pixels * classes, "input", "output", "gradient"),
            target=Buffer(pixels),
            channels=classes,
            losses=Buffer(1),
            mean=vector(1),
            counts=Buffer(3 * classes, "int32"),
            dice=1.0,
        )
        masks = random_masks(random, ROWS + 1, (pixels, classes)).astype(np.float32)
        masks[1] = primitives.VOID
        counts = np.zeros((ROWS + 1, 3 * classes), np.int32)
        yield random_trial(loss, step, random, {"target": masks, "counts": counts})


def random_cell_targets(random, count):
    """Return the targets of a `BoxLoss` for cells of objects, of background and to leave out."""
    targets = random.uniform(0.1, 1, (count, 7)) * [0, 1, 1, 6, 6, 6, 6] - [0, 0, 0, 1, 1, 0, 0]
    targets[:, 0] = random.integers(-1, 2, count)
    targets[:, 5:] += 1
    targets[(targets[:, 0] < 0) | (random.random(count) < 0.4), 1:] = 0
    return targets


def _box_trials(step, random):
    for cells, classes in (1, 2), (50, 3), (33, 16), (900, 21):
        loss = primitives.BoxLoss(
            **_maps(cells * (classes + 4 * primitives.SIDE_BINS), "input", "gradient"),
            target=Buffer(7 * cells),
            channels=classes + 4 * primitives.SIDE_BINS,
            losses=Buffer(1),
            mean=vector(1),
            factor=0.1,
        )
        targets = random_cell_targets(random, (ROWS + 1) * cells).reshape(ROWS + 1, -1)
        yield random_trial(loss, step, random, {"target": targets.astype(np.float32)})


def _others():
    yield primitives.Pointwise(**_maps(21, "input", "output"), channels=3, shift=vector(3))
    # Maps that outgrow the cache.
    maps = {"input": Buffer(1999 * 24), "gradient": Buffer(1999 * 10), "output": vector(240)}
    window = Window(1, 1999, 1, 1999)
    yield primitives.WeightGradient(window=window, input_channels=24, filters=10, **maps)


def _hard_activations():
    for name in "hard_swish", "hard_sigmoid":
        forward = primitives.Pointwise(**_maps(99, "input", "output"), channels=3, activation=name)
        yield from (forward, replace(forward, saved=Buffer(99)))


def _optimizers():
    for rows, columns in (1, 1), (27, 40), (150, 70), (300, 5):
        size = rows * columns
        plain = primitives.Orthogonalize(input=vector(size), output=vector(size), channels=columns)
        yield replace(plain, iterations=3)
        yield replace(plain, first=vector(size), scale=vector(1), momentum=0.9)
    vectors = {name: vector(999) for name in ("weight", "gradient", "average")}
    for decay in 0.0, 0.999:
        yield primitives.Update(rule="sgd", average_decay=decay, **vectors)


def _mixes():
    table = Buffer(primitives.MIXING_SIZE)
    for height, width, channels in (1, 1, 5), (1, 9, 1), (6, 7, 3):
        maps = _maps(height * width * channels, "input", "output")
        window = Window(height, width, height, width)
        yield primitives.Mix(mixing=table, window=window, channels=channels, **maps)
    fields = _maps(5, "input", "output", "gradient") | {"losses": Buffer(1), "mean": vector(1)}
    fields |= {"mixing": table, "smoothing": 0.1}
    for kind in "cross_entropy", "squared_error":
        labelled = primitives.Loss(kind=kind, labels=Buffer(1, "int32"), **fields)
        yield from (labelled, replace(labelled, weight=vector(5)))
    for kind in "binary_cross_entropy", "huber":
        yield primitives.Loss(kind=kind, target=Buffer(5), weight=vector(5), **fields)


MIXED = {
    # The last sample's partner lies beyond the step.
    "mixing": np.float32(
        [
            [2, 0.3, 0, 0, 0, 0, 0.3],
            [0, 1, -1, 1.5, 4, 99, 0.6],
            [3, 0.5, 1, 1, 2, 2, 0.5],
            [0, 0, 0, 0, 9, 9, 0],
        ]
    ),
    "labels": np.int32([[1], [4], [0], [2]]),
    "target": np.linspace(0, 1, 20, dtype=np.float32).reshape(4, 5),
    "weight": np.float32([0, 1, 2, 3, 0.5]),
}


@cache
def lone_trials():
    random, step = np.random.default_rng(0), Step(ROWS, number=4, learning_rate=0.2)
    plain = [*_layer_norms(), *_attentions(), *_depthwise(), *_others(), *_optimizers()]
    plain += _resizes()
    spread = np.linspace(-4, 4, 99 * (ROWS + 1), dtype=np.float32).reshape(-1, 99)
    return [
        *(random_trial(each, step, random) for each in plain),
        *(random_trial(each, Step(0), random) for each in [*_layer_norms()][8:16]),
        *(
            random_trial(each, step, random, {"input": spread, "saved": spread})
            for each in _hard_activations()
        ),
        *(random_trial(each, step, random, MIXED) for each in _mixes()),
        *_mask_trials(step, random),
        *_box_trials(step, random),
    ]

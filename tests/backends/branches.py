"""Trials of the primitives where branches meet or part, with each kind of epilogue."""

from functools import cache

import numpy as np

from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Join, Multiply, Slice, SumPool
from cnnctl.program.program import Step
from cnnctl.program.window import Window
from tests.backends.isolation import random_trial

# Height, width, channels, the channels of another branch, and rows.
SHAPES = [(1, 1, 5, 1, 3), (3, 5, 1, 2, 2), (4, 7, 19, 3, 4), (3, 3, 32, 16, 0), (21, 22, 37, 8, 5)]


def _producers(height, width, channels, others):
    """Each as its type, the pixels of its output, and its own fields."""
    pixels, both = height * width, channels + others
    maps = {"input": Buffer(pixels * channels), "channels": channels}
    pairs = maps | {"second": Buffer(pixels * channels)}
    yield Multiply, pixels, pairs
    yield Multiply, pixels, maps | {"second": Buffer(channels)}
    joined = {"second": Buffer(pixels * others), "input_channels": channels, "channels": both}
    yield Join, pixels, maps | joined
    for first in (0, others):
        whole = {"input": Buffer(pixels * both), "input_channels": both, "first_channel": first}
        yield Slice, pixels, maps | whole
    yield SumPool, 1, pairs | {"window": Window(height, width, 1, 1, height, width), "factor": 1.0}
    padded = Window(height, width, (height + 1) // 2, (width + 1) // 2, 3, 3, 2, 2, 1, 1)
    yield SumPool, padded.output_pixels, pairs | {"window": padded, "factor": 0.25}


def _primitives(shape):
    for kind, pixels, fields in _producers(*shape):
        channels = fields["channels"]
        output, addend, saved = (Buffer(pixels * channels) for _ in range(3))
        sums = {"total": Buffer.persistent(channels), "covariance": Buffer.persistent(channels)}
        yield kind(output=output, activation="relu", **fields)
        yield kind(output=output, activation="silu", addend=addend, saved=saved, **sums, **fields)


@cache
def branch_trials():
    random = np.random.default_rng(0)
    return [
        random_trial(primitive, Step(rows), random)
        for *shape, rows in SHAPES
        for primitive in _primitives(shape)
    ]

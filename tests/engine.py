"""Building and running programs by hand, for the tests of the network and the back ends."""

import math
from dataclasses import dataclass

import numpy as np

from cnnctl.network.builder import Feed
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import build_network
from cnnctl.network.objective import Objective
from cnnctl.program.primitives import VOID
from cnnctl.program.program import Step
from cnnctl.tasks.segmentation.objective import MaskObjective

REGRESSION = Objective("mean_squared_error")


def layer(kind, **fields):
    """`reads` and `others` stand for `from` and `with`, which Python keeps for itself."""
    keys = {"reads": "from", "others": "with"}
    return {"type": kind, **{keys.get(key, key): value for key, value in fields.items()}}


def conv(filters, kernel, **fields):
    return layer("conv", filters=filters, kernel=kernel, **fields)


def dense(units, **fields):
    return layer("dense", units=units, **fields)


def make_network(shape, layers, rate_scales=()):
    return build_network(
        NetworkConfig.model_validate({"layers": layers}).layers, shape, rate_scales
    )


def random_masks(random, count, shape):
    """Every second one lacks the last class, and a fifth of the pixels are void."""
    masks = random.integers(shape[-1], size=(count, math.prod(shape[:-1])), dtype=np.uint8)
    masks[::2] %= max(shape[-1] - 1, 1)
    masks[random.random(masks.shape) < 0.2] = VOID
    return masks


@dataclass
class Case:
    """A network, with random weights and a random batch."""

    shape: tuple
    layers: list
    objective: Objective = REGRESSION
    rows: int = 3
    spare_rows: int = 0
    dtype: str = "float32"
    augmented: bool = False
    rate_scales: tuple = ()

    def __post_init__(self):
        self.network = make_network(self.shape, self.layers, self.rate_scales)
        self.feed = Feed(self.rows + self.spare_rows, self.dtype, self.augmented)
        self.step = Step(self.rows, number=2, learning_rate=0.1)

    def training(self, fused=True):
        return self.objective.training_program(self.network, self.feed, fused=fused)

    def prediction(self, fused=True):
        return self.objective.prediction_program(self.network, self.feed, fused=fused)

    def ports(self):
        random = np.random.default_rng(0)
        count, channels = self.rows + 2, self.shape[-1]
        outputs = math.prod(self.network.output_shape)
        parameters, state = self.network.initialize(0)
        targets = {
            "softmax": random.integers(outputs, size=count, dtype=np.int32),
            "sigmoid": random.integers(2, size=(count, outputs)).astype(np.float32),
        }.get(self.objective.link, random.normal(size=(count, outputs)).astype(np.float32))
        if isinstance(self.objective, MaskObjective):
            outputs = self.network.output_shape[-1]
            targets = random_masks(random, count, self.network.output_shape)
        warps = random.normal([1, 0, 0, 0, 1, 0, 1, 1, 1, 1, 3, 4], 0.3, (self.rows, 12))
        warps[0, :6] = [1, 0, -1, 0, -1, self.shape[1 % len(self.shape)] - 2]
        return {
            "samples": random.uniform(0, 255, (count, *self.shape)).astype(self.dtype),
            "targets": targets,
            "indices": random.permutation(count)[: self.rows],
            "mean": random.uniform(110, 140, channels),
            "scale": random.uniform(0.01, 0.02, channels),
            "parameters": parameters * random.uniform(0.5, 1.5, len(parameters)) + 0.001,
            "state": state + random.uniform(0.1, 0.5, len(state)),
            "class_weights": random.uniform(0.5, 2, outputs),
            "augmentation": warps,
            "fill": random.normal(size=channels),
        }

    def load(self, backend, program):
        executable = backend.compile(program)
        for name, values in self.ports().items():
            if name in program.ports:
                lent = program.ports[name].lifetime == "caller"
                (executable.bind if lent else executable.write)(name, values)
        executable.refresh()
        return executable

    def run(self, backend, program):
        executable = self.load(backend, program)
        executable.run(self.step)
        return executable


def assert_close(found, expected, tolerance=1e-4, floor=1e-7, note=""):
    """The error is measured against the largest expected value."""
    error = np.abs(np.asarray(found, np.float64) - expected).max(initial=0)
    assert error <= tolerance * np.abs(expected).max(initial=0) + floor, f"{note}: off by {error}"

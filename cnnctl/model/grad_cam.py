"""Grad-CAM: where on a feature map a network found the evidence for one of its outputs."""

import math

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.model.runner import Runner
from cnnctl.model.spec import Model
from cnnctl.network.builder import Builder, Feed
from cnnctl.network.objective import without_link
from cnnctl.network.operator import Operator, walk
from cnnctl.program.buffers import Buffer
from cnnctl.program.program import Program, Step

COARSEST_DEFAULT_SIDE = 4
"""A smaller map says too little about where, so an earlier one is taken if there is any."""


def feature_maps(operators: list[Operator]) -> dict[str, int]:
    """For each layer that convolves a picture, how many operators it takes to finish its map.

    A map is finished by what follows without changing its shape, such as a norm or an activation.
    """
    ends: dict[str, int] = {}
    current = None
    for count, operator in enumerate(operators, 1):
        kinds, shape = {each.layer.type for each in walk([operator])}, operator.output_shape
        if len(shape) != 3 or math.prod(shape[:2]) == 1:
            break
        if "conv" in kinds:
            current = operator.path
        elif shape != operator.site.shape:
            current = None
        if current:
            ends[current] = count
    return ends


class GradCam:
    """Explains one sample at a time."""

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        self._model, self._backend = model, backend
        spec = model.spec
        self._operators = without_link(spec.network, spec.objective.link)
        ends = feature_maps(self._operators)
        if not ends:
            raise InputError("Grad-CAM needs a network that convolves pictures; this one does not")
        shapes = {name: self._operators[end - 1].output_shape for name, end in ends.items()}
        fine = [name for name in ends if max(shapes[name][:2]) >= COARSEST_DEFAULT_SIDE]
        self.layer = layer or (fine or list(ends))[-1]
        if self.layer not in ends:
            choices = listing(list(reversed(ends)), 12)
            raise InputError(f"found {layer}; use one that convolves: {choices}", place="--layer")
        self.shape, self._cut = shapes[self.layer], ends[self.layer]
        self._runners: dict[str, Runner] = {}

    def heat(self, sample: Array, output: int) -> Array:
        """[height, width] of the map, from 0 to 1; all 0 where nothing speaks for the output."""
        spec, dtype = self._model.spec, sample.dtype.name
        if dtype not in self._runners:
            runner = Runner(self._build(dtype), spec, self._backend)
            self._runners[dtype] = runner.load(self._model.weights)
        runner = self._runners[dtype]
        direction = np.zeros((1, spec.targets.outputs), np.float32)
        direction[0, output] = 1
        if spec.objective.link == "softmax":
            # What raises the scores of all classes alike speaks for none of them.
            direction -= direction.mean()
        runner.write("direction", direction)
        runner.lend(sample[None])
        runner.run(Step(1))
        features, gradient = (runner.read(port).reshape(self.shape) for port in ("map", "slope"))
        heat: Array = np.maximum(features @ gradient.mean(axis=(0, 1), dtype=np.float64), 0)
        return heat / (float(heat.max()) or 1)

    def _build(self, dtype: str) -> Program:
        """Prediction, and a backward pass from the scores to the map that touches no weight."""
        builder = Builder(self._model.spec.network, Feed(1, dtype), "predict", fused=False)
        before, after = self._operators[: self._cut], self._operators[self._cut :]
        features = builder.emitter.chain(before, builder.batch(), passes_back=False).output
        builder.expose("map", features)
        scores = builder.emitter.chain(after, features, passes_back=True)
        direction = builder.port("direction", Buffer(scores.output.size, lifetime="program"))
        builder.expose("slope", scores.backward(direction), backward=True)
        return builder.finish()

"""Grad-CAM (Selvaraju et al., 2017) shows where on a feature map a logit's evidence lies."""

import math
from collections import Counter

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.inference.runner import Runner
from cnnctl.inference.spec import Model
from cnnctl.network.builder import Builder, Feed
from cnnctl.network.graph import Node, Value
from cnnctl.network.layers.tokens import grid_of
from cnnctl.network.objective import without_link
from cnnctl.program.program import Program, Step

COARSEST_DEFAULT_SIDE = 4
"""A smaller map says too little about where, so an earlier one is taken if there is any."""


def map_shape(nodes: list[Node], value: Value) -> Shape:
    """Return a value's shape, in which a transformer's tokens count as the grid they came from."""
    return (*(grid_of(nodes, value.shape) or value.shape[:-1]), value.shape[-1])


def feature_maps(nodes: list[Node]) -> dict[str, Value]:
    """Return the feature map of each layer that convolves or combines maps, by the layer's path.

    If only a norm, an activation or the like reads a layer's output, the map is taken after that.
    """
    # Cut the nodes into blocks: a composite layer, such as a residual one, counts as one.
    blocks: list[list[Node]] = []
    end = len(nodes)
    while end:
        blocks.insert(0, nodes[end - 1 - nodes[end - 1].encloses : end])
        end -= len(blocks[0])
    sources = [{value for node in block for value in node.inputs} for block in blocks]
    readers = Counter(value for values in sources for value in values)
    spatial = {nodes[0].inputs[0]}  # These values still have the input's height and width axes.
    maps: dict[str, Value] = {}
    for block, values in zip(blocks, sources, strict=True):
        last, shape = block[-1], map_shape(nodes, block[-1].output)
        if len(shape) != 3 or math.prod(shape[:2]) == 1 or spatial.isdisjoint(values):
            continue
        spatial.add(last.output)
        combines = maps and len(last.inputs) > 1 and not last.encloses
        if combines or any(node.layer.convolves for node in block):
            maps[last.path] = last.output
        elif last.output.shape == last.site.shape and readers[last.site.input] == 1:
            maps |= {path: last.output for path in maps if maps[path] is last.site.input}
    return maps


class GradCam:
    """Computes heat maps on one layer's feature map, a sample at a time."""

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        self._model = model
        self._backend = backend
        spec = model.spec
        self._nodes = without_link(spec.network, spec.objective.link)
        maps = feature_maps(self._nodes)
        if not maps:
            raise InputError("Grad-CAM needs a network that convolves pictures; this one does not")
        shapes = {name: map_shape(self._nodes, value) for name, value in maps.items()}
        fine = [name for name in maps if max(shapes[name][:2]) >= COARSEST_DEFAULT_SIDE]
        self.layer = layer or (fine or list(maps))[-1]
        if self.layer not in maps:
            choices = listing(list(reversed(maps)), 12)
            raise InputError(f"found {layer}; use one that convolves: {choices}", place="--layer")
        self._map, self.shape = maps[self.layer], shapes[self.layer]
        self._runners: dict[str, Runner] = {}

    def heat(self, sample: Array, output: int) -> Array:
        """Return a [height, width] map from 0 to 1, all 0 if nothing raises the output."""
        spec, dtype = self._model.spec, sample.dtype.name
        if dtype not in self._runners:
            self._runners[dtype] = Runner(
                self._build(dtype), spec, self._backend, fixed=self._model.weights
            )
        runner = self._runners[dtype]
        direction = np.zeros((1, spec.targets.outputs), np.float32)
        direction[0, output] = 1
        if spec.objective.link == "softmax":
            # What raises the scores of all classes alike is evidence for none of them.
            direction -= direction.mean()
        runner.write("direction", direction)
        runner.lend(sample[None])
        runner.run(Step(1))
        features, gradient = (
            runner.read(port).reshape(-1, self.shape[-1]) for port in ("map", "gradient")
        )
        evidence = features @ gradient.mean(axis=0, dtype=np.float64)
        if self._map.shape != self.shape:
            # Attention mixes the whole picture into each token, so only differences locate it.
            evidence = evidence[1:] - evidence[1:].mean()
        heat: Array = np.maximum(evidence, 0).reshape(self.shape[:2])
        return heat / (float(heat.max()) or 1)

    def _build(self, dtype: str) -> Program:
        """Build a forward pass, and a backward pass from the scores to the map only."""
        builder = Builder(self._model.spec.network, Feed(1, dtype), "predict", fused=False)
        builder.tape.forward(self._nodes, [self._nodes[-1].output], watched=self._map)
        scores = builder.tape.buffers[self._nodes[-1].output]
        features = builder.tape.buffers[self._map]
        builder.expose("map", features)
        direction = builder.row_port("direction", scores.size)
        builder.expose(
            "gradient", builder.tape.backward({scores: direction})[features], backward=True
        )
        return builder.finish()

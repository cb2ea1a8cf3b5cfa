"""The layer lists of the networks that `cnnctl init` proposes for training from scratch."""

import math
from itertools import chain, repeat
from typing import Any

from cnnctl.core.arrays import Shape
from cnnctl.core.text import counted
from cnnctl.tasks.recipes.base import Fields

LARGEST_FULL_MAP = 48 * 48
"""Larger maps are shrunk by strided convolutions first."""
SMALLEST_MAP_SIDE = 4
LONGEST_FULL_SIGNAL = 256
MAX_WHITENED_CHANNELS = 4


class LayerStack:
    """Builds a list of layers, and tracks their output shape and their multiplications."""

    def __init__(self, shape: Shape, description: str = "") -> None:
        self.layers: list[Fields] = []
        self.shape = shape
        self.multiplications = 0
        self._description = description

    @property
    def sides(self) -> Shape:
        return self.shape[:-1]

    def conv(
        self, filters: int, kernel: int, stride: int = 1, plain: bool = False, **fields: Any
    ) -> None:
        """Add a convolution, with batch norm and ReLU unless it is `plain`."""
        layer: Fields = {"type": "conv", "filters": filters, "kernel": kernel}
        layer |= {"stride": stride} if stride > 1 else {}
        layer |= {"padding": "same"} | ({} if plain else {"batch_norm": True, "activation": "relu"})
        inputs = self.shape[-1] * kernel ** len(self.sides)
        sides = (math.ceil(side / stride) for side in self.sides)
        self._add(layer | fields, (*sides, filters), inputs)

    @property
    def description(self) -> str:
        """What the network is, in words for the user."""
        convolutions = sum(layer["type"] == "conv" for layer in self.layers)
        return self._description or f"{counted(convolutions, 'convolution')} with batch norm"

    def whiten(self) -> None:
        """Add a layer that whitens 2 × 2 patches of the input, followed by a ReLU."""
        patch = 4 * self.shape[-1]
        self._add({"type": "whiten"}, (*self.sides, 2 * patch), patch)
        self.then("relu")

    def then(self, *kinds: str) -> None:
        """Add layers that have no settings and keep the shape."""
        self.layers += [{"type": kind} for kind in kinds]

    def max_pool(self, sizes: list[int]) -> None:
        sides = (side // size for side, size in zip(self.sides, sizes, strict=True))
        size = sizes if len(set(sizes)) > 1 else sizes[0]
        self._add({"type": "max_pool", "size": size}, (*sides, self.shape[-1]))

    def halve(self) -> bool:
        """Pool the sides that are still long, and say whether there were any."""
        if is_long := max(self.sides) > SMALLEST_MAP_SIDE:
            self.max_pool([2 if side > SMALLEST_MAP_SIDE else 1 for side in self.sides])
        return is_long

    def global_mean_pool(self) -> None:
        self._add({"type": "global_mean_pool"}, self.shape[-1:])

    def upsample(self) -> None:
        shape = (*(2 * side for side in self.sides), self.shape[-1])
        self._add({"type": "upsample", "size": 2}, shape)

    def reshape(self, shape: Shape) -> None:
        self._add({"type": "reshape", "shape": list(shape)}, shape)

    def dense(self, units: int, activation: str | None = None) -> None:
        fields = {"activation": activation} if activation else {}
        self._add({"type": "dense", "units": units, **fields}, (units,), math.prod(self.shape))

    def dropout(self, rate: float) -> None:
        self._add({"type": "dropout", "rate": rate}, self.shape)

    def _add(self, layer: Fields, shape: Shape, inputs_per_output: int = 0) -> None:
        self.layers.append(layer)
        self.shape = shape
        self.multiplications += math.prod(shape) * inputs_per_output


def perceptron(shape: Shape, outputs: int, count: int, dropout: float) -> LayerStack:
    """Return two hidden layers, which are wider for many samples or outputs."""
    stack = LayerStack(shape, "two hidden dense layers")
    width = 256 if count >= 10_000 or outputs > 50 else 128
    for _ in range(2):
        stack.dense(width, "relu")
        if dropout:
            stack.dropout(dropout)
    stack.dense(outputs)
    return stack


def image_network(shape: Shape, outputs: int, is_regression: bool) -> LayerStack:
    """Return a network like a small VGG: pairs of convolutions, each followed by a pool."""
    stack = LayerStack(shape)
    filters = 32
    while math.prod(stack.sides) > LARGEST_FULL_MAP:
        stack.conv(32 if stack.layers else 16, 3, stride=2)
    while True:
        stack.conv(filters, 3)
        stack.conv(filters, 3)
        stack.halve()
        if max(stack.sides) <= SMALLEST_MAP_SIDE:
            break
        filters = min(2 * filters, 256 if outputs > 50 else 128)
    # Where a thing lies tells little in a photo, but much in an icon or for a measurement.
    if max(shape[:2]) > 32 and not is_regression:
        stack.global_mean_pool()
    if not is_regression:
        stack.dropout(0.2)
    stack.dense(outputs)
    return stack


def whitened_network(shape: Shape, outputs: int, widening: int = 1) -> LayerStack:
    """Return a network for many pictures. It pools early, so most of its work is on small maps."""
    stack = LayerStack(shape)
    if shape[-1] <= MAX_WHITENED_CHANNELS:
        stack.whiten()
    while math.prod(stack.sides) > LARGEST_FULL_MAP:
        stack.conv(32, 3, stride=2)
    for width in chain((32, 80), repeat(256 if outputs > 50 else 128)):
        stack.conv(widening * width, 3, plain=True, bias=False, initial="identity")
        stack.halve()
        stack.then("batch_norm", "relu")
        for _ in range(2):
            stack.conv(widening * width, 3, initial="identity")
        if max(stack.sides) <= SMALLEST_MAP_SIDE:
            break
    if max(shape[:2]) > 32:
        stack.global_mean_pool()
    stack.dropout(0.2)
    stack.dense(outputs)
    return stack


def small_image_network(shape: Shape, outputs: int) -> LayerStack:
    """Return a network that learns the obvious within a few seconds."""
    stack = LayerStack(shape)
    filters = 16
    while math.prod(stack.sides) > LARGEST_FULL_MAP:
        stack.conv(filters, 3, stride=2)
    stack.conv(filters, 3)
    while stack.halve():
        stack.conv(filters := min(2 * filters, 64), 3)
    stack.global_mean_pool()
    stack.dense(outputs)
    return stack


def signal_network(shape: Shape, outputs: int, is_regression: bool) -> LayerStack:
    """Return convolutions with wide kernels. For labels, they end in a mean over the length."""
    stack = LayerStack(shape)
    while stack.shape[0] > 4 * LONGEST_FULL_SIGNAL:
        stack.conv(32, 9, stride=4)
    for filters, kernel in ((32, 9), (64, 7), (64, 5), (128, 3)):
        stack.conv(filters, kernel)
        if filters < 128 and stack.shape[0] >= 8:
            stack.max_pool([4 if stack.shape[0] > LONGEST_FULL_SIGNAL else 2])
    if not is_regression:
        stack.global_mean_pool()
    stack.dense(outputs)
    return stack


def skip_connection(name: str) -> list[Fields]:
    """Return the layers that upsample to the size of the layer `name`, and concatenate it."""
    return [
        {"type": "upsample", "like": name, "mode": "bilinear"},
        {"type": "concat", "with": [name]},
    ]

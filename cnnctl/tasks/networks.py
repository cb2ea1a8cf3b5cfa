"""The networks that `init` writes, by a sample's shape."""

import math
from itertools import chain, repeat
from typing import Any

from cnnctl.core.arrays import Shape
from cnnctl.core.text import counted

Fields = dict[str, Any]

LARGEST_FULL_MAP = 48 * 48
SMALLEST_MAP_SIDE = 4
LONGEST_FULL_SIGNAL = 256
MAX_WHITENED_CHANNELS = 4


class Stack:
    """Layers, with the shape that they end in and the multiplications that a sample costs."""

    def __init__(self, shape: Shape) -> None:
        self.layers: list[Fields] = []
        self.shape, self.multiplications = shape, 0

    @property
    def sides(self) -> Shape:
        return self.shape[:-1]

    def conv(
        self, filters: int, kernel: int, stride: int = 1, plain: bool = False, **fields: Any
    ) -> None:
        layer: Fields = {"type": "conv", "filters": filters, "kernel": kernel}
        layer |= {"stride": stride} if stride > 1 else {}
        layer |= {"padding": "same"} | ({} if plain else {"batch_norm": True, "activation": "relu"})
        inputs = self.shape[-1] * kernel ** len(self.sides)
        self._add(
            layer | fields, (*(math.ceil(side / stride) for side in self.sides), filters), inputs
        )

    def describe(self) -> str:
        convolutions = sum(layer["type"] == "conv" for layer in self.layers)
        return f"{counted(convolutions, 'convolution')} with batch norm"

    def whiten(self) -> None:
        patch = 4 * self.shape[-1]
        self._add({"type": "whiten"}, (*self.sides, 2 * patch), patch)
        self.then("relu")

    def then(self, *kinds: str) -> None:
        """Layers that keep the shape."""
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
        layer = {"type": "dense", "units": units} | (
            {"activation": activation} if activation else {}
        )
        self._add(layer, (units,), math.prod(self.shape))

    def dropout(self, rate: float) -> None:
        self._add({"type": "dropout", "rate": rate}, self.shape)

    def _add(self, layer: Fields, shape: Shape, inputs_per_output: int = 0) -> None:
        self.layers.append(layer)
        self.shape = shape
        self.multiplications += math.prod(shape) * inputs_per_output


def by_shape(shape: Shape, outputs: int, count: int, is_regression: bool) -> tuple[Stack, str]:
    """A network from samples to some outputs, and what it is in words."""
    if len(shape) == 1:
        return perceptron(shape, outputs, count), "two hidden dense layers"
    stack = (signal_network if len(shape) == 2 else image_network)(shape, outputs, is_regression)
    return stack, stack.describe()


def perceptron(shape: Shape, outputs: int, count: int) -> Stack:
    stack = Stack(shape)
    width = 256 if count >= 10_000 or outputs > 50 else 128
    for _ in range(2):
        stack.dense(width, "relu")
    stack.dense(outputs)
    return stack


def image_network(shape: Shape, outputs: int, is_regression: bool) -> Stack:
    """Strides down to a map that is cheap, then pairs of convolutions with a pool after each."""
    stack, filters = Stack(shape), 32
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


def whitened_network(shape: Shape, outputs: int, widening: int = 1) -> Stack:
    """For many pictures to classify. It pools early, so that more of its work is on small maps."""
    stack = Stack(shape)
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


def small_image_network(shape: Shape, outputs: int) -> Stack:
    """One that learns the obvious within a second or two."""
    stack, filters = Stack(shape), 16
    while math.prod(stack.sides) > LARGEST_FULL_MAP:
        stack.conv(filters, 3, stride=2)
    stack.conv(filters, 3)
    while stack.halve():
        stack.conv(filters := min(2 * filters, 64), 3)
    stack.global_mean_pool()
    stack.dense(outputs)
    return stack


def signal_network(shape: Shape, outputs: int, is_regression: bool) -> Stack:
    """Wide kernels, then for classes a mean over the length, which few samples suffice to learn."""
    stack = Stack(shape)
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


def autoencoder(shape: Shape) -> Stack:
    """Through a narrow code, so that what is unlike the training data comes back badly."""
    stack, size = Stack(shape), math.prod(shape)
    code = max(1, min(32, round(size / 3)))
    if len(shape) == 1 or any(side % 4 or side < 16 for side in shape[:-1]):
        width = min(256, max(32, 4 * code))
        for units, activation in ((width, "relu"), (code, None), (width, "relu"), (size, None)):
            stack.dense(units, activation)
        if len(shape) > 1:
            stack.reshape(shape)
        return stack
    widths: list[int] = []
    while all(side % 2 == 0 and side > 7 for side in stack.sides):
        widths.append(min(16 << len(widths), 64))
        stack.conv(widths[-1], 3, stride=2)
    narrowest = stack.shape
    stack.dense(code)
    stack.dense(math.prod(narrowest), "relu")
    stack.reshape(narrowest)
    for width in reversed(widths):
        stack.upsample()
        stack.conv(max(16, width // 2), 3)
    stack.conv(shape[-1], 3, plain=True)
    return stack

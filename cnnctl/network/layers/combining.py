"""Layers that concatenate, add or multiply outputs. To emit is to write a back end's operations."""

from dataclasses import replace
from functools import reduce
from typing import Literal

from pydantic import Field

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.graph import Node, Site, Value
from cnnctl.network.layer import Layer, Name, OnnxBuilder
from cnnctl.network.layers.geometry import whole_window
from cnnctl.network.tape import Scope, same_again
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Join, Multiply, Pointwise, Slice, Spread, SumPool

MAX_OTHERS = 100


class Combining(Layer):
    """The base of layers that combine their input with each of some named outputs in turn."""

    others: list[Name] = Field(alias="with", min_length=1, max_length=MAX_OTHERS)
    """The names of the earlier outputs to combine with the input."""

    def reads(self) -> list[str]:
        return super().reads() + self.others

    def combined(self, shape: Shape, other: Shape) -> Shape | str:
        """Return the shape of the combination or, if the two do not fit, advice for the user."""
        raise NotImplementedError

    def place(self, site: Site) -> Value:
        """Check that the shapes fit, and add the layer to the graph at this position."""
        inputs, shape = [site.input], site.shape
        for index, name in enumerate(self.others):
            other = site.find(name, f"with[{index}]")
            combined = self.combined(shape, other.shape)
            if isinstance(combined, str):
                raise site.error(
                    f'"{name}" is {format_shape(other.shape)}, but must go with '
                    f"{format_shape(shape)}; {combined}",
                    f"with[{index}]",
                )
            inputs, shape = [*inputs, other], combined
        return site.add(self, shape, inputs=inputs)


class Concat(Combining):
    """Concatenates its input and the named outputs along the channels."""

    type: Literal["concat"]

    concatenates = True

    def combined(self, shape: Shape, other: Shape) -> Shape | str:
        if shape[:-1] != other[:-1]:
            return "only their channels may differ, so pad, pool or upsample one of them"
        return (*shape[:-1], shape[-1] + other[-1])

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        pixels = source.size // scope.channels

        def concatenate(first: Buffer, second: Buffer) -> Buffer:
            output = join(scope, first, second, pixels)
            split, total = first.size // pixels, output.size // pixels

            def slice_from(start: int, gradient: Buffer, result: Buffer) -> Slice:
                return Slice(
                    input=gradient,
                    output=result,
                    channels=result.size // pixels,
                    input_channels=total,
                    first_channel=start,
                )

            scope.record(output, lambda *buffers: slice_from(0, *buffers), first)
            return scope.record(output, lambda *buffers: slice_from(split, *buffers), second)

        return reduce(concatenate, scope.inputs)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return graph.add("Concat", *map(graph.name_of, node.inputs), axis=1)


class Elementwise(Combining):
    """Adds or multiplies its input and the named outputs. A flat one is broadcast over a map."""

    type: Literal["add", "multiply"]
    """The operation."""

    def combined(self, shape: Shape, other: Shape) -> Shape | str:
        if shape == other or shape[-1:] == other or shape == other[-1:]:
            return max(shape, other, key=len)
        return "give them one shape, or make one flat with a value for each channel of the other"

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        combine = add if self.type == "add" else multiply
        maps_first = sorted(scope.inputs, key=lambda each: -each.size)
        return reduce(lambda first, second: combine(scope, first, second), maps_first)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return onnx_elementwise(graph, node, "Add" if self.type == "add" else "Mul")


def onnx_elementwise(graph: OnnxBuilder, node: Node, kind: str) -> str:
    """Combine a node's inputs by an ONNX operator, reshaping flat ones so that they broadcast."""
    shape = node.output.shape
    broadcast_shape = (shape[-1], *[1] * (len(shape) - 1))
    names = [
        graph.name_of(value)
        if value.shape == shape
        else graph.reshape(graph.name_of(value), broadcast_shape)
        for value in node.inputs
    ]
    return reduce(lambda first, second: graph.add(kind, first, second), names)


def _sum_over_positions(scope: Scope, gradient: Buffer, result: Buffer) -> SumPool:
    """Return the primitive for the gradient of a flat value that was broadcast over a map."""
    window = whole_window(scope.node.output.shape)
    return SumPool(input=gradient, output=result, channels=result.size, window=window, factor=1.0)


def join(scope: Scope, first: Buffer, second: Buffer, pixels: int = 1) -> Buffer:
    """Emit the concatenation of two maps along their channels, without recording a gradient."""
    output = Buffer(first.size + second.size)
    split, total = first.size // pixels, output.size // pixels
    scope.forward(
        Join(input=first, second=second, output=output, channels=total, input_channels=split)
    )
    return output


def add(scope: Scope, first: Buffer, second: Buffer) -> Buffer:
    """Emit the sum of `first`, which has the output's size, and `second`, which may be flat."""
    output, channels = scope.new_output(), scope.channels
    if second.size == first.size:
        scope.forward(Pointwise(input=first, addend=second, output=output, channels=channels))
        return scope.record(output, None, first, second)
    window = whole_window(scope.node.output.shape)
    scope.forward(
        Spread(input=second, addend=first, output=output, channels=channels, window=window)
    )
    scope.record(output, None, first)
    return scope.record(output, lambda *buffers: _sum_over_positions(scope, *buffers), second)


def multiply(scope: Scope, first: Buffer, second: Buffer) -> Buffer:
    """Emit the product of `first`, which has the output's size, and `second`, which may be flat."""
    output = scope.new_output()
    forward = Multiply(input=first, second=second, output=output, channels=scope.channels)
    scope.forward(forward)

    def to_second(gradient: Buffer, result: Buffer) -> Multiply | SumPool:
        if second.size == first.size:
            return replace(forward, input=gradient, second=first, output=result)
        return replace(_sum_over_positions(scope, gradient, result), second=first)

    scope.record(output, same_again(forward), first)
    return scope.record(output, to_second, second)

"""Pooling, upsampling and reshaping, which change a map's shape and have no parameters.

`place` adds a layer to the graph at a `Site`, or position. `emit` writes the operations that a back
end runs, and records the rules for their gradients.
"""

import math
import operator
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.graph import Node, Site, Size, Value
from cnnctl.network.layer import Layer, Name, OnnxBuilder
from cnnctl.network.layers.geometry import (
    Padding,
    Sizes,
    make_window,
    onnx_window,
    per_axis,
    slide,
    spatial_shape,
    whole_window,
)
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import (
    Interpolation,
    MaxPool,
    Producer,
    Resize,
    ResizeBack,
    Spread,
    SumPool,
)
from cnnctl.program.window import Window


def emit_pool(
    scope: Scope, source: Buffer, window: Window, factor: float = 1.0, transposed: bool = False
) -> Buffer:
    """Emit a `SumPool` or its transpose, a `Spread`. Each gives the gradient of the other."""

    def run(kind: type[SumPool | Spread], values: Buffer, output: Buffer) -> SumPool | Spread:
        channels = scope.channels
        return kind(input=values, output=output, channels=channels, window=window, factor=factor)

    output = scope.new_output()
    scope.forward(run(Spread if transposed else SumPool, source, output))
    return scope.record(output, partial(run, SumPool if transposed else Spread), source)


class Pooling(Layer):
    """Takes the maximum or the mean of each window. The output's size rounds down."""

    type: Literal["max_pool", "mean_pool"]
    """The kind of pool."""
    size: Sizes = 2
    """The size of the window: one number, or one per axis."""
    stride: Sizes | None = None
    """The step between windows. Default: `size`."""
    padding: Padding = 0
    """The padding on each side, or "same". A maximum ignores it, and a mean counts it as zeros."""

    keeps_places_apart = False
    keeps_range = True
    needs_map = True

    @property
    def takes_maximum(self) -> bool:
        return self.type == "max_pool"

    def geometry(self, site: Site) -> tuple[Window, Shape]:
        """Return the pool's window and the shape of its output."""
        window, outputs = slide(site, "size", self.size, self.stride or self.size, self.padding)
        if window.pad_top >= window.kernel_height or window.pad_left >= window.kernel_width:
            raise site.error(
                f"found {self.padding}; keep it under the size, {self.size}", "padding"
            )
        return window, (*outputs, site.shape[-1])

    def place(self, site: Site) -> Value:
        return site.add(self, self.geometry(site)[1])

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        window, channels = self.geometry(scope.node.site)[0], scope.channels
        if self.type == "mean_pool":
            return emit_pool(scope, source, window, 1 / window.taps)
        output = scope.new_output()
        choices = scope.memo(Buffer(output.size, "int32"))
        scope.forward(
            MaxPool(input=source, output=output, channels=channels, window=window, choices=choices)
        )

        def backward(gradient: Buffer, result: Buffer) -> Spread:
            return Spread(
                input=gradient, output=result, channels=channels, window=window, choices=choices
            )

        return scope.record(output, backward, source)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        geometry = onnx_window(self.geometry(node.site)[0], len(node.site.shape) - 1)
        if self.type == "max_pool":
            return graph.add("MaxPool", source, **geometry)
        return graph.add("AveragePool", source, count_include_pad=1, **geometry)


class GlobalMeanPool(Layer):
    """Takes the mean of each channel over the whole signal or image."""

    type: Literal["global_mean_pool"]

    takes_global_mean = True
    keeps_places_apart = False
    keeps_range = True
    needs_map = True

    def place(self, site: Site) -> Value:
        spatial_shape(site)
        return site.add(self, site.shape[-1:])

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        window = whole_window(scope.node.site.shape)
        return emit_pool(scope, source, window, 1 / window.taps)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return graph.add("Flatten", graph.add("GlobalAveragePool", source))


class Upsample(Layer):
    """Enlarges a signal or an image by a factor, or brings it to the size of another."""

    type: Literal["upsample"]
    size: Sizes = 2
    """The factor: one number, or one per axis."""
    like: Name | None = Field(default=None, exclude_if=operator.not_)
    """The name of an output, or "input", whose height and width to match. It replaces `size`."""
    mode: Interpolation = Field(default="nearest", exclude_if=lambda mode: mode == "nearest")
    """`nearest` repeats each value. `bilinear` interpolates, as PyTorch without `align_corners`."""

    keeps_range = True
    needs_map = True

    def reads(self) -> list[str]:
        return super().reads() + ([self.like] if self.like else [])

    def place(self, site: Site) -> Value:
        places, factors = spatial_shape(site), per_axis(site, self.size, "size")
        if not self.like:
            return site.add(self, (*map(operator.mul, places, factors), site.shape[-1]))
        if self.size != 2:
            raise site.error('does not apply beside "like"; remove one of the two', "size")
        other = site.find(self.like, "like")
        if len(other.shape) != len(site.shape):
            raise site.error(
                f'"{self.like}" is {format_shape(other.shape)}, but must have as many axes as '
                f"{format_shape(site.shape)}; name another output",
                "like",
            )
        return site.add(self, (*other.shape[:-1], site.shape[-1]))

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        window = make_window(scope.node.site.shape[:-1], scope.node.output.shape[:-1], (), ())

        def run(kind: type[Resize | ResizeBack], values: Buffer, output: Buffer) -> Producer:
            return kind(
                input=values,
                output=output,
                channels=scope.channels,
                input_channels=scope.channels,
                window=window,
                interpolation=self.mode,
            )

        output = scope.new_output()
        scope.forward(run(Resize, source, output))
        return scope.record(output, partial(run, ResizeBack), source)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        axes = list(zip(node.site.shape[:-1], node.output.shape[:-1], strict=True))
        mode = "linear" if self.mode == "bilinear" else "nearest"
        if not any(new % old for old, new in axes):
            scales = graph.constant("scales", [1, 1, *(new // old for old, new in axes)])
            return graph.add("Resize", source, "", scales, mode=mode)
        if self.mode == "bilinear":
            places = graph.constant("places", node.output.shape[:-1], np.int64)
            sizes = graph.add("Concat", graph.add("Shape", source, end=2), places, axis=0)
            return graph.add("Resize", source, "", "", sizes, mode=mode)
        # A runtime's Resize rounds the ratio, and may then take the neighbour of the right place.
        for axis, (old, new) in enumerate(axes, 2):
            places = graph.constant(f"places_{axis}", np.arange(new) * old // new, np.int64)
            source = graph.add("Gather", source, places, axis=axis)
        return source


class Reshape(Layer):
    """Gives the same values, in the same order, another shape."""

    type: Literal["reshape"]
    shape: Annotated[list[Size], Field(min_length=1, max_length=3)]
    """The new shape: [features], [length, channels] or [height, width, channels]."""

    only_reshapes = True
    keeps_range = True

    def place(self, site: Site) -> Value:
        if math.prod(self.shape) != math.prod(site.shape):
            raise site.error(
                f"{self.shape} holds {math.prod(self.shape)} values, but its input of "
                f"{format_shape(site.shape)} holds {math.prod(site.shape)}",
                "shape",
            )
        return site.add(self, tuple(self.shape))

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        return source

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        reshaped = graph.reshape(graph.channels_last(source, node.site.shape), node.output.shape)
        return graph.channels_first(reshaped, node.output.shape)

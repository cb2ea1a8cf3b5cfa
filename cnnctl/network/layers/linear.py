"""Convolutions and dense layers, which share their forward and two backward operations."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import model_validator

from cnnctl.core.arrays import Array, Shape
from cnnctl.network.graph import Node, Site, Size, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.activations import ActivationName, then_activate
from cnnctl.network.layers.geometry import Padding, Sizes, onnx_window, slide
from cnnctl.network.layers.normalization import BatchNorm, NormSettings
from cnnctl.network.parameters import Parameter
from cnnctl.network.quantized import INPUT_SCALE, STEP, weight_levels, weight_units
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Convolution, Convolve, ConvolveBack, Sums, WeightGradient
from cnnctl.program.window import Window

ONNX_FLOAT = 1
"""The number by which ONNX names float32."""


class Linear(Layer):
    """The base of `conv` and `dense`, with shorthands for the layers that usually follow them."""

    bias: bool = True
    """Whether to add a learnt number to each output channel. Default: true without `batch_norm`."""
    batch_norm: bool | NormSettings = False
    """Adds a `batch_norm` layer after this one. Give true, or that layer's settings."""
    activation: ActivationName | None = None
    """An activation to apply after the layer and its batch norm."""

    keeps_places_apart = False
    scales_with_parameters = True
    takes_int8 = True

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("batch_norm", False) is not False:
            return {"bias": False} | fields
        return fields

    @property
    def identity_groups(self) -> int:
        """The weight's number of groups if it starts as the identity, or else 0."""
        return 0

    def geometry(self, site: Site) -> tuple[Convolution, Shape, Shape]:
        """Return the layer as a convolution, with the shapes of its weight and its output."""
        raise NotImplementedError

    def place(self, site: Site) -> Value:
        """Add the layer to the graph at this position, with any batch norm and activation."""
        convolution, weight_shape, shape = self.geometry(site)
        fan_in, groups = math.prod(weight_shape[:-1]), self.identity_groups
        # With LeCun's initialisation, an output starts with the variance of the inputs.
        spread = math.sqrt(3 / fan_in)
        weight = Parameter(weight_shape, spread=spread, decays=True, identity_groups=groups)
        parameters = {"weight": weight}
        if self.bias:
            parameters["bias"] = Parameter(
                shape[-1:], spread=0 if groups else math.sqrt(1 / fan_in)
            )
        value = site.add(self, shape, parameters, convolution.flops())
        if self.batch_norm:
            settings = {} if self.batch_norm is True else self.batch_norm.model_dump()
            value = BatchNorm(type="batch_norm", **settings).place(site.inside("batch_norm", value))
        return then_activate(site, value, self.activation)

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        """Write the forward operation, and record the rules for its gradients."""
        convolution = self.geometry(scope.node.site)[0]
        shared, filters, output = vars(convolution), convolution.filters, scope.new_output()
        weight, bias = scope.arrays["weight"], scope.arrays.get("bias")
        forward = Convolve(input=source, output=output, channels=filters, weight=weight, **shared)
        if scale := scope.arrays.get(INPUT_SCALE):
            forward = replace(forward, int8=True, input_scale=scale, weight_step=scope.arrays[STEP])
        scope.forward(replace(forward, bias=bias))

        def to_source(gradient: Buffer, result: Buffer) -> ConvolveBack:
            channels = convolution.input_channels
            return ConvolveBack(
                input=gradient, output=result, channels=channels, weight=weight, **shared
            )

        def to_weight(gradient: Buffer, result: Buffer) -> WeightGradient:
            return WeightGradient(input=source, gradient=gradient, output=result, **shared)

        def to_bias(gradient: Buffer, result: Buffer) -> Sums:
            return Sums(input=gradient, channels=filters, total=result)

        scope.record(output, to_source, source)
        scope.record(output, to_weight, weight)
        return scope.record(output, to_bias, bias) if bias else output


def _onnx_constants(graph: OnnxBuilder, node: Node, arrange: Callable[[Array], Array]) -> list[str]:
    """Add a layer's weight, in the order that `arrange` gives it, and any bias.

    A quantised weight is stored as integers, which a runtime scales when it loads the file.
    """
    arrays = graph.arrays(node)
    if STEP in arrays:
        levels = weight_levels(arrays)
        weight = graph.add("Cast", graph.constant("weight", arrange(levels), "int8"), to=ONNX_FLOAT)
        for unit in weight_units(arrays):
            unit = np.array(unit, ndmin=levels.ndim)
            weight = graph.add("Mul", weight, graph.constant("unit", arrange(unit)))
    else:
        weight = graph.constant("weight", arrange(arrays["weight"]))
    return [weight, graph.constant("bias", arrays["bias"])] if "bias" in arrays else [weight]


class Conv(Linear):
    """A convolution over a signal or an image."""

    type: Literal["conv"]
    filters: Size
    """The number of output channels."""
    kernel: Sizes
    """The size of the kernel: one number, or one per axis."""
    stride: Sizes = 1
    """The step between one output's window and the next."""
    padding: Padding = 0
    """The zeros added on each side, or "same" for an output of the input's size over the stride.
    If that takes an odd number of zeros, the extra one goes at the end, as in Keras."""
    dilation: Sizes = 1
    """The step between neighbouring elements of the kernel."""
    groups: Size = 1
    """The number of groups of channels that do not mix. One for each channel makes it depthwise."""
    initial: Literal["random", "identity"] = "random"
    """How the weights start. With `identity`, the first filters copy their own input channel."""

    convolves = True
    needs_map = True

    @property
    def identity_groups(self) -> int:
        return self.groups if self.initial == "identity" else 0

    def geometry(self, site: Site) -> tuple[Convolution, Shape, Shape]:
        window, outputs = slide(
            site, "kernel", self.kernel, self.stride, self.padding, self.dilation
        )
        channels = site.shape[-1]
        if channels % self.groups or self.filters % self.groups:
            raise site.error(
                f"found {self.groups}, which must divide both the {channels} input channels "
                f"and the {self.filters} filters",
                "groups",
            )
        convolution = Convolution(
            window=window, input_channels=channels, filters=self.filters, groups=self.groups
        )
        weight = (window.kernel_height, window.kernel_width, channels // self.groups, self.filters)
        return convolution, weight, (*outputs, self.filters)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        window, axes = self.geometry(node.site)[0].window, len(node.site.shape) - 1
        constants = _onnx_constants(
            graph,
            node,
            lambda each: (each if axes == 2 else each[0]).transpose(-1, -2, *range(axes)),
        )
        dilations = [window.dilation_y, window.dilation_x][-axes:]
        geometry = onnx_window(window, axes) | {"dilations": dilations}
        return graph.add("Conv", source, *constants, group=self.groups, **geometry)


class Dense(Linear):
    """Connects every input, flattened in height, width, channels order, to every unit."""

    type: Literal["dense"]
    units: Size | None = None
    """The number of outputs. The last dense layer may leave it out, and the data then decides."""

    is_dense = True

    def geometry(self, site: Site) -> tuple[Convolution, Shape, Shape]:
        if self.units is None:
            raise site.error(
                "is missing; only the last dense layer may leave it out, and only with data",
                "units",
            )
        inputs = math.prod(site.shape)
        convolution = Convolution(window=Window(), input_channels=inputs, filters=self.units)
        return convolution, (inputs, self.units), (self.units,)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        constants = _onnx_constants(graph, node, np.asarray)
        return graph.add("Gemm", graph.flatten(source, node.site.shape), *constants)

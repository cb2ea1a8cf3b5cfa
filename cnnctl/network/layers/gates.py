"""Layers that scale each channel, by a learnt number or by a gate computed from the input."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from cnnctl.network.graph import Node, Site, Size, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.activations import ActivationName
from cnnctl.network.layers.combining import multiply, onnx_elementwise
from cnnctl.network.layers.geometry import spatial_shape
from cnnctl.network.layers.linear import Dense
from cnnctl.network.layers.resampling import GlobalMeanPool
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope, same_again
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Multiply, Pointwise, Primitive, Sums


class Scale(Layer):
    """Multiplies each channel by a learnt number, as LayerScale does (Touvron et al., 2021)."""

    type: Literal["scale"]
    initial: float = 1e-5
    """The starting value of those numbers."""

    scales_with_parameters = True

    def place(self, site: Site) -> Value:
        weight = Parameter(site.shape[-1:], start=self.initial)
        return site.add(self, site.shape, {"weight": weight})

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        output, weight, channels = scope.new_output(), scope.arrays["weight"], scope.channels
        forward = Pointwise(input=source, output=output, channels=channels, scale=weight)
        # With a shift of zeros it folds into the conv before it, as a batch norm does.
        zeros = replace(Buffer.persistent(channels), constant=True)
        scope.forward(replace(forward, shift=zeros) if scope.mode == "predict" else forward)

        def to_weight(gradient: Buffer, result: Buffer) -> list[Primitive]:
            products = Buffer(source.size)
            return [
                Multiply(input=gradient, second=source, output=products, channels=channels),
                Sums(input=products, channels=channels, total=result),
            ]

        scope.record(output, same_again(forward), source)
        return scope.record(output, to_weight, weight)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        weight = graph.arrays(node)["weight"].reshape(-1, *[1] * (len(node.site.shape) - 1))
        return graph.add("Mul", source, graph.constant("weight", weight))


class SqueezeExcite(Layer):
    """Scales the channels by a gate that is computed from their means (Hu et al., 2018)."""

    type: Literal["squeeze_excite"]
    ratio: float = Field(default=1 / 16, gt=0, le=1)
    """The first dense layer's size as a share of the channels, rounded to a multiple of 8."""
    units: Size | None = None
    """The first dense layer's exact size, which overrides `ratio`."""
    activation: ActivationName = "relu"
    """The activation after the first dense layer."""
    gate: ActivationName = "sigmoid"
    """The activation after the second dense layer."""

    needs_map = True

    def place(self, site: Site) -> Value:
        spatial_shape(site)
        channels = site.shape[-1]
        units = self.units or 8 * max(1, int(channels * self.ratio / 8 + 0.5))
        steps = {
            "mean": GlobalMeanPool(type="global_mean_pool"),
            "reduce": Dense(type="dense", units=units, activation=self.activation),
            "expand": Dense(type="dense", units=channels, activation=self.gate),
        }
        gate = site.input
        for name, layer in steps.items():
            gate = layer.place(site.inside(name, gate))
        return site.add(self, site.shape, inputs=(site.input, gate))

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        return multiply(scope, *scope.inputs)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return onnx_elementwise(graph, node, "Mul")

"""Batch norm and layer norm, as PyTorch defines them, and a learnt scale.

`place` adds a layer and its parameters to the graph at a `Site`, or position. `emit` writes the
operations that a back end runs, and records the rules for their gradients.
"""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from cnnctl.core.strict import StrictModel
from cnnctl.network.graph import Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope, same_again
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import (
    NORM_EPSILON,
    LayerNorm,
    LayerNormBack,
    Multiply,
    NormBack,
    NormCoefficients,
    Pointwise,
    Primitive,
    Sums,
)


class NormSettings(StrictModel):
    """The settings of a batch norm."""

    epsilon: float = Field(default=NORM_EPSILON, ge=1e-30)
    """A small number that is added to the variance, to avoid dividing by zero."""
    momentum: float = Field(default=0.1, gt=0, le=1)
    """The weight of each new batch in the running statistics."""
    scale: bool = True
    """Whether it learns a scale as well as a shift."""


class BatchNorm(NormSettings, Layer):
    """Normalises each channel over the batch, then scales and shifts (Ioffe and Szegedy, 2015)."""

    type: Literal["batch_norm"]

    scales_with_parameters = True

    def place(self, site: Site) -> Value:
        shape = site.shape[-1:]
        parameters = {
            "weight": Parameter(shape, start=1, is_state=not self.scale),
            "bias": Parameter(shape),
            "running_mean": Parameter(shape, is_state=True),
            "running_var": Parameter(shape, start=1, is_state=True),
        }
        return site.add(self, site.shape, parameters)

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        channels, arrays = scope.channels, scope.arrays
        scale, shift = Buffer.persistent(channels), Buffer.persistent(channels)
        if scope.mode == "predict":
            scale, shift = replace(scale, constant=True), replace(shift, constant=True)
        coefficients = NormCoefficients(
            channels=channels,
            pixels=source.size // channels,
            weight=arrays["weight"],
            bias=arrays["bias"],
            running_mean=arrays["running_mean"],
            running_var=arrays["running_var"],
            scale=scale,
            shift=shift,
            momentum=self.momentum if scope.mode == "train" else 0.0,
            epsilon=self.epsilon,
        )
        total, covariance = Buffer.persistent(channels), Buffer.persistent(channels)
        if scope.mode == "predict":
            scope.constant(coefficients)
        else:
            scope.forward(Sums(input=source, channels=channels, total=total, covariance=covariance))
            scope.forward(replace(coefficients, total=total, covariance=covariance))
        output = scope.new_output()
        forward = Pointwise(
            input=source, output=output, channels=channels, scale=scale, shift=shift
        )
        scope.forward(forward)
        if scope.mode == "predict":
            return scope.record(output, same_again(forward, shift=None), source)

        def backward(
            gradient: Buffer, result: Buffer, weight: Buffer, bias: Buffer
        ) -> list[Primitive]:
            product = Buffer.persistent(channels)
            sums = Sums(input=gradient, channels=channels, total=bias)
            back = NormBack(
                input=gradient,
                output=result,
                channels=channels,
                source=source,
                source_total=total,
                source_covariance=covariance,
                input_total=bias,
                input_covariance=product,
                weight=arrays["weight"],
                weight_gradient=weight if self.scale else Buffer.persistent(channels),
                epsilon=self.epsilon,
            )
            return [replace(sums, partner=source, covariance=product), back]

        return scope.record(output, backward, source, arrays["weight"], arrays["bias"])

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        constants = [graph.constant(*each) for each in graph.arrays(node).items()]
        return graph.add("BatchNormalization", source, *constants, epsilon=self.epsilon)


class LayerNormalization(Layer):
    """Standardises each position's channels, then scales and shifts them (Ba et al., 2016)."""

    type: Literal["layer_norm"]
    epsilon: float = Field(default=NORM_EPSILON, ge=1e-30)
    """A small number that is added to the variance, to avoid dividing by zero."""

    scales_with_parameters = True

    def place(self, site: Site) -> Value:
        shape = site.shape[-1:]
        parameters = {"weight": Parameter(shape, start=1), "bias": Parameter(shape)}
        return site.add(self, site.shape, parameters)

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        output, weight, bias = scope.new_output(), scope.arrays["weight"], scope.arrays["bias"]
        channels, learns = scope.channels, scope.mode == "train"
        scope.forward(
            LayerNorm(
                input=source,
                output=output,
                channels=channels,
                weight=weight,
                bias=bias,
                epsilon=self.epsilon,
            )
        )

        def backward(
            gradient: Buffer, result: Buffer, to_weight: Buffer, to_bias: Buffer
        ) -> LayerNormBack:
            return LayerNormBack(
                input=gradient,
                output=result,
                channels=channels,
                source=source,
                weight=weight,
                weight_gradient=to_weight if learns else None,
                bias_gradient=to_bias if learns else None,
                epsilon=self.epsilon,
            )

        return scope.record(output, backward, source, weight, bias)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        shape = node.site.shape
        constants = [graph.constant(*each) for each in graph.arrays(node).items()]
        values = graph.channels_last(source, shape)
        normed = graph.add("LayerNormalization", values, *constants, epsilon=self.epsilon)
        return graph.channels_first(normed, shape)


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

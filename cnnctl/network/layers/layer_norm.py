"""Layer normalisation, over the channels of each place."""

from typing import Literal

from pydantic import Field

from cnnctl.network.graph import Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope
from cnnctl.program import primitives
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import NORM_EPSILON, LayerNormBack


class LayerNorm(Layer):
    """Standardises the channels of each place, then applies a learned scale and shift."""

    type: Literal["layer_norm"]
    epsilon: float = Field(default=NORM_EPSILON, ge=1e-30)
    """Added to the variance."""

    scales_with_parameters = True

    def place(self, site: Site) -> Value:
        shape = site.shape[-1:]
        parameters = {"weight": Parameter(shape, start=1), "bias": Parameter(shape)}
        return site.add(self, site.shape, parameters)

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        output, weight, bias = scope.new_output(), scope.arrays["weight"], scope.arrays["bias"]
        channels, learns = scope.channels, scope.mode == "train"
        scope.forward(
            primitives.LayerNorm(
                input=source,
                output=output,
                channels=channels,
                weight=weight,
                bias=bias,
                epsilon=self.epsilon,
            )
        )

        def rule(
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

        return scope.record(output, rule, source, weight, bias)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        shape = node.site.shape
        constants = [graph.constant(*each) for each in graph.arrays(node).items()]
        values = graph.channels_last(source, shape)
        normed = graph.add("LayerNormalization", values, *constants, epsilon=self.epsilon)
        return graph.channels_first(normed, shape)

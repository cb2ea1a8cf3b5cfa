"""Activations, softmax and dropout. `emit` writes a layer's operations and its gradient's rule."""

import math
from typing import Literal

from pydantic import Field

from cnnctl.core.randomness import stream_key
from cnnctl.network.graph import Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder, Range
from cnnctl.network.tape import Scope, same_again
from cnnctl.program import primitives
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import SAVES_INPUT, Pointwise

ActivationName = Literal[
    "relu", "leaky_relu", "relu6", "sigmoid", "tanh", "gelu", "silu", "hard_swish", "hard_sigmoid"
]
OUTPUT_RANGES = {
    "relu": (0, math.inf),
    "relu6": (0, 6),
    "sigmoid": (0, 1),
    "tanh": (-1, 1),
    "gelu": (-0.17, math.inf),
    "silu": (-0.279, math.inf),
    "hard_swish": (-0.375, math.inf),
    "hard_sigmoid": (0, 1),
}


def _activate(scope: Scope, source: Buffer, name: ActivationName, slope: float = 0.0) -> Buffer:
    """Emit an activation, and record its gradient."""
    output = scope.new_output()
    forward = Pointwise(
        input=source, output=output, channels=scope.channels, activation=name, slope=slope
    )
    scope.forward(forward)
    saved = source if name in SAVES_INPUT else output
    return scope.record(output, same_again(forward, saved=saved), source)


class Activation(Layer):
    """Applies an activation function to each value."""

    type: Literal["relu", "relu6", "sigmoid", "tanh", "gelu", "silu", "hard_swish", "hard_sigmoid"]
    """The function. `relu6` is `relu` capped at 6, and `gelu` is the exact form."""

    @property
    def output_range(self) -> Range:
        return OUTPUT_RANGES[self.type]

    @property
    def scales_with_input(self) -> bool:
        return self.type == "relu"

    @property
    def link(self) -> Literal["sigmoid"] | None:
        return "sigmoid" if self.type == "sigmoid" else None

    @property
    def clips(self) -> bool:
        return self.type in ("relu", "relu6")

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        return _activate(scope, source, self.type)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        add, constant = graph.add, graph.constant
        match self.type:
            case "relu6":
                return add("Clip", source, constant("low", 0), constant("high", 6))
            case "silu":
                return add("Mul", source, add("Sigmoid", source))
            case "hard_sigmoid":
                return add("HardSigmoid", source, alpha=1 / 6, beta=0.5)
            case "hard_swish":
                return add("HardSwish", source)
            case "gelu":
                # It is written out, since ONNX's own Gelu needs a far newer runtime.
                error = add("Erf", add("Div", source, constant("root_two", math.sqrt(2))))
                doubled = add("Mul", source, add("Add", error, constant("one", 1)))
                return add("Mul", doubled, constant("half", 0.5))
        return add(self.type.title(), source)


class LeakyRelu(Layer):
    """A ReLU that lets a little of each negative value through."""

    type: Literal["leaky_relu"]
    slope: float = Field(default=0.01, ge=0, le=1)
    """The factor on negative values."""

    @property
    def scales_with_input(self) -> bool:
        return True

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        return _activate(scope, source, self.type, self.slope)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return graph.add("LeakyRelu", source, alpha=float(self.slope))


def then_activate(site: Site, value: Value, name: ActivationName | None) -> Value:
    """Add the node that the shorthand `"activation": name` stands for."""
    if not name:
        return value
    layer = LeakyRelu(type=name) if name == "leaky_relu" else Activation(type=name)
    return layer.place(site.inside("activation", value))


class SoftmaxLayer(Layer):
    """Turns the values along the last axis into probabilities."""

    type: Literal["softmax"]

    @property
    def output_range(self) -> Range:
        return 0, 1

    @property
    def link(self) -> Literal["softmax"]:
        return "softmax"

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        output = scope.new_output()
        forward = primitives.Softmax(input=source, output=output, channels=scope.channels)
        scope.forward(forward)
        return scope.record(output, same_again(forward, saved=output), source)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return graph.add("Softmax", source, axis=1)


class DropoutLayer(Layer):
    """Zeroes random values during training, and scales up the others (Srivastava et al., 2014)."""

    type: Literal["dropout"]
    rate: float = Field(default=0.5, ge=0, lt=1)
    """The share of values that are zeroed."""

    keeps_range = True
    is_random = True

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        if scope.mode != "train" or self.rate == 0:
            return source
        output, key = scope.new_output(), stream_key(scope.seed, scope.node.path)
        forward = primitives.Dropout(
            input=source, output=output, channels=scope.channels, rate=self.rate, key=key
        )
        scope.forward(forward)
        return scope.record(output, same_again(forward), source)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return source

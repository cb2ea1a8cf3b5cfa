"""Layers made of other layers. `place` adds one to the graph at a `Site`, or position."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from cnnctl.core.arrays import format_shape
from cnnctl.network.graph import MAX_NODES, Node, Site, Size, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.activations import (
    Activation,
    ActivationName,
    DropoutLayer,
    LeakyRelu,
    SoftmaxLayer,
    then_activate,
)
from cnnctl.network.layers.combining import Concat, Elementwise, add, multiply, onnx_elementwise
from cnnctl.network.layers.geometry import spatial_shape
from cnnctl.network.layers.linear import Conv, Dense
from cnnctl.network.layers.nearest import Nearest
from cnnctl.network.layers.normalization import BatchNorm, LayerNormalization, Scale
from cnnctl.network.layers.random_convolutions import RandomConvolutions
from cnnctl.network.layers.resampling import GlobalMeanPool, Pooling, Reshape, Upsample
from cnnctl.network.layers.tokens import FromTokens, SelfAttention, Tokens
from cnnctl.network.layers.whitening import Whiten
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer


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


class Residual(Layer):
    """Adds the output of a chain of layers to a shortcut around it (He et al., 2016)."""

    type: Literal["residual"]
    layers: list["AnyLayer"] = Field(min_length=1)
    """The layers of the main branch."""
    shortcut: list["AnyLayer"] | None = None
    """The layers of the shortcut. Default: none, so the input itself is added."""
    activation: ActivationName | None = None
    """An activation to apply after the sum."""

    is_residual = True

    @property
    def sublayers(self) -> Sequence[Layer]:
        return [*self.layers, *(self.shortcut or [])]

    def place(self, site: Site) -> Value:
        main = site.inside("layers").chain(self.layers)
        shortcut = site.inside("shortcut").chain(self.shortcut or [])
        shape, other = main.shape, shortcut.shape
        if shape != other:
            raise site.error(
                f"its layers give {format_shape(shape)} but its shortcut gives "
                f"{format_shape(other)}; pad the layers to keep the size, or make the shortcut "
                "a conv with kernel 1 and their filters and stride"
            )
        return then_activate(site, site.add(self, shape, inputs=(main, shortcut)), self.activation)

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        return add(scope, *scope.inputs)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return graph.add("Add", *map(graph.name_of, node.inputs))


class Repeat(Layer):
    """Repeats a list of layers several times, each time with weights of its own."""

    type: Literal["repeat"]
    times: int = Field(ge=1, le=MAX_NODES)
    """The number of repetitions."""
    layers: list["AnyLayer"] = Field(min_length=1)
    """The layers to repeat."""

    @property
    def sublayers(self) -> Sequence[Layer]:
        return self.layers

    def place(self, site: Site) -> Value:
        return site.inside("layers").chain(self.layers, self.times)


AnyLayer = Annotated[
    Activation
    | SelfAttention
    | BatchNorm
    | Concat
    | Conv
    | Dense
    | DropoutLayer
    | Elementwise
    | FromTokens
    | GlobalMeanPool
    | LayerNormalization
    | LeakyRelu
    | Nearest
    | Pooling
    | RandomConvolutions
    | Repeat
    | Reshape
    | Residual
    | Scale
    | SoftmaxLayer
    | SqueezeExcite
    | Tokens
    | Upsample
    | Whiten,
    Field(discriminator="type"),
]

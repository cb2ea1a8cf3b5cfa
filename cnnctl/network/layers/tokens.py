"""The layers of a vision transformer: from a map to tokens, attention, and back to a map.

`place` adds a layer to the graph at a `Site`, or position. `emit` writes the operations that a back
end runs, and records the rules for their gradients.
"""

import math
from dataclasses import replace
from typing import Literal

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.graph import Node, Site, Size, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.geometry import make_window, spatial_shape
from cnnctl.network.layers.linear import Conv
from cnnctl.network.layers.resampling import emit_pool
from cnnctl.network.parameters import Parameter
from cnnctl.network.quantized import INPUT_SCALE
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer
from cnnctl.program.precision import attention_in_int8
from cnnctl.program.primitives import Attention, AttentionBack, Pointwise, Sums
from cnnctl.program.window import Window

POSITION_SPREAD = 0.02 * math.sqrt(3)
"""Uniform values within this bound have timm's standard deviation of 0.02."""


def _shift_by_one(tokens: int) -> Window:
    """Return a window that moves each position one step on, and leaves zeros in the first."""
    return make_window((tokens - 1,), (tokens,), (1,), (1,), (1,))


def _onnx_slice(graph: OnnxBuilder, source: str, start: int, end: int) -> str:
    bounds = {"start": start, "end": end, "axis": 2}
    return graph.add("Slice", source, *(graph.constant(k, [v], "int64") for k, v in bounds.items()))


class Tokens(Layer):
    """Turns a map into a class token and a token for each position (Dosovitskiy et al., 2021).

    A learnt position embedding is added to each.
    """

    type: Literal["tokens"]

    needs_map = True

    def place(self, site: Site) -> Value:
        shape = (1 + math.prod(spatial_shape(site)), site.shape[-1])
        # The class token and its position embedding are only ever added, so one array holds both.
        return site.add(self, shape, {"positions": Parameter(shape, spread=POSITION_SPREAD)})

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        window = _shift_by_one(scope.node.output.shape[0])
        moved = emit_pool(scope, source, window)
        output, positions = scope.new_output(), scope.arrays["positions"]
        # Kernels take a shift only with a scale, so this computes moved * 0 + positions + moved.
        spread = Pointwise(input=moved, output=output, channels=output.size, shift=positions)
        scope.forward(replace(spread, scale=Buffer.persistent(output.size), addend=moved))

        def to_positions(gradient: Buffer, result: Buffer) -> Sums:
            return Sums(input=gradient, channels=result.size, total=result)

        scope.record(output, None, moved)
        return scope.record(output, to_positions, positions)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        tokens, channels = node.output.shape
        pads = graph.constant("pads", [0, 0, 1, 0, 0, 0], "int64")
        moved = graph.add("Pad", graph.reshape(source, (channels, tokens - 1)), pads)
        return graph.add(
            "Add", moved, graph.constant("positions", graph.arrays(node)["positions"].T)
        )


def grid_of(nodes: list[Node], shape: Shape) -> Shape | None:
    """Return the spatial shape that a `tokens` layer made this sequence from, if one did."""
    for node in reversed(nodes):
        if isinstance(node.layer, Tokens) and node.output.shape[:-1] == shape[:-1]:
            return node.site.shape[:-1]
    return None


class FromTokens(Layer):
    """Takes the class token out of a sequence, or arranges the other tokens as a map again."""

    type: Literal["class_token", "token_map"]
    """`class_token` gives the class token, and `token_map` the map."""

    keeps_range = True

    @property
    def takes_class_token(self) -> bool:
        return self.type == "class_token"

    def place(self, site: Site) -> Value:
        if (grid := grid_of(site.draft.nodes, site.shape)) is None:
            raise site.error(
                f"its input of {format_shape(site.shape)} is not a sequence of tokens; "
                "put a `tokens` layer before it, and keep that layer's length"
            )
        return site.add(self, (*(grid if self.type == "token_map" else ()), site.shape[-1]))

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        window = _shift_by_one(tokens := scope.node.site.shape[0])
        if self.type == "token_map":
            return emit_pool(scope, source, window, transposed=True)
        return emit_pool(scope, source, Window(input_width=tokens))

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        *grid, channels = node.output.shape
        span = (1, node.site.shape[0]) if grid else (0, 1)
        return graph.reshape(_onnx_slice(graph, source, *span), (channels, *grid))


MAX_POSITIONS = 2**14
"""Attention takes at most this many positions, since its cost grows with their square."""


class SelfAttention(Layer):
    """Multi-head self-attention among all positions of its input (Vaswani et al., 2017)."""

    type: Literal["attention"]
    heads: Size = 8
    """The number of attention heads, which must divide the number of channels."""
    qkv_bias: bool = True
    """Whether the queries, keys and values have a bias."""

    keeps_places_apart = False
    needs_map = True

    def place(self, site: Site) -> Value:
        places, channels = math.prod(spatial_shape(site)), site.shape[-1]
        if channels % self.heads:
            raise site.error(
                f"found {self.heads}, which must divide the {channels} channels", "heads"
            )
        if places > MAX_POSITIONS:
            raise site.error(
                f"compares each of {places:,} places with all others, past the limit of "
                f"{MAX_POSITIONS:,}; pool before it, or use a smaller input"
            )
        qkv = Conv(type="conv", filters=3 * channels, kernel=1, bias=self.qkv_bias)
        source = qkv.place(site.inside("qkv"))
        attended = site.add(self, site.shape, flops=4 * places**2 * channels, inputs=[source])
        return Conv(type="conv", filters=channels, kernel=1).place(
            site.inside("projection", attended)
        )

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        output, heads = scope.new_output(), self.heads
        forward = Attention(input=source, output=output, channels=scope.channels // 3, heads=heads)
        is_quantized = scope.has_state(f"qkv.{INPUT_SCALE}")
        scope.forward(attention_in_int8(forward) if is_quantized else forward)

        def backward(gradient: Buffer, result: Buffer) -> AttentionBack:
            return AttentionBack(
                input=gradient, output=result, channels=scope.channels, source=source, heads=heads
            )

        return scope.record(output, backward, source)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        *sides, channels = node.output.shape
        add, width = graph.add, channels // self.heads
        split = graph.reshape(source, (3, self.heads, width, math.prod(sides)))
        queries, keys, values = (
            add("Gather", split, graph.constant("third", third, "int64"), axis=1)
            for third in range(3)
        )
        queries = add("Mul", queries, graph.constant("factor", width**-0.5))
        scores = add("MatMul", add("Transpose", queries, perm=[0, 1, 3, 2]), keys)
        weights = add("Transpose", add("Softmax", scores, axis=3), perm=[0, 1, 3, 2])
        return graph.reshape(add("MatMul", values, weights), (channels, *sides))

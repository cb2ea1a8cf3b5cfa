"""Self-attention with several heads, as timm defines it."""

import math
from typing import Literal

from cnnctl.network.graph import Node, Site, Size, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.geometry import spatial_shape
from cnnctl.network.layers.linear import Conv
from cnnctl.network.tape import Scope
from cnnctl.program import primitives
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import AttentionBack

MAX_PLACES = 2**14


class Attention(Layer):
    """Each place of a signal or an image takes what it looks for from all the places."""

    type: Literal["attention"]
    heads: Size = 8
    """Splits the channels into parts that each look on their own."""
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
        if places > MAX_PLACES:
            raise site.error(
                f"compares each of {places:,} places with all others, past the limit of "
                f"{MAX_PLACES:,}; pool before it, or use a smaller input"
            )
        thirds = Conv(type="conv", filters=3 * channels, kernel=1, bias=self.qkv_bias)
        source = thirds.place(site.inside("qkv"))
        mixed = site.add(self, site.shape, flops=4 * places**2 * channels, inputs=[source])
        return Conv(type="conv", filters=channels, kernel=1).place(site.inside("projection", mixed))

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        output, wide, heads = scope.new_output(), scope.channels, self.heads
        scope.forward(
            primitives.Attention(input=source, output=output, channels=wide // 3, heads=heads)
        )

        def rule(gradient: Buffer, result: Buffer) -> AttentionBack:
            return AttentionBack(
                input=gradient, output=result, channels=wide, source=source, heads=heads
            )

        return scope.record(output, rule, source)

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
        shares = add("Transpose", add("Softmax", scores, axis=3), perm=[0, 1, 3, 2])
        return graph.reshape(add("MatMul", values, shares), (channels, *sides))

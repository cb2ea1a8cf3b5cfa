"""A transformer's way from a map to a sequence with a class token, and its ways back."""

import math
from dataclasses import replace
from typing import Literal

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.graph import Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.geometry import make_window, spatial_shape
from cnnctl.network.layers.resampling import emit_pair
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Pointwise, Spread, SumPool, Sums
from cnnctl.program.window import Window

POSITION_SPREAD = 0.02 * math.sqrt(3)


def _one_later(tokens: int) -> Window:
    """A pool that moves each place one on, and leaves zeros in the first."""
    return make_window((tokens - 1,), (tokens,), (1,), (1,), (1,))


def _onnx_slice(graph: OnnxBuilder, source: str, start: int, end: int) -> str:
    bounds = {"start": start, "end": end, "axis": 2}
    return graph.add("Slice", source, *(graph.constant(k, [v], "int64") for k, v in bounds.items()))


class Tokens(Layer):
    """A class token, then each place of a map, each with a learnt position added."""

    type: Literal["tokens"]

    needs_map = True

    def place(self, site: Site) -> Value:
        shape = (1 + math.prod(spatial_shape(site)), site.shape[-1])
        # The first position is the class token, since only their sum ever counts.
        return site.add(self, shape, {"positions": Parameter(shape, spread=POSITION_SPREAD)})

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        window = _one_later(scope.node.output.shape[0])
        moved = emit_pair(scope, source, (SumPool, Spread), window, 1.0)
        output, positions = scope.new_output(), scope.arrays["positions"]
        # Kernels take a shift only with a scale: this is moved * 0 + positions + moved.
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
    """The map that the latest `tokens` layer made a sequence of this length from."""
    for node in reversed(nodes):
        if isinstance(node.layer, Tokens) and node.output.shape[:-1] == shape[:-1]:
            return node.site.shape[:-1]
    return None


class FromTokens(Layer):
    """Takes the class token out of a sequence, or all the others as the map that they were."""

    type: Literal["class_token", "token_map"]
    """The part to take."""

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
        window = _one_later(tokens := scope.node.site.shape[0])
        if self.type == "token_map":
            return emit_pair(scope, source, (Spread, SumPool), window, 1.0)
        return emit_pair(scope, source, (SumPool, Spread), Window(input_width=tokens), 1.0)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        *grid, channels = node.output.shape
        span = (1, node.site.shape[0]) if grid else (0, 1)
        return graph.reshape(_onnx_slice(graph, source, *span), (channels, *grid))

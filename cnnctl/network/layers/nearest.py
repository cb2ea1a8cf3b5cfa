"""The distance from each patch to the nearest in a bank, as a matrix product and a maximum.

|x - m|² = |x|² - 2 (x·m - |m|² / 2), and the bracket is a convolution with a filter for each m.
"""

from functools import reduce
from typing import Any, Literal

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array, Shape
from cnnctl.network.graph import MAX_SIZE, Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.geometry import Sizes, make_window, onnx_window, slide
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Convolution, Convolve, Join, MaxPool, SumPool
from cnnctl.program.window import Window

MAX_AT_ONCE = 512
"""The bank is searched in pieces, so that the products of one stay in cache."""
LANES = 32
"""So many maxima are kept until the end, since kernels take channels side by side."""


class Nearest(Layer):
    """The mean squared difference between each patch and the nearest one in a bank, which the
    task `anomaly` fills from good samples. A flat input is one patch."""

    type: Literal["nearest"]
    size: int = Field(default=10_000, ge=1, le=MAX_SIZE)
    """How many patches the bank holds."""
    kernel: Sizes = 1
    """The places in a patch: one number, or one per axis. The map is padded with zeros."""
    stride: Sizes = 1
    """The step between patches."""

    keeps_places_apart = False

    @property
    def pieces(self) -> int:
        return -(-self.size // MAX_AT_ONCE)

    def geometry(self, site: Site) -> tuple[Convolution, Shape]:
        """The search of one piece, and the shape of the output."""
        window, places = Window(), tuple[int, ...]()
        if len(site.shape) > 1 or (self.kernel, self.stride) != (1, 1):
            window, places = slide(site, "kernel", self.kernel, self.stride, "same")
        filters = -(-self.size // (self.pieces * LANES)) * LANES
        piece = Convolution(window=window, input_channels=site.shape[-1], filters=filters)
        return piece, (*places, 1)

    def place(self, site: Site) -> Value:
        piece, shape = self.geometry(site)
        bank = (self.pieces, piece.window.taps * piece.input_channels, piece.filters)
        arrays = {
            # Random, for the commands that run a network without its data.
            "bank": Parameter(bank, spread=bank[1] ** -0.5, is_state=True),
            "bias": Parameter((self.pieces, piece.filters), is_state=True),
        }
        return site.add(self, shape, arrays, self.pieces * piece.flops())

    def patches(self, site: Site, maps: Array) -> Array:
        """What it compares with the bank, as [samples, places, values]."""
        window = self.geometry(site)[0].window
        maps = maps.reshape(len(maps), window.input_height, window.input_width, -1)
        if (window.taps, window.output_pixels) != (1, window.input_pixels):
            kernel = (window.kernel_height, window.kernel_width)
            margins = (window.pad_top, kernel[0]), (window.pad_left, kernel[1])
            padded = np.pad(maps, ((0, 0), *margins, (0, 0)))
            maps = np.lib.stride_tricks.sliding_window_view(padded, kernel, axis=(1, 2))
            maps = maps[:, :: window.stride_y, :: window.stride_x].transpose(0, 1, 2, 4, 5, 3)
            maps = maps[:, : window.output_height, : window.output_width]
        return maps.reshape(len(maps), window.output_pixels, -1)

    def holding(self, node: Node, patches: Array) -> dict[str, Array]:
        """Its arrays for a bank of these patches, which repeat if there is room for more."""
        pieces, width, filters = node.parameters["bank"].shape
        bank = np.resize(patches, (pieces, filters, width))
        squares = np.einsum("pfw,pfw->pf", bank, bank, dtype=np.float64)
        return {f"{node.path}.bank": bank.transpose(0, 2, 1), f"{node.path}.bias": -squares / 2}

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        if scope.memo(source):
            raise scope.node.site.error(
                'passes no gradient back, so the layers before it cannot learn; set "task": '
                '"anomaly", or remove it'
            )
        piece = self.geometry(scope.node.site)[0]
        window, places = piece.window, piece.window.output_pixels
        width = window.taps * piece.input_channels

        def along_rows(values: Buffer, rows: int, channels: int) -> Window:
            length = values.size // (rows * channels)
            return make_window((rows, length), (rows, 1), (1, length), (1, length))

        def greatest(values: Buffer, channels: int) -> Buffer:
            output, rows = Buffer(places * channels), along_rows(values, places, channels)
            scope.forward(MaxPool(input=values, output=output, channels=channels, window=rows))
            return output

        def search(best: Buffer | None, index: int) -> Buffer:
            filters, products = piece.filters, Buffer(places * piece.filters)
            weight, bias = (
                each.view(index * size, size, constant=each.constant)
                for each, size in zip(
                    scope.arrays.values(), (width * filters, filters), strict=True
                )
            )
            wiring: dict[str, Any] = vars(piece) | {"input": source, "weight": weight, "bias": bias}
            scope.forward(Convolve(output=products, channels=filters, **wiring))
            found, both = greatest(products, LANES), Buffer(2 * places * LANES)
            if best is None:
                return found
            scope.forward(
                Join(
                    input=found, second=best, output=both, channels=2 * LANES, input_channels=LANES
                )
            )
            return greatest(both, LANES)

        def add_up(values: Buffer, over: Window, factor: float, **more: Any) -> Buffer:
            output = Buffer(over.output_pixels)
            scope.forward(
                SumPool(input=values, output=output, channels=1, window=over, factor=factor, **more)
            )
            return output

        best = greatest(reduce(search, range(1, self.pieces), search(None, 0)), 1)
        likeness = add_up(best, along_rows(best, places, 1), -2 / width)
        squares = add_up(source, along_rows(source, window.input_pixels, 1), 1.0, second=source)
        # Rounding can take a distance of 0 below it.
        return add_up(squares, window, 1 / width, addend=likeness, activation="relu")

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        piece, arrays = self.geometry(node.site)[0], graph.arrays(node)
        axes = max(1, len(node.site.shape) - 1)
        if len(node.site.shape) == 1:
            source = graph.reshape(source, (piece.input_channels, 1))
        geometry, found = onnx_window(piece.window, axes), []
        for bank, bias in zip(arrays["bank"], arrays["bias"], strict=True):
            weight = bank.T.reshape(piece.filters, *geometry["kernel_shape"], -1)
            constants = (
                graph.constant("bank", np.moveaxis(weight, -1, 1)),
                graph.constant("bias", bias),
            )
            products = graph.add("Conv", source, *constants, **geometry)
            found.append(graph.add("ReduceMax", products, axes=[1]))
        factor = graph.constant("factor", -2 / arrays["bank"].shape[1])
        likeness = graph.add("Mul", graph.add("Max", *found), factor)
        squares = graph.add("ReduceMean", graph.add("Mul", source, source), axes=[1])
        squares = graph.add("AveragePool", squares, count_include_pad=1, **geometry)
        distances = graph.add("Relu", graph.add("Add", squares, likeness))
        return graph.reshape(distances, (1, *node.output.shape[:-1]))

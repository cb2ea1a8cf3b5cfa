"""Finds each patch's distance to the nearest in a memory bank, as in PatchCore (Roth et al., 2022).

Since |x - m|² = |x|² - 2 (x·m - |m|² / 2), and the bracket is a convolution with a filter for each
m in the bank, the search needs only a convolution and a maximum.
"""

from functools import reduce
from typing import Any, Literal

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array, Shape
from cnnctl.network.graph import MAX_SIZE, Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.combining import join
from cnnctl.network.layers.geometry import Sizes, make_window, onnx_window, slide
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Convolution, Convolve, MaxPool, SumPool
from cnnctl.program.window import Window

MAX_CHUNK = 512
"""The bank is searched in chunks of this many patches, so that their products stay in cache."""
LANES = 32
"""This many running maxima are kept until the end, since kernels vectorise over channels."""


class Nearest(Layer):
    """Gives the mean squared difference between each patch and the nearest one in a memory bank.

    The task `anomaly` fills the bank from good samples. A flat input counts as one patch.
    """

    type: Literal["nearest"]
    size: int = Field(default=10_000, ge=1, le=MAX_SIZE)
    """How many patches the bank holds."""
    kernel: Sizes = 1
    """The size of a patch: one number, or one per axis. The map is padded with zeros."""
    stride: Sizes = 1
    """The step between patches."""

    keeps_places_apart = False

    @property
    def chunks(self) -> int:
        """The number of chunks in which the bank is searched."""
        return -(-self.size // MAX_CHUNK)

    def geometry(self, site: Site) -> tuple[Convolution, Shape]:
        """Return the convolution that searches one chunk, and the shape of the layer's output."""
        window, positions = Window(), tuple[int, ...]()
        if len(site.shape) > 1 or (self.kernel, self.stride) != (1, 1):
            window, positions = slide(site, "kernel", self.kernel, self.stride, "same")
        filters = -(-self.size // (self.chunks * LANES)) * LANES
        chunk = Convolution(window=window, input_channels=site.shape[-1], filters=filters)
        return chunk, (*positions, 1)

    def place(self, site: Site) -> Value:
        """Add the layer and its bank to the graph at this position."""
        chunk, shape = self.geometry(site)
        bank = (self.chunks, chunk.window.taps * chunk.input_channels, chunk.filters)
        arrays = {
            # The bank starts at random, for the commands that run a network without its data.
            "bank": Parameter(bank, spread=bank[1] ** -0.5, is_state=True),
            "bias": Parameter((self.chunks, chunk.filters), is_state=True),
        }
        return site.add(self, shape, arrays, self.chunks * chunk.flops())

    def patches(self, site: Site, maps: Array) -> Array:
        """Return the patches of some input maps, as [samples, positions, values]."""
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
        """Return the layer's arrays for a bank of these patches, repeated to fill its size."""
        chunks, width, filters = node.parameters["bank"].shape
        bank = np.resize(patches, (chunks, filters, width))
        squares = np.einsum("pfw,pfw->pf", bank, bank, dtype=np.float64)
        return {f"{node.path}.bank": bank.transpose(0, 2, 1), f"{node.path}.bias": -squares / 2}

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        """Write the operations of the search, for a back end to run."""
        if scope.memo(source):  # A backward pass would have to come through this layer.
            raise scope.node.site.error(
                'passes no gradient back, so the layers before it cannot learn; set "task": '
                '"anomaly", or remove it'
            )
        chunk = self.geometry(scope.node.site)[0]
        window, positions = chunk.window, chunk.window.output_pixels
        width = window.taps * chunk.input_channels

        def along_rows(values: Buffer, rows: int, channels: int) -> Window:
            """Return a window that pools each of `rows` equal stretches into one position."""
            length = values.size // (rows * channels)
            return make_window((rows, length), (rows, 1), (1, length), (1, length))

        def maximum(values: Buffer, channels: int) -> Buffer:
            output, rows = Buffer(positions * channels), along_rows(values, positions, channels)
            scope.forward(MaxPool(input=values, output=output, channels=channels, window=rows))
            return output

        def chunk_of(name: str, index: int) -> Buffer:
            array = scope.arrays[name]
            size = array.size // self.chunks
            return array.view(index * size, size, constant=array.constant)

        def search(best: Buffer | None, index: int) -> Buffer:
            """Search one chunk of the bank, and merge its maxima with the best so far."""
            filters, products = chunk.filters, Buffer(positions * chunk.filters)
            weight, bias = chunk_of("bank", index), chunk_of("bias", index)
            wiring: dict[str, Any] = vars(chunk) | {"input": source, "weight": weight, "bias": bias}
            scope.forward(Convolve(output=products, channels=filters, **wiring))
            found = maximum(products, LANES)
            return maximum(join(scope, found, best, positions), LANES) if best else found

        def sum_pool(values: Buffer, over: Window, factor: float, **more: Any) -> Buffer:
            output = Buffer(over.output_pixels)
            scope.forward(
                SumPool(input=values, output=output, channels=1, window=over, factor=factor, **more)
            )
            return output

        best = maximum(reduce(search, range(1, self.chunks), search(None, 0)), 1)
        cross_term = sum_pool(best, along_rows(best, positions, 1), -2 / width)
        squares = sum_pool(source, along_rows(source, window.input_pixels, 1), 1.0, second=source)
        # Rounding can take a distance of 0 below it.
        return sum_pool(squares, window, 1 / width, addend=cross_term, activation="relu")

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        chunk, arrays = self.geometry(node.site)[0], graph.arrays(node)
        axes = max(1, len(node.site.shape) - 1)
        if len(node.site.shape) == 1:
            source = graph.reshape(source, (chunk.input_channels, 1))
        geometry, found = onnx_window(chunk.window, axes), []
        for bank, bias in zip(arrays["bank"], arrays["bias"], strict=True):
            weight = bank.T.reshape(chunk.filters, *geometry["kernel_shape"], -1)
            constants = (
                graph.constant("bank", np.moveaxis(weight, -1, 1)),
                graph.constant("bias", bias),
            )
            products = graph.add("Conv", source, *constants, **geometry)
            found.append(graph.add("ReduceMax", products, axes=[1]))
        factor = graph.constant("factor", -2 / arrays["bank"].shape[1])
        cross_term = graph.add("Mul", graph.add("Max", *found), factor)
        squares = graph.add("ReduceMean", graph.add("Mul", source, source), axes=[1])
        squares = graph.add("AveragePool", squares, count_include_pad=1, **geometry)
        distances = graph.add("Relu", graph.add("Add", squares, cross_term))
        return graph.reshape(distances, (1, *node.output.shape[:-1]))

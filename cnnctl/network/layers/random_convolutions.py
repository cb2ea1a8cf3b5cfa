"""Features of a signal that need no training, after MiniRocket (Dempster et al., 2021)."""

from functools import partial, reduce
from itertools import combinations
from typing import Literal

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array, format_shape
from cnnctl.core.randomness import stream_key, uniform
from cnnctl.network.graph import MAX_SIZE, Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.combining import join
from cnnctl.network.layers.geometry import onnx_window, slide, whole_window
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Convolution, Convolve, SumPool

KERNEL_LENGTH = 9
BANKS = 32
"""The number of banks of kernels, each with its own dilation."""
MAX_MIXED_CHANNELS = 9
"""A kernel reads the sum of at most this many of the signal's channels."""
STEEPNESS = 1000
"""This factor makes a hard sigmoid nearly a step, but one that rounding errors cannot flip."""


class RandomConvolutions(Layer):
    """Gives, for each of many fixed kernels, the share of a signal where it exceeds a threshold."""

    type: Literal["random_convolutions"]
    features: int = Field(default=10_000, ge=1, le=MAX_SIZE)
    """The number of outputs."""

    keeps_places_apart = False
    measured_samples = 256
    needs_map = True

    def banks(self, site: Site) -> list[Convolution]:
        """Return the banks, whose dilations grow geometrically until a kernel spans the signal."""
        (length, channels), count = site.shape, min(BANKS, self.features)
        widest, banks = max(1, (length - 1) // (KERNEL_LENGTH - 1)), []
        for index in range(count):
            dilation = int(widest ** (index / max(1, count - 1)))
            padding = 0 if index % 2 and length >= KERNEL_LENGTH else KERNEL_LENGTH // 2 * dilation
            window = slide(site, "features", KERNEL_LENGTH, 1, padding, dilation)[0]
            filters = (self.features + index) // count
            banks.append(Convolution(window=window, input_channels=channels, filters=filters))
        return banks

    def place(self, site: Site) -> Value:
        """Add the layer and its fixed kernels to the graph at this position."""
        self.require_network_input(site)
        if len(site.shape) != 2:
            found = format_shape(site.shape)
            raise site.error(f"needs a signal [length, channels], but its input is {found}")
        banks, arrays = self.banks(site), {}
        for index, bank in enumerate(banks):
            shape = (KERNEL_LENGTH, bank.input_channels, bank.filters)
            # They start at random for the commands that run a network without its data.
            arrays[f"weight_{index}"] = Parameter(shape, spread=1, is_state=True)
            arrays[f"bias_{index}"] = Parameter(shape[-1:], is_state=True)
        return site.add(self, (self.features,), arrays, sum(bank.flops() for bank in banks))

    def measure(self, site: Site, samples: Array, seed: int) -> dict[str, Array]:
        """Draw the kernels. Each threshold is a random quantile of a random sample's response."""
        key, arrays = stream_key(seed, site.path), {}
        positions = range(KERNEL_LENGTH)
        kernels = np.array([np.isin(positions, high) for high in combinations(positions, 3)])
        for index, bank in enumerate(self.banks(site)):
            draws = uniform(key, index, (4 + bank.input_channels) * bank.filters)
            kernel, sample, quantile, width, *ranks = draws.reshape(-1, bank.filters)
            weights = 3.0 * kernels[(kernel * len(kernels)).astype(int)].T - 1  # They sum to 0.
            widths = (min(len(ranks), MAX_MIXED_CHANNELS) + 1) ** width
            mixed = np.argsort(ranks, axis=0) < widths.astype(int)
            chosen = samples[(sample * len(samples)).astype(int)]
            responses = _responses(np.einsum("flc,cf->lf", chosen, mixed), weights, bank)
            places = (quantile * len(responses)).astype(int)
            thresholds = np.sort(responses, axis=0)[places, np.arange(bank.filters)]
            arrays[f"weight_{index}"] = STEEPNESS * weights[:, None] * mixed
            arrays[f"bias_{index}"] = -STEEPNESS * thresholds
        return arrays

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        """Write the operations that compute the features, for a back end to run."""

        def positive_share(index: int, bank: Convolution) -> Buffer:
            """Emit, for each of a bank's kernels, the share of positions above its threshold."""
            length, filters = bank.window.output_width, bank.filters
            above, means = Buffer(length * filters), Buffer(filters)
            threshold = Convolve(
                input=source,
                output=above,
                channels=filters,
                weight=scope.arrays[f"weight_{index}"],
                bias=scope.arrays[f"bias_{index}"],
                activation="hard_sigmoid",
                **vars(bank),
            )
            window = whole_window((length, filters))
            scope.forward(threshold)
            scope.forward(
                SumPool(
                    input=above, output=means, channels=filters, window=window, factor=1 / length
                )
            )
            return means

        features = [positive_share(*each) for each in enumerate(self.banks(scope.node.site))]
        return reduce(partial(join, scope), features)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        arrays, means = graph.arrays(node), []
        for index, bank in enumerate(self.banks(node.site)):
            weight = graph.constant("weight", arrays[f"weight_{index}"].T)
            bias = graph.constant("bias", arrays[f"bias_{index}"])
            geometry = onnx_window(bank.window, 1) | {"dilations": [bank.window.dilation_x]}
            response = graph.add("Conv", source, weight, bias, **geometry)
            above = graph.add("HardSigmoid", response, alpha=1 / 6, beta=0.5)
            means.append(graph.add("GlobalAveragePool", above))
        return graph.add("Flatten", graph.add("Concat", *means, axis=1))


def _responses(signals: Array, weights: Array, bank: Convolution) -> Array:
    """Apply each filter to a signal of its own, and return [length, filters]."""
    window = bank.window
    padded = np.pad(signals, ((window.pad_left, window.pad_left), (0, 0)))
    starts = range(0, KERNEL_LENGTH * window.dilation_x, window.dilation_x)
    shifted = (padded[start : start + window.output_width] for start in starts)
    return np.asarray(sum(map(np.multiply, shifted, weights)))

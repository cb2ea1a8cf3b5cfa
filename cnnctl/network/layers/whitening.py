"""A fixed first convolution that decorrelates neighbouring input values (Jordan, 2024)."""

import math
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.network.graph import Node, Site, Value
from cnnctl.network.layer import Layer, OnnxBuilder
from cnnctl.network.layers.geometry import Sizes, per_axis
from cnnctl.network.layers.linear import Conv
from cnnctl.network.parameters import Parameter
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer

MAX_PATCH_VALUES = 1024
MEASURED_VALUES = 4_000_000
"""About this many patch values are enough to estimate the covariance."""


class Whiten(Layer):
    """Gives each patch's principal components at unit variance, followed by their negatives.

    With the negatives, a `relu` after it loses nothing. Its weights are measured on the training
    data and do not learn.
    """

    type: Literal["whiten"]
    kernel: Sizes = 2
    """The size of a patch: one number, or one per axis. The map keeps its size."""
    epsilon: float = Field(default=5e-4, ge=1e-12)
    """A number that is added to each component's variance, so that noise is not amplified."""

    keeps_places_apart = False
    needs_map = True
    measured_samples = 1000

    def _as_conv(self, site: Site) -> Conv:
        values = math.prod(per_axis(site, self.kernel, "kernel")) * site.shape[-1]
        if values > MAX_PATCH_VALUES:
            raise site.error(
                f"a patch holds {values:,} values, past the limit of {MAX_PATCH_VALUES:,}; "
                "use a smaller kernel",
                "kernel",
            )
        return Conv(type="conv", filters=2 * values, kernel=self.kernel, padding="same", bias=False)

    def place(self, site: Site) -> Value:
        """Add the layer to the graph at this position, which must be the first."""
        self.require_network_input(site)
        convolution, weight, shape = self._as_conv(site).geometry(site)
        spread = math.sqrt(3 / math.prod(weight[:-1]))
        arrays = {"weight": Parameter(weight, spread=spread, is_state=True)}
        return site.add(self, shape, arrays, convolution.flops())

    def measure(self, site: Site, samples: Array, seed: int) -> dict[str, Array]:
        """Compute the whitening weights from the covariance of the samples' patches."""
        conv, sizes = self._as_conv(site), per_axis(site, self.kernel, "kernel")
        samples = samples.reshape(-1, *site.shape)
        samples = samples[: 1 + MEASURED_VALUES // (samples[0].size * math.prod(sizes))]
        short = [(0, max(0, size - side)) for size, side in zip(sizes, site.shape, strict=False)]
        samples = np.pad(samples, [(0, 0), *short, (0, 0)])
        patches = sliding_window_view(samples, (1, *sizes, site.shape[-1]))
        patches = patches.reshape(-1, conv.filters // 2).astype(np.float64)
        variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
        # An eigenvector's sign is up to the library, and every machine should get the same.
        directions *= np.where(np.arange(1, len(directions) + 1) ** 0.5 @ directions < 0, -1, 1)
        weight = directions / np.sqrt(variances.clip(0) + self.epsilon)
        return {"weight": np.hstack([weight, -weight]).reshape(conv.geometry(site)[1])}

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        return self._as_conv(scope.node.site).emit(scope, source)

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        return self._as_conv(node.site).to_onnx(graph, node, source)

"""The feature maps of frozen layers, which are computed once for each tile.

Maps are large, so they are kept as 8 bits a value, on a scale of each channel's own. The finished
model reads them unrounded, and its final scores are measured that way.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import QuantizedMaps, Split
from cnnctl.data.store import collect
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model
from cnnctl.network.graph import Value
from cnnctl.network.network import Network, Output, Weights
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan

MEASURED_TILES = 8
"""The range of each channel is measured on this many tiles."""
MARGIN = 0.15
"""That range is widened by this share at each end, for what the other tiles may reach."""
LEVELS = 255


class MapExtractor:
    """Runs the frozen layers, and stores the maps that the decoder reads as bytes."""

    def __init__(
        self, model: Model, frozen: Network, maps: list[Value], train: Split, backend: Backend
    ) -> None:
        paths = {node.output: node.path for node in frozen.nodes}
        self._outputs = {paths[value]: Output(value) for value in maps}
        self._forward = ForwardPass(model.subnetwork(frozen.with_outputs(self._outputs)), backend)
        extremes = [
            [(each.min(axis=(0, 1)), each.max(axis=(0, 1))) for each in batch]
            for batch in self._maps(train.spread(MEASURED_TILES))
        ]
        self._scales = [_scale(np.array(each)) for each in zip(*extremes, strict=True)]

    def maps_of(self, tiles: Split, spill: Path, reporter: Reporter) -> QuantizedMaps:
        """Return the maps of a split that has all the rows of its store, in order."""
        chunks = reporter.track("Running the frozen layers", self._packed(tiles), len(tiles))
        width = sum(output.value.size for output in self._outputs.values())
        store = collect(chunks, len(tiles), (width,), np.dtype(np.uint8), spill)
        return QuantizedMaps(store, self._scales)

    def _maps(self, tiles: Split) -> Iterator[list[Array]]:
        """Yield each batch's maps, as [tiles, places, channels]."""
        for _, outputs in self._forward.batches(tiles):
            yield [
                outputs[name].reshape(len(outputs[name]), -1, output.value.shape[-1])
                for name, output in self._outputs.items()
            ]

    def _packed(self, tiles: Split) -> Iterator[Array]:
        """Yield each batch's maps as bytes, with a tile's maps one after another in its row."""
        for maps in self._maps(tiles):
            for values, (zero, step) in zip(maps, self._scales, strict=True):
                values *= (1 / step).astype(np.float32)
                values += (zero + 0.5).astype(np.float32)
                values.clip(0, LEVELS, out=values)
            flat = [values.reshape(len(values), -1) for values in maps]
            yield np.concatenate(flat, axis=1, dtype=np.uint8, casting="unsafe")


def _scale(extremes: Array) -> tuple[Array, Array]:
    """Return each channel's zero point and scale, given its extremes in some batches."""
    low, high = extremes.min(axis=(0, 1)).astype(np.float64), extremes.max(axis=(0, 1))
    span = np.maximum(high - low, 0.1 * np.mean(high - low) + 1e-6)
    step = (1 + 2 * MARGIN) * span / LEVELS
    return (MARGIN * span - low) / step, step


def on_stored_maps(
    plan: Plan, weights: Weights, frozen: Network, rest: Network, context: Context
) -> Plan:
    """Run the `frozen` layers on every split, and return the plan that trains the `rest`."""
    assert plan.cache is not None
    backend = context.backend.for_backbone(plan.training.precision)
    extractor = MapExtractor(Model(plan.spec, weights), frozen, rest.given, plan.train, backend)
    splits: dict[str, Any] = {
        name: replace(tiles, maps=extractor.maps_of(tiles, plan.cache, context.reporter))
        for name, tiles in plan.splits.items()
    }
    return replace(plan, spec=replace(plan.spec, network=rest), augmenter=None, **splits)

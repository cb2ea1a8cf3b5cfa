"""Training a decoder behind frozen layers, whose maps are computed once for each tile.

Maps are large, so they are kept as 8 bits a value, on a scale of each channel's own. The finished
model reads them unrounded, and its final scores are measured that way.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import random_bits, stream_key
from cnnctl.core.reporter import Reporter
from cnnctl.data.augment import Flip, mirrors
from cnnctl.data.splits.split import Given, Split
from cnnctl.data.store import collect
from cnnctl.data.tiles.parts import TileSplit, spread_over
from cnnctl.inference.runner import Runner, rows_within
from cnnctl.network.builder import Feed, build_maps
from cnnctl.network.network import Network
from cnnctl.training.plan import Plan

BATCH_BUDGET, MAX_ROWS = 128_000_000, 16
MEASURED_TILES = 8
MARGIN = 0.15
"""Of a channel's range in those tiles, at each end, for what the others may reach."""
LEVELS = 255


@dataclass(frozen=True, eq=False)
class MirroredSplit(TileSplit):
    """Its store has the mirror images of a tile in a row, and each epoch takes the next."""

    mirrors: int = 1

    def in_epoch(self, epoch: int) -> Self:
        turns = random_bits(stream_key(0, "mirrors"), 0, self.rows) % self.mirrors + epoch
        return replace(self, rows=(self.rows + turns % self.mirrors).astype(np.int32))


def reusable_maps(plan: Plan) -> tuple[Network, Network] | None:
    """The frozen layers and the decoder, unless augmentation does more than mirror."""
    steps = plan.augmenter.steps if plan.augmenter else []
    is_fixed = plan.pictures and all(isinstance(step, Flip) for step in steps)
    return plan.spec.network.split_maps() if is_fixed else None


class MapExtractor:
    def __init__(self, plan: Plan, arrays: dict[str, Array], backend: Backend) -> None:
        split = reusable_maps(plan)
        assert split is not None
        backbone, self.decoder = split
        backend = backend.with_precision(plan.training.precision)
        program = build_maps(backbone, Feed(1, plan.train.dtype.name), self.decoder.given)
        rows = rows_within(backend, program, min(MAX_ROWS, len(plan.train)), BATCH_BUDGET, 0)
        self._runner = Runner(replace(program, capacity=rows), plan.spec, backend)
        self._runner.load(backbone.flatten(arrays))
        self._shapes = [value.shape for value in self.decoder.given]
        extremes = [
            [(each.min(axis=(0, 1, 2)), each.max(axis=(0, 1, 2))) for each in maps]
            for maps in self._maps(spread_over(plan.train, MEASURED_TILES))
        ]
        self._scales = [_scale(np.array(each)) for each in zip(*extremes, strict=True)]

    def with_maps(self, part: TileSplit, plan: Plan, reporter: Reporter) -> TileSplit:
        """The part, whose `rows` must be all of its store's, with the maps of each tile."""
        assert plan.cache is not None
        chunks = reporter.track("Running the frozen layers", self._packed(part), len(part))
        width = sum(value.size for value in self.decoder.given)
        store = collect(chunks, len(part), (width,), np.dtype(np.uint8), plan.cache)
        return replace(part, given=Given(store, self._scales))

    def _maps(self, part: Split) -> Iterator[list[Array]]:
        for batch in self._runner.sweep(part, 0, len(part)):
            rows = batch.stop - batch.start
            yield [
                self._runner.read(f"map {index}")[:rows].reshape(rows, 1, -1, shape[-1])
                for index, shape in enumerate(self._shapes)
            ]

    def _packed(self, part: Split) -> Iterator[Array]:
        for maps in self._maps(part):
            for values, (zero, step) in zip(maps, self._scales, strict=True):
                values *= (1 / step).astype(np.float32)
                values += (zero + 0.5).astype(np.float32)
                values.clip(0, LEVELS, out=values)
            flat = [values.reshape(len(values), -1) for values in maps]
            yield np.concatenate(flat, axis=1, dtype=np.uint8, casting="unsafe")


def _scale(extremes: Array) -> tuple[Array, Array]:
    """For each channel, the byte that stands for 0, and what one more adds."""
    low, high = extremes.min(axis=(0, 1)).astype(np.float64), extremes.max(axis=(0, 1))
    span = np.maximum(high - low, 0.1 * np.mean(high - low) + 1e-6)
    step = (1 + 2 * MARGIN) * span / LEVELS
    return (MARGIN * span - low) / step, step


def decoder_plan(
    plan: Plan, arrays: dict[str, Array], backend: Backend, reporter: Reporter
) -> Plan:
    """The plan for the decoder alone, whose parts bring the maps that it reads."""
    extractor, train = MapExtractor(plan, arrays, backend), plan.train
    assert isinstance(train, TileSplit)
    ways = mirrors(plan.augmenter.steps if plan.augmenter else [])
    store = train.store.mirrored(ways)
    rows, pictures = np.arange(store.count, dtype=np.int32), store.places[:, 0]
    every = MirroredSplit(store, rows, pictures, rows.tolist(), mirrors=len(ways))
    train = replace(extractor.with_maps(every, plan, reporter), rows=rows[:: len(ways)])
    held_out: dict[str, Any] = {
        role: extractor.with_maps(part, plan, reporter)
        for role, part in plan.held_out.items()
        if isinstance(part, TileSplit)
    }
    spec = replace(plan.spec, network=extractor.decoder)
    return replace(plan, spec=spec, train=train, augmenter=None, **held_out)

"""The forward pass, which compiles a network for a back end and runs it outside of training."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.parallel import map_ahead
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.augment import views
from cnnctl.data.splits.split import Split
from cnnctl.data.store import digests
from cnnctl.inference.feature_cache import FeatureCache
from cnnctl.inference.postprocessing import Outputs
from cnnctl.inference.runner import Runner, rows_within
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.builder import Feed
from cnnctl.network.network import OUTPUT, Weights
from cnnctl.program.program import Program, Step

BATCH_MEMORY = 128_000_000
"""The bytes that a batch of a split may take by default."""
THREADS_PER_BUDGET = 4
"""Each so many threads add a batch's memory again, since all need samples to work on."""
MAX_BUDGETS = 8
ENOUGH_ROWS = 256
"""A larger batch is no faster, unless it has fewer than `ENOUGH_VALUES` input values in all."""
ENOUGH_VALUES = 2**16
MAX_ROWS = 4096
VALUES_SENT_AT_ONCE = 1 << 22
"""Ranks exchange large arrays in pieces of this size, which spares a copy of the whole."""


class ForwardPass:
    """Runs one model on batches of samples, or on whole splits.

    It gives every named output of the network, the features that the model's detector reads and,
    `with_loss`, each sample's loss. These arrays last only until the next batch runs.
    """

    def __init__(
        self,
        model: Model,
        backend: Backend,
        *,
        with_loss: bool = False,
        tta: bool = False,
        memory: int = BATCH_MEMORY,
        bytes_per_output: int = 0,
        cache: Path | None = None,
        shares_weights: bool = False,
    ) -> None:
        """Prepare the pass. `tta` averages outputs over the flips and shifts that training used.

        On a few threads a batch takes at most `memory`, counting the `bytes_per_output` that the
        caller needs for each output value. `cache` is a folder in which `collect` keeps its
        results. A pass that `shares_weights` reads them in place, which saves memory but rules out
        `load`.
        """
        self.model = model
        self.backend = backend
        self.min_capacity = 1
        """Room is made for this many samples at once, so that growing batches need no new plan."""
        self._with_loss = with_loss
        self._views = _test_time_views(model.spec) if tta else None
        self._memory = memory * min(math.ceil(backend.threads / THREADS_PER_BUDGET), MAX_BUDGETS)
        self._bytes_per_output = bytes_per_output
        self.cache = cache
        self._shares_weights = shares_weights
        self._programs: dict[np.dtype[Any], Program] = {}
        self._rows: dict[tuple[int, int], int] = {}
        # A back end divides the work on a single sample differently, so that has its own runner.
        self._runners: dict[tuple[np.dtype[Any], bool], Runner] = {}

    def load(self, weights: Weights) -> None:
        """Go on with other weights for the same network, without compiling it again."""
        self.model = Model(self.model.spec, weights)
        for runner in self._runners.values():
            runner.load(weights)

    def release(self) -> None:
        """Free the memory of the compiled programs until the next batch runs."""
        self._runners.clear()

    def rows_within(self, memory: int, input_bytes: int = 0) -> int:
        """Return the batch size that fits in `memory`, if reading a sample takes `input_bytes`."""
        # This is remembered, since planning memory can take longer than running a few samples.
        if (key := (memory, input_bytes)) not in self._rows:
            program = self._program(next(iter(self._programs), np.dtype(np.float32)))
            per_row = input_bytes + self._bytes_per_output * program.ports[OUTPUT].size
            useful = min(max(ENOUGH_ROWS, ENOUGH_VALUES // program.ports["samples"].size), MAX_ROWS)
            self._rows[key] = rows_within(self.backend, program, useful, memory, per_row)
        return self._rows[key]

    def footprint(self, split: Split) -> int:
        """Return the bytes that running over this split takes."""
        program = replace(self._program(split.dtype), capacity=self._batch_size(split))
        return self.backend.footprint(program).total

    def run(self, samples: Array) -> Outputs:
        """Return the outputs for one batch of samples in stored units."""
        runner = self._runner(samples.dtype, len(samples))
        runner.lend(samples)
        return self._outputs(runner, len(samples))

    def batches(self, split: Split) -> Iterator[tuple[slice, Outputs]]:
        """Run over a split in order, and yield the positions and the outputs of each batch."""
        size = self._batch_size(split)
        runner = self._runner(split.dtype, size)
        stage = runner.feed(split)
        for start in range(0, len(split), size):
            positions = slice(start, min(start + size, len(split)))
            stage(positions)
            yield positions, self._outputs(runner, positions.stop - start)

    def collect(
        self, split: Split, ranks: Ranks = ALONE, reporter: Reporter | None = None
    ) -> Array:
        """Return the main output for a whole split, on every rank.

        The ranks divide the samples that the cache lacks. Only the first rank uses the cache,
        since each machine's may differ.
        """
        reporter = reporter or Reporter()
        outputs = np.zeros((len(split), self.model.spec.network.nodes[-1].output.size), np.float32)
        if not (self.cache and ranks.leads):
            return self._complete(outputs, np.arange(len(split)), split, ranks, reporter)
        setting = f"{self.backend.name} {self.backend.precision} {split.dtype}"
        cache = FeatureCache(self.cache, self.model, setting, reporter)
        identities = np.concatenate(
            [digests([]), *map_ahead(digests, split.store.chunks(split.rows))]
        )
        missing = cache.read(identities, outputs)
        cache.write(identities, self._complete(outputs, missing, split, ranks, reporter), missing)
        return outputs

    def _complete(
        self, outputs: Array, missing: Array, split: Split, ranks: Ranks, reporter: Reporter
    ) -> Array:
        """Compute the rows of `outputs` that the first rank misses, and give all to every rank."""
        is_missing = np.zeros(len(split), np.int32)
        is_missing[missing] = ranks.leads
        missing = np.flatnonzero(ranks.sum(is_missing))
        outputs[missing] = 0  # The cache may have filled some of their columns.
        if len(own := missing[slice(*ranks.share(len(missing)))]):
            self._fill(outputs, own, split, reporter)
        values = outputs.reshape(-1)
        for start in range(0, values.size, VALUES_SENT_AT_ONCE):
            piece = values[start : start + VALUES_SENT_AT_ONCE]
            piece[:] = ranks.sum(piece)
        return outputs

    def _fill(self, outputs: Array, positions: Array, split: Split, reporter: Reporter) -> None:
        """Compute the rows of `outputs` at these positions."""
        for some, batch in self.batches(split.select(positions)):
            outputs[positions[some]] = batch[OUTPUT]
            reporter.progress("Running the frozen layers", some.stop, len(positions))

    def _batch_size(self, split: Split) -> int:
        self._program(split.dtype)
        return min(self.rows_within(self._memory), len(split))

    def _outputs(self, runner: Runner, rows: int) -> Outputs:
        """Run the batch that is in place, once or else once for each test-time view."""
        if self._views is None:
            runner.run(Step(rows))
            return {name: runner.read(name)[:rows] for name in runner.outputs}
        detector = self.model.spec.detector
        averaged = set(runner.outputs) - set(detector.outputs if detector else ())
        totals = dict.fromkeys(averaged, np.zeros(()))
        for view in self._views:
            runner.write("augmentation", np.tile(view, (rows, 1)))
            runner.run(Step(rows))
            totals = {name: total + runner.read(name)[:rows] for name, total in totals.items()}
        last = {name: runner.read(name)[:rows] for name in runner.outputs}
        return last | {
            name: (total / len(self._views)).astype(np.float32) for name, total in totals.items()
        }

    def _runner(self, dtype: np.dtype[Any], rows: int) -> Runner:
        """Return a runner with room for the rows, compiling one if need be."""
        key = dtype, rows == 1
        if key in self._runners and self._runners[key].program.capacity >= rows:
            return self._runners[key]
        # Runners that the new one replaces are freed first, as each holds a copy of the weights.
        self._runners = {
            old: each for old, each in self._runners.items() if old == (dtype, rows > 1)
        }
        capacity = 1 if rows == 1 else max(rows, self.min_capacity)
        program = replace(self._program(dtype), capacity=capacity)
        spec, weights = self.model.spec, self.model.weights
        if self._shares_weights:
            self._runners[key] = Runner(program, spec, self.backend, fixed=weights)
        else:
            self._runners[key] = Runner(program, spec, self.backend).load(weights)
        return self._runners[key]

    def _program(self, dtype: np.dtype[Any]) -> Program:
        """Return the program for samples of this type, building it on first use."""
        if dtype not in self._programs:
            spec, feed = self.model.spec, Feed(1, dtype.name, augmented=self._views is not None)
            network = spec.network.with_outputs(spec.detector.outputs if spec.detector else {})
            objective = spec.objective
            build = (
                objective.evaluation_program if self._with_loss else objective.prediction_program
            )
            self._programs[dtype] = build(network, feed)
        return self._programs[dtype]


def _test_time_views(spec: ModelSpec) -> list[Array]:
    """Return the augmentation settings of each view, refusing a model that has none."""
    if reason := spec.postprocessing.why_no_tta:
        raise InputError(f"{reason}; remove it", place="--tta")
    if not spec.augment:
        raise InputError(
            "the model records no flips or shifts to average over; remove it, or train with "
            "`flip` or `pad_crop` in data.augment",
            place="--tta",
        )
    shape = spec.network.input_shape
    # The unchanged view comes last, so that the detector reads its features.
    return sorted(views(spec.augment, shape), key=partial(np.allclose, views((), shape)))

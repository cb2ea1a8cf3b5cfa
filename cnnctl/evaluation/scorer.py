"""Runs a set of weights over whole parts of the data, each rank over its share."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend, Executable
from cnnctl.core.arrays import Array
from cnnctl.core.ranks import Ranks
from cnnctl.data.part import Part
from cnnctl.evaluation.metrics import Scores, new_tally
from cnnctl.model import runner as engine
from cnnctl.model.feeder import Feeder
from cnnctl.model.spec import ModelSpec
from cnnctl.network.builder import Feed, build_evaluation
from cnnctl.network.network import Weights
from cnnctl.program.program import Step

BATCH_BUDGET = 24_000_000
"""In bytes; modest, since the training program is in memory at the same time."""
BYTES_PER_OUTPUT = 40
"""What scoring makes of each output value in float64."""


class Scored(NamedTuple):
    """One batch. `outputs` and `losses` last until the next."""

    positions: slice
    outputs: Array
    targets: Array
    losses: Array


class Scorer:
    def __init__(self, spec: ModelSpec, backend: Backend, like: Part, ranks: Ranks) -> None:
        """It scores any part whose samples have the type of those in `like`."""
        self.spec, self._backend, self.ranks = spec, backend, ranks
        program = build_evaluation(spec.network, Feed(1, like.dtype.name), spec.objective)
        per_row = BYTES_PER_OUTPUT * program.ports["outputs"].size
        most = min(engine.useful_rows(program), len(like))
        rows = engine.rows_within(backend, program, most, BATCH_BUDGET, per_row)
        self.program = replace(program, capacity=rows)
        self.progress: Callable[[str, int, int], None] | None = None
        self._executable: Executable | None = None

    def load(self, weights: Weights) -> None:
        if self._executable is None:
            self._executable = engine.start(self._backend, self.program, self.spec)
        engine.load_weights(self._executable, weights)

    def release(self) -> None:
        """Free its memory until the next `load`."""
        self._executable = None

    def batches(self, part: Part) -> Iterator[Scored]:
        """This rank's share of the part, in order."""
        executable, capacity = self._executable, self.program.capacity
        assert executable is not None, "load the weights first"
        feeder = Feeder(executable, part)
        first, last = self.ranks.share(len(part))
        for start in range(first, last, capacity):
            rows = min(capacity, last - start)
            positions = slice(start, start + rows)
            feeder.load(positions)
            executable.run(Step(rows))
            outputs, losses = executable.read("outputs")[:rows], executable.read("losses")[:rows]
            yield Scored(positions, outputs, self._targets(part, positions), losses)
            if self.progress:
                self.progress("Scoring", positions.stop - first, last - first)

    def scores(self, part: Part) -> Scores:
        tally = new_tally(self.spec)
        with np.errstate(all="ignore"):
            for _, outputs, targets, losses in self.batches(part):
                tally.add_loss(len(losses), losses.sum(dtype=np.float64))
                tally.add(outputs, targets)
            tally.sums[:] = self.ranks.sum(tally.sums)
            return tally.scores()

    def probabilities(self, part: Part, index: int) -> Array:
        """One class's probability for every sample, on every rank."""
        column = np.zeros(len(part), np.float32)
        for batch in self.batches(part):
            column[batch.positions] = batch.outputs[:, index]
        return self.ranks.sum(column)

    def _targets(self, part: Part, positions: slice) -> Array:
        if part.targets is None:
            return self.spec.preprocessing.normalize(part.take(positions))
        return part.targets[positions]

"""Runs a model over whole parts of the data, each rank over its share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.runner import Runner, rows_within, useful_rows
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.inference.views import runner_class
from cnnctl.network.builder import Feed, build_evaluation
from cnnctl.tasks.base import Outcome, Scores, Tally

BATCH_BUDGET = 24_000_000
"""In bytes; modest, since the training program is in memory at the same time."""
BYTES_PER_OUTPUT = 40
"""What scoring makes of each output value in float64."""


class Scorer:
    def __init__(
        self, spec: ModelSpec, backend: Backend, like: Split, ranks: Ranks, tta: bool = False
    ) -> None:
        """It scores any part whose samples have the type of those in `like`."""
        self.task, self._backend, self._ranks = spec.task, backend, ranks
        self._runner_class = runner_class(spec, tta)
        self._spec, self._familiarity = spec, spec.familiarity
        feed = Feed(1, like.dtype.name, tta)
        program = build_evaluation(spec.network, feed, spec.objective, tapped=spec.tapping.tapped)
        per_row = BYTES_PER_OUTPUT * program.ports["outputs"].size
        most = min(useful_rows(program), len(like))
        self.program = replace(
            program, capacity=rows_within(backend, program, most, BATCH_BUDGET, per_row)
        )
        self._runner: Runner | None = None

    def load(self, model: Model) -> None:
        self._runner = self._runner or self._runner_class(self.program, model.spec, self._backend)
        self._runner.load(model.weights)
        self.task = model.spec.task

    def release(self) -> None:
        """Free its memory until the next `load`."""
        self._runner = None

    @np.errstate(all="ignore")
    def scores(self, part: Split) -> Scores:
        """Those that sums give, as each epoch needs."""
        tally = self.task.new_tally()
        for _ in self._tally_batches(part, tally):
            pass
        return self.task.scores(tally)

    @np.errstate(all="ignore")
    def outcome(self, part: Split, reporter: Reporter | None = None) -> Outcome:
        """How the model does on each sample, on every rank."""
        count, (first, last) = len(part), self._ranks.share(len(part))
        answers = np.zeros(0) if part.targets is None else np.zeros_like(part.targets)
        odds = np.zeros((count, 2), np.float32)
        arrays = (np.zeros(count), np.zeros(count), answers, odds, np.zeros(count))
        outcome = Outcome(part, self.task.new_tally(), *arrays)
        flags = np.zeros(count if self._familiarity else 0)
        for batch in self._tally_batches(part, outcome.tally):
            self.task.observe(outcome, *batch)
            if self._familiarity and self._runner:
                flags[batch[0]] = self._spec.unfamiliar(part.take(batch[0]), self._runner.read)
            if reporter:
                reporter.progress("Scoring", batch[0].stop - first, last - first)
        outcome = Outcome(part, outcome.tally, *map(self._ranks.sum, arrays))
        return outcome._replace(unfamiliar=self._ranks.sum(flags) if self._familiarity else None)

    def _tally_batches(self, part: Split, tally: Tally) -> Iterator[tuple[slice, Array, Array]]:
        """Each batch's positions, outputs and targets. The tally ends as that of all ranks."""
        runner, task = self._runner, self.task
        assert runner is not None, "load a model first"
        for positions in runner.sweep(part, *self._ranks.share(len(part))):
            outputs = runner.outputs(positions)
            tally.add_loss(
                len(outputs), runner.read("losses")[: len(outputs)].sum(dtype=np.float64)
            )
            if task.takes_masks:  # the engine has counted the pixels
                tally.add_counts(runner.read("counts")[: len(outputs)])
                continue
            if part.targets is None:
                targets = task.preprocessing.normalize(part.take(positions))
            else:
                targets = part.targets[positions]
            task.count(tally, outputs, targets)
            yield positions, outputs, targets
        tally.sums[:] = self._ranks.sum(tally.sums)

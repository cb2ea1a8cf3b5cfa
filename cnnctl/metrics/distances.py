"""Scoring a model that gives distances from a bank. It runs once for each sample."""

from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.data.store import Store
from cnnctl.inference.runner import Runner, rows_within, useful_rows
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.inference.views import runner_class
from cnnctl.metrics.scorer import BATCH_BUDGET, Scorer
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.tasks.base import Outcome, Scores

UNKNOWN = -1


class DistanceScorer(Scorer):
    """It remembers each sample's distances, so the models that it loads must share their weights.

    The `answers` of an outcome are the maps of those distances.
    """

    def __init__(
        self, spec: ModelSpec, backend: Backend, like: Split, ranks: Ranks, tta: bool = False
    ) -> None:
        self.task, self._backend, self._ranks = spec.task, backend, ranks
        self._runner_class, self._runner = runner_class(spec, tta), None
        program = build_prediction(spec.network, Feed(1, like.dtype.name), None)
        rows = rows_within(backend, program, min(useful_rows(program), len(like)), BATCH_BUDGET, 0)
        self.program = replace(program, capacity=rows)
        self._shape = spec.network.output_shape[:-1]
        self._known: dict[Store, Array] = {}

    def load(self, model: Model) -> None:
        self._model, self.task = model, model.spec.task

    def remember(self, part: Split, distances: Array) -> None:
        """Take these for the part's, whatever the model would give."""
        self._of(part.store)[part.rows] = distances

    def distances(self, part: Split, reporter: Reporter | None = None) -> Array:
        """[samples, patches], on every rank."""
        known = self._of(part.store)
        if len(rows := part.rows[known[part.rows, 0] == UNKNOWN]):
            known[rows] = self._run(replace(part, rows=rows), reporter or Reporter())
        return np.asarray(known[part.rows])

    def scores(self, part: Split) -> Scores:
        return self.task.scores(self.outcome(part).tally)

    def outcome(self, part: Split, reporter: Reporter | None = None) -> Outcome:
        distances, targets = self.distances(part, reporter), np.asarray(part.targets)
        count, tally = len(part), self.task.new_tally()
        maps, unused = distances.reshape(count, *self._shape), np.zeros(0)
        outcome = Outcome(part, tally, np.zeros(count), np.zeros(count), maps, unused, unused)
        # A distance that overflows makes the loss NaN, as that of any other model does.
        total = distances.mean(axis=1).sum(dtype=np.float64)
        tally.add_loss(count, total if np.isfinite(total) else np.nan)
        self.task.count(tally, distances, targets)
        self.task.observe(outcome, slice(count), distances, targets)
        return outcome

    def _of(self, store: Store) -> Array:
        if store not in self._known:
            shape = (store.count, self.program.ports["outputs"].size)
            self._known[store] = np.full(shape, UNKNOWN, np.float32)
        return self._known[store]

    def _run(self, part: Split, reporter: Reporter) -> Array:
        model, (first, last) = self._model, self._ranks.share(len(part))
        runner = Runner(self.program, model.spec, self._backend, fixed=model.weights)
        found = np.zeros((len(part), self.program.ports["outputs"].size), np.float32)
        for positions in runner.sweep(part, first, last):
            found[positions] = runner.outputs(positions)
            reporter.progress("Scoring", positions.stop - first, last - first)
        return self._ranks.sum(found)

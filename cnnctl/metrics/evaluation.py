"""Scoring a model on a split, with and without the samples that have leaked from training."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.postprocessing import Outputs
from cnnctl.inference.spec import Model
from cnnctl.metrics.base import Measurement, Metrics, MetricState, SampleResults
from cnnctl.metrics.scores import Scores

BATCH_MEMORY = 24_000_000
"""The memory for one batch. It is small, since the training program may be loaded too."""
BYTES_PER_OUTPUT = 40
"""The memory that scoring needs for each output value, which it copies to float64."""


class Evaluation(NamedTuple):
    """A split's final scores, and the measurements behind them."""

    scores: Scores
    whole: Measurement[Any]
    clean: Measurement[Any]
    """The measurement of the samples that have not leaked, or of all if every one has."""


class Evaluator:
    """Scores one model. The ranks divide the samples, and each gets the whole result."""

    def __init__(
        self,
        model: Model,
        metrics: type[Metrics[Any]],
        backend: Backend,
        ranks: Ranks = ALONE,
        tta: bool = False,
    ) -> None:
        self.metrics = metrics(model.spec)
        self.forward = ForwardPass(
            model,
            backend,
            with_loss=True,
            tta=tta,
            memory=BATCH_MEMORY,
            bytes_per_output=BYTES_PER_OUTPUT,
        )
        self._ranks = ranks

    def batches(self, split: Split) -> Iterator[tuple[slice, Outputs]]:
        """Yield the positions and the outputs of each batch. A subclass may find them otherwise."""
        return self.forward.batches(split)

    @np.errstate(all="ignore")
    def state(self, split: Split) -> MetricState:
        """Return the metric state of a split, without keeping per-sample results."""
        state, (ranks, own) = self.metrics.new_state(), self._share(split)
        for _ in self._add_batches(state, split.select(own)):
            pass
        state.sums[:] = ranks.sum(state.sums)
        return state

    def scores(self, split: Split) -> Scores:
        """Return the scores that follow from the metric state alone, as each epoch needs."""
        return self.metrics.compute(self.state(split))

    @np.errstate(all="ignore")
    def measure(self, split: Split, reporter: Reporter | None = None) -> Measurement[Any]:
        """Run the model once over a split, for its metric state and its per-sample results."""
        state, (ranks, own) = self.metrics.new_state(), self._share(split)
        share, pieces = split.select(own), []
        for positions, outputs in self._add_batches(state, share):
            pieces.append(self._observe(outputs, share.select(positions)))
            if reporter:
                reporter.progress("Scoring", positions.stop, len(share))
        state.sums[:] = ranks.sum(state.sums)

        def gather(rows: Array) -> Array:
            whole = np.zeros((len(split), *rows.shape[1:]), rows.dtype)
            whole[own] = rows
            return ranks.sum(whole)

        return Measurement(split.sources(), state, SampleResults.concatenate(pieces).apply(gather))

    @np.errstate(all="ignore")
    def evaluate(self, split: Split, reporter: Reporter, detailed: bool = False) -> Evaluation:
        """Return a split's scores, with the `clean` ones apart if some of its samples leaked."""
        leaked = self.metrics.leaked(split)
        count = None if leaked is None else int(leaked.sum())
        if leaked is None or count in (0, len(split)):
            whole = self.measure(split, reporter)
            scores = self._final_scores(whole, detailed) | {"leaked": count, "clean": None}
            return Evaluation(scores, whole, whole)
        clean, rest = (self.measure(split.select(flags), reporter) for flags in (~leaked, leaked))
        in_order = np.argsort(np.argsort(leaked, kind="stable"))
        results = SampleResults.concatenate([clean.results, rest.results]).select(in_order)
        whole = Measurement(split.sources(), clean.state.merge(rest.state), results)
        apart = {"leaked": count, "clean": self._final_scores(clean, detailed)}
        return Evaluation(self._final_scores(whole, detailed) | apart, whole, clean)

    def _share(self, split: Split) -> tuple[Ranks, slice]:
        """Return the ranks that divide a split, and this rank's positions, at least one."""
        ranks = self._ranks if len(split) >= self._ranks.size else ALONE
        return ranks, slice(*ranks.share(len(split)))

    def _add_batches(self, state: MetricState, split: Split) -> Iterator[tuple[slice, Outputs]]:
        """Add each batch to the state, and pass it on."""
        for positions, outputs in self.batches(split):
            losses = self.metrics.losses(outputs)
            state.add_loss(len(losses), losses.sum(dtype=np.float64))
            self.metrics.update(state, outputs, split.targets.select(positions))
            yield positions, outputs

    def _observe(self, outputs: Outputs, batch: Split) -> SampleResults:
        """Return a batch's results, in arrays that outlast its outputs."""
        results: SampleResults = self.metrics.observe(outputs, batch.targets).apply(np.copy)
        if not (detector := self.metrics.spec.detector):
            return results
        samples = batch.sources().take(slice(None)) if detector.range_margin else None
        return replace(results, unfamiliar=detector.flags(outputs, samples).astype(np.uint8))

    def _final_scores(self, measured: Measurement[Any], detailed: bool) -> Scores:
        scores = self.metrics.compute(measured.state) | self.metrics.summarize(measured)
        if (flags := measured.results.unfamiliar) is not None:
            scores["unfamiliar"] = float(flags.mean())
        return scores | self.metrics.details(measured) if detailed else scores

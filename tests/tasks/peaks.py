"""A toy task, which docs/background/architecture.md explains: find the peaks in a signal.

Its targets are ragged, its network has two outputs with a loss each, and it has its own predictor.
"""

from dataclasses import dataclass

import numpy as np

from cnnctl.data.tables.source import TargetCells
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import TargetCoding, Targets
from cnnctl.inference.postprocessing import Postprocessing
from cnnctl.inference.predictor import Predictor
from cnnctl.metrics.base import CORRECT, Metrics, MetricState, SampleResults
from cnnctl.metrics.intervals import effective_samples, wilson_interval
from cnnctl.network.layers.geometry import whole_window
from cnnctl.network.network import OUTPUT
from cnnctl.network.objective import LOSSES, Objective
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Loss, Pointwise, SumPool
from cnnctl.tasks.base import Task

LENGTH = 16
COUNT = "count"
"""The name that a config gives to the layer that counts the peaks."""


def as_text(places):
    return ";".join(map(str, places))


class PeakTargets(Targets):
    """An array of places for each sample, as long as it has peaks."""

    def batch(self, rows):
        chosen = self.values[rows]
        flags = np.zeros((len(chosen), LENGTH), np.float32)
        for row, places in zip(flags, chosen, strict=True):
            row[places] = 1
        return flags

    def texts(self, coding):
        return list(map(as_text, self.values))


class PeakReader(TargetReader):
    """Reads cells such as `3;11`. An empty cell is a signal without a peak."""

    task = "peaks"
    cells = TargetCells(may_be_empty=True)

    def coding(self, config, sources, reporter):
        return TargetCoding(task=self.task, names=[str(place) for place in range(LENGTH)])

    def encode(self, coding, raw):
        places = (np.array(cell.replace(";", " ").split(), int) for cell in raw.values[:, 0])
        return PeakTargets(np.fromiter(places, object))


class PeakObjective(Objective):
    """Cross entropy for a peak at each place, plus the squared error of their count."""

    link = "sigmoid"
    output_layers = (COUNT,)

    def emit_loss(self, builder):
        scores, count = self.emit_scores(builder), builder.named(COUNT)
        flags = builder.targets(Buffer(LENGTH), "float32")
        window = whole_window((LENGTH, 1))
        total = SumPool(input=flags, output=Buffer(1), channels=1, window=window, factor=1.0)
        builder.prepare(total)
        terms = [
            (self.loss, OUTPUT, scores, flags),
            ("mean_squared_error", COUNT, count, total.output),
        ]
        means = builder.port("loss", Buffer.persistent(len(terms)))
        first, second = losses = [
            Loss(
                kind=kind,
                input=source,
                target=target,
                output=builder.row_port(name, source.size),
                losses=Buffer(1),
                mean=means.view(index, 1),
                gradient=builder.gradient_of(source),
            )
            for index, (kind, name, source, target) in enumerate(terms)
        ]
        each = builder.row_port(LOSSES, 1)
        both = Pointwise(input=first.losses, addend=second.losses, output=each, channels=1)
        for primitive in (first, second, both):
            builder.append_loss(primitive)
        return {loss.input: loss.gradient for loss in losses if loss.gradient}


class PeakPostprocessing(Postprocessing):
    """Chooses as many of the likeliest places as the network has counted."""

    meaning = "the probability of a peak at each place"
    decision_columns = ("peaks",)

    def describe_outputs(self):
        return f"{LENGTH} places"

    def found(self, outputs):
        ranks = np.argsort(np.argsort(-outputs[OUTPUT], axis=1), axis=1)
        return ranks < np.rint(outputs[COUNT])

    def decisions(self, outputs):
        return [as_cells(self.found(outputs))]


def as_cells(found):
    return np.array([as_text(np.flatnonzero(flags)) for flags in found], object)


class PeakPredictor(Predictor):
    """Says how many peaks it has found in each batch."""

    reporter = None

    def use_output(self, path, reporter):
        self.reporter = reporter
        return path

    def predict_batch(self, batch):
        predictions = super().predict_batch(batch)
        if self.reporter:
            found = self.spec.postprocessing.found(predictions.outputs)
            self.reporter.notice(f"Found {found.sum()} peaks.")
        return predictions


@dataclass(frozen=True, eq=False)
class PeakResults(SampleResults):
    found: np.ndarray


class PeakMetrics(Metrics):
    """A sample is correct if exactly its peaks are found."""

    logged = ("loss", "accuracy")
    training_outputs = (OUTPUT, COUNT)

    def new_state(self):
        return MetricState(0, 0)

    def update(self, state, outputs, targets):
        state.sums[CORRECT] += (self.observe(outputs, targets).errors == 0).sum()

    def compute(self, state):
        scores = state.mean_loss()
        return scores | {"accuracy": float(state.sums[CORRECT]) / scores["samples"]}

    def observe(self, outputs, targets):
        found = self.postprocessing.found(outputs)
        mistakes = (found != targets.batch(slice(None))).sum(axis=1)
        return PeakResults(errors=(mistakes > 0) * 1.0, severity=mistakes - 1.0, found=found)

    def summarize(self, measured):
        errors = measured.results.errors
        samples = effective_samples(errors, measured.split.group_ids)
        return {"accuracy_interval": wilson_interval(1 - float(errors.mean()), samples)}

    def predictions(self, results):
        return [as_cells(results.found)]

    def facts(self, measured, position):
        found = as_cells(measured.results.found[[position]])[0]
        return {"true": as_text(measured.split.targets.values[position]), "predicted": found}


class Peaks(Task):
    targets = PeakReader()
    losses = ("binary_cross_entropy",)
    objective = PeakObjective
    postprocessing = PeakPostprocessing
    predictor = PeakPredictor
    metrics = PeakMetrics

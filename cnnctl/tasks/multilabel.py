"""Multilabel classification: any number of labels for each sample.

The classes here read the labels, define the loss, turn probabilities into decisions
(postprocessing) and score them. A `TargetCoding`, or coding, maps label names to output indices.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import in_natural_order
from cnnctl.data.tables.source import TargetCells
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import ALL_SEPARATORS, Questions, RawTargets, TargetCoding, Targets
from cnnctl.inference.postprocessing import OnnxOutput, Outputs
from cnnctl.metrics.base import CORRECT, MetricState
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import OUTPUT, Network
from cnnctl.network.objective import Objective
from cnnctl.tasks.base import Task, lazy
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.tasks.labels import (
    LabelMetrics,
    LabelPostprocessing,
    LabelResults,
    describe_labels,
    gather_labels,
    label_indices,
)
from cnnctl.training.detector.fitting import fit_detector

if TYPE_CHECKING:
    from cnnctl.data.discover.manifest import Manifest

DEFAULT_THRESHOLD = 0.5


class LabelSetTargets(Targets):
    """A float32 row for each sample, with 1 for each label that it has."""

    @property
    def labels(self) -> Array:
        return self.values

    def questions(self, coding: TargetCoding) -> Questions:
        """Return one yes-or-no target per label, for the check for spurious shortcuts."""
        samples, labels = np.nonzero(self.values)
        return Questions(samples, labels, [f"the label {name!r}" for name in coding.names])

    def balanced_weights(self, classes: int) -> Array:
        """Return each label's loss weight, which is its ratio of negatives to positives."""
        counts = self.values.sum(axis=0, dtype=np.float64)
        return np.where(counts > 0, np.maximum(len(self) - counts, 1) / np.maximum(counts, 1), 1)

    def texts(self, coding: TargetCoding) -> list[str]:
        """Return each sample's labels as one text, such as `cat;dog`."""
        return [";".join(compress(coding.names, flags)) for flags in self.values.tolist()]


class LabelSetReader(TargetReader):
    """Reads columns of 0 and 1, or one column of lists such as `cat;dog`."""

    task = "multilabel"
    cells = TargetCells(may_be_empty=True)

    def for_writing(self, manifest: "Manifest", source: Mapping[str, Any]) -> "Manifest":
        """Return the list of pictures in the form in which it is saved, with labels as `a;b`."""
        from cnnctl.data.discover.manifest_file import with_label_lists

        return with_label_lists(manifest)

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        """Collect the label names, and guess the characters that separate them in a cell."""
        train = sources[0]
        marks = train.guess_separators()
        found, renames = gather_labels(config, sources, lambda raw: raw.label_sets({}, marks)[0])
        if not (names := in_natural_order(set().union(*found))):
            raise train.fault("holds no label at all")
        if train.columns and train.values.shape[1] > 1:
            names = list(dict.fromkeys(renames.get(name, name) for name in train.columns))
        return TargetCoding(task=self.task, names=names, renames=renames, separators=marks)

    def widened(self, coding: TargetCoding, raw: RawTargets) -> TargetCoding:
        """Return the coding with any labels appended that `raw` has and the coding lacks."""
        names = raw.label_sets(coding.renames, _separators(coding))[0]
        if set(names).isdisjoint(coding.names):  # This is other data, which `encode` refuses.
            return coding
        unknown = [name for name in dict.fromkeys(names) if name not in coding.names]
        return coding.model_copy(update={"names": [*coding.names, *unknown]})

    def encode(self, coding: TargetCoding, raw: RawTargets) -> Targets:
        names, flags = raw.label_sets(coding.renames, _separators(coding))
        if raw.values.shape[1] > 1 and set(coding.names) - set(names):
            raise raw.fault(f"has the labels {listing(names)}, not {listing(coding.names)}")
        values = np.zeros((len(flags), coding.outputs), np.float32)
        for column, index in enumerate(label_indices(coding, names, raw)):
            values[:, index] = np.maximum(values[:, index], flags[:, column])
        return LabelSetTargets(values)

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> Iterable[str]:
        counts = {name: np.count_nonzero(each.values, axis=0) for name, each in splits.items()}
        return describe_labels(coding.names, counts)


class LabelSetObjective(Objective):
    """A loss on the sigmoid of each score."""

    link = "sigmoid"  # The output activation.


class LabelSetPostprocessing(LabelPostprocessing):
    """Chooses every label whose probability reaches the threshold."""

    meaning = "the probability of each of `classes`, independently"

    @property
    def closing_columns(self) -> list[str]:
        """The last columns of `predict`'s table: the chosen labels, if a threshold is set."""
        return [] if self.threshold is None else ["labels"]

    def describe_outputs(self) -> str:
        return counted(len(self.names), "label")

    def decide(self, outputs: Array) -> Array:
        return outputs >= (self.threshold or DEFAULT_THRESHOLD)

    def labels(self, outputs: Array) -> list[list[str]]:
        return [list(compress(self.names, flags)) for flags in self.decide(outputs).tolist()]

    def cells(self, outputs: Outputs, probabilities: bool = False) -> list[Array]:
        """Return the columns of `predict`'s table for a batch."""
        cells = super().cells(outputs, probabilities)
        if self.closing_columns:
            cells.append(np.array(list(map(";".join, self.labels(outputs[OUTPUT]))), object))
        return cells

    def onnx_outputs(
        self, graph: OnnxBuilder, network: Network, outputs: str
    ) -> dict[str, OnnxOutput]:
        """Return the ONNX graph's outputs. With a threshold they include each label's flag."""
        found = super().onnx_outputs(graph, network, outputs)
        if self.threshold is None:
            return found
        flags = graph.add("GreaterOrEqual", outputs, graph.constant("threshold", self.threshold))
        return found | {"label": OnnxOutput(flags, np.bool_, self.shape)}


@dataclass(frozen=True, eq=False)
class LabelSetResults(LabelResults):
    """Per-sample results, in which a sample is right only if all of its labels are."""

    probabilities: Array


class LabelSetMetrics(LabelMetrics[LabelSetResults]):
    """Counts each label by itself, and a sample as correct if all of its labels are."""

    def update(self, state: MetricState, outputs: Outputs, targets: Targets) -> None:
        """Add a batch to each label's counts of true positives, predictions and true samples."""
        chosen, true = self.postprocessing.decide(outputs[OUTPUT]), targets.values > 0
        state.sums[CORRECT] += (chosen == true).all(axis=1).sum()
        state.table += [flags.sum(axis=0) for flags in (chosen & true, chosen, true)]

    def observe(self, outputs: Outputs, targets: Targets) -> LabelSetResults:
        """Return per-sample results. `severity` ranks the mistakes by their worst label."""
        probabilities = outputs[OUTPUT]
        chosen = self.postprocessing.decide(probabilities)
        is_wrong = chosen != (targets.values > 0)
        return LabelSetResults(
            errors=is_wrong.any(axis=1) * 1.0,
            severity=np.where(is_wrong, abs(probabilities - targets.values), -1).max(axis=1),
            confidence=np.where(chosen, probabilities, 1 - probabilities).prod(axis=1),
            probabilities=probabilities,
        )

    def predictions(self, results: LabelSetResults) -> list[Array]:
        return self.postprocessing.cells({OUTPUT: results.probabilities})


class Multilabel(Task):
    targets = LabelSetReader()
    losses = ("binary_cross_entropy", "squared_error", "mean_squared_error")
    objective = LabelSetObjective
    postprocessing = LabelSetPostprocessing
    metrics = LabelSetMetrics
    fit_detector = staticmethod(fit_detector)
    recipe = lazy("recipes.supervised.LabelRecipe")
    report = lazy("reports.labels.LabelSetReport")
    explainer = lazy("explainers.GradCamExplainer")
    comparison = lazy("comparisons.LabelSetComparison")

    def label_check(self) -> LabelCheck:
        from cnnctl.tasks.label_checks.categories import LabelSetCheck

        return LabelSetCheck(self.targets)


def _separators(coding: TargetCoding) -> str:
    """Return the characters that separate the labels in a cell.

    Model files of formats 1 and 2 store none, so any usual separator that is in no label counts.
    """
    labels = "".join([*coding.names, *coding.renames])
    return coding.separators or "".join(mark for mark in ALL_SEPARATORS if mark not in labels)

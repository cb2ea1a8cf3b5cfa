"""Classification: one class for each sample.

The classes here read the labels, define the loss, turn probabilities into decisions
(postprocessing) and score them. A `TargetCoding`, or coding, maps class names to output indices. A
`place` is the config key or option that an error message points to.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import DECIMAL, in_natural_order, label_name
from cnnctl.data.target_reader import SplitMethod, TargetReader
from cnnctl.data.targets import MAX_CLASSES, Questions, RawTargets, TargetCoding, Targets
from cnnctl.inference.postprocessing import OnnxOutput, Outputs
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import CORRECT, Measurement, MetricState
from cnnctl.metrics.formulas import roc_auc
from cnnctl.metrics.scores import Scores
from cnnctl.metrics.threshold import RecallThreshold, ThresholdGoal
from cnnctl.network.builder import Builder
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import OUTPUT, Network
from cnnctl.network.objective import Objective
from cnnctl.program.buffers import Buffer
from cnnctl.tasks.base import Task, lazy
from cnnctl.tasks.good_labels import named_fault
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.tasks.labels import (
    LabelMetrics,
    LabelPostprocessing,
    LabelResults,
    describe_labels,
    gather_labels,
    inverse_frequencies,
    label_indices,
)
from cnnctl.tasks.thresholds import (
    cost_scores,
    precision_scores,
    threshold_for_cost,
    threshold_for_recall,
)
from cnnctl.training.detector.fitting import fit_detector
from cnnctl.training.plan import Plan

FEW_CLASSES = 20
"""More different labels than this may well be amounts, and are checked for that."""
MAX_CONFUSED_CLASSES = 1000
"""With more classes there is no confusion matrix."""


class ClassTargets(Targets):
    """The int32 index of each sample's class."""

    @property
    def labels(self) -> Array:
        return self.values

    @property
    def strata(self) -> Array:
        return self.values

    def questions(self, coding: TargetCoding) -> Questions:
        """Recast the labels as one-vs-rest targets, for the check for spurious shortcuts."""
        names = [f"the class {name!r}" for name in coding.names]
        return Questions(np.arange(len(self)), self.values, names)

    def balanced_weights(self, classes: int) -> Array:
        """Return loss weights that are inverse to the classes' frequencies."""
        return inverse_frequencies(np.bincount(self.values, minlength=classes))

    def texts(self, coding: TargetCoding) -> list[str]:
        return [coding.names[index] for index in self.values.tolist()]


class ClassReader(TargetReader):
    """Reads a label, or a one-hot row, for each sample."""

    task = "classification"

    def split_method(self, asked: SplitMethod | None) -> SplitMethod:
        return asked or "stratified"

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        """List the classes. Of two, the positive one is the stated one, or else the rarer."""
        found, renames = gather_labels(config, sources, lambda raw: raw.labels({})[0])
        _check_classes(in_natural_order(found[0]), sources[0])
        names = in_natural_order(set().union(*found))
        coding = TargetCoding(task=self.task, names=names, renames=renames)
        if (positive := _stated_positive(config, coding)) is not None or len(names) != 2:
            return coding.model_copy(update={"positive": positive})
        rarer = int(self.strata(coding, sources[0]).mean() <= 0.5)
        return coding.model_copy(update={"positive": rarer, "positive_is_guess": True})

    def widened(self, coding: TargetCoding, raw: RawTargets) -> TargetCoding:
        """Return the coding with any classes appended that `raw` has and the coding lacks."""
        try:
            self.strata(coding, raw)
        except InputError:
            unknown = sorted(set(raw.labels(coding.renames)[0]) - set(coding.names))
            return coding.model_copy(update={"names": [*coding.names, *unknown]})
        return coding

    def encode(self, coding: TargetCoding, raw: RawTargets) -> Targets:
        return ClassTargets(self.strata(coding, raw))

    def strata(self, coding: TargetCoding, raw: RawTargets) -> Array:
        """Return each sample's class index, by which splits are stratified."""
        names, codes = raw.labels(coding.renames)
        return label_indices(coding, names, raw)[codes]

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> Iterable[str]:
        counts = {
            name: np.bincount(targets.values, minlength=coding.outputs)
            for name, targets in splits.items()
        }
        return describe_labels(coding.names, counts)


class ClassObjective(Objective):
    """A loss on the softmax of the scores, against the index of a class."""

    link = "softmax"  # The output activation.

    def settings(self) -> set[str]:
        return super().settings() | {"class_weights"}

    def emit_targets(self, builder: Builder, scores: Buffer) -> dict[str, Any]:
        """Return the loss's target inputs: the class indices, and the mixup or cutmix settings."""
        return {"labels": builder.targets(Buffer(1, "int32"), "int32"), "mixing": builder.mixing}


class ClassPostprocessing(LabelPostprocessing):
    """Chooses the likeliest class or, given a threshold, the positive one if it reaches that."""

    meaning = "the probability of each of `classes`"
    decision_columns = ("label", "confidence")

    @cached_property
    def name_array(self) -> Array:
        return np.array(self.names, object)

    def describe_outputs(self) -> str:
        return f"{len(self.names):,} classes ({listing(self.names, 5)})"

    def decide(self, outputs: Array) -> Array:
        positive = self.preprocessing.targets.positive
        if self.threshold is None or positive is None:
            return np.asarray(outputs.argmax(axis=1))
        return np.where(outputs[:, positive] >= self.threshold, positive, 1 - positive)

    def labels(self, outputs: Array) -> list[str]:
        return list(self.name_array[self.decide(outputs)])

    def decisions(self, outputs: Outputs) -> list[Array]:
        """Return each sample's predicted label, and the probability of that label."""
        chosen = self.decide(outputs[OUTPUT])
        return [self.name_array[chosen], outputs[OUTPUT][np.arange(len(chosen)), chosen]]

    def onnx_outputs(
        self, graph: OnnxBuilder, network: Network, outputs: str
    ) -> dict[str, OnnxOutput]:
        """Return the ONNX graph's outputs. With a threshold they include the chosen class."""
        found = super().onnx_outputs(graph, network, outputs)
        if self.threshold is None or (positive := self.preprocessing.targets.positive) is None:
            return found
        chosen, other = (graph.constant("class", i, np.int64) for i in (positive, 1 - positive))
        probability = graph.add("Gather", outputs, chosen, axis=1)
        reaches = graph.add(
            "GreaterOrEqual", probability, graph.constant("threshold", self.threshold)
        )
        return found | {
            "label": OnnxOutput(graph.add("Where", reaches, chosen, other), np.int64, ())
        }

    def check_threshold(self, threshold: float, place: str) -> None:
        _require_positive(self.preprocessing.targets, place)
        super().check_threshold(threshold, place)


@dataclass(frozen=True, eq=False)
class ClassResults(LabelResults):
    """Per-sample results of a classifier."""

    predicted: Array
    probabilities: Array
    """The first two classes' probabilities, which a binary model's ROC AUC and threshold need."""


class ClassMetrics(LabelMetrics[ClassResults]):
    """Adds the confusion matrix and, for two classes, the scores of the positive one."""

    def update(self, state: MetricState, outputs: Outputs, targets: Targets) -> None:
        """Add a batch to each class's counts of correct, predicted and true samples."""
        chosen, true = self.postprocessing.decide(outputs[OUTPUT]), targets.values
        hits = true[chosen == true]
        state.sums[CORRECT] += len(hits)
        for row, classes in zip(state.table, (hits, chosen, true), strict=True):
            row += np.bincount(classes, minlength=len(row))

    def observe(self, outputs: Outputs, targets: Targets) -> ClassResults:
        """Return per-sample results. `severity` ranks the mistakes by their confidence."""
        probabilities = outputs[OUTPUT]
        chosen = self.postprocessing.decide(probabilities)
        confidence = probabilities[np.arange(len(chosen)), chosen]
        is_wrong = chosen != targets.values
        severity = np.where(is_wrong, confidence, -1)
        return ClassResults(is_wrong * 1.0, severity, confidence, chosen, probabilities[:, :2])

    def summarize(self, measured: Measurement[ClassResults]) -> Scores:
        """Add the mean cost if misses have a price, or else the precision at any threshold."""
        scores = super().summarize(measured)
        if self.postprocessing.miss_cost:
            return scores | cost_scores(self.spec, measured.split, measured.results.errors)
        if self.spec.threshold is not None:
            return scores | precision_scores(self.spec, measured.split, measured.results.predicted)
        return scores

    def details(self, measured: Measurement[ClassResults]) -> Scores:
        details, results = super().details(measured), measured.results
        true, count = measured.split.targets.values, len(self.names)
        details["confusion"] = None
        if count <= MAX_CONFUSED_CLASSES:
            cells = np.bincount(true * count + results.predicted, minlength=count**2)
            details["confusion"] = cells.reshape(count, count).tolist()
        if (positive := self.spec.targets.positive) is not None:
            details["positive"] = self.names[positive]
            details |= {key: details["classes"][positive][key] for key in ("precision", "recall")}
            # The odds still tell apart samples whose probabilities both round to 1.
            odds = np.arctan2(*results.probabilities.T[[positive, 1 - positive]], dtype=np.float64)
            details["roc_auc"] = roc_auc(odds, true == positive)
        return details

    def predictions(self, results: ClassResults) -> list[Array]:
        return [np.array(self.names, object)[results.predicted], results.confidence]

    def find_threshold(self, goal: ThresholdGoal, measured: Measurement[ClassResults]) -> float:
        positive = self.spec.targets.positive or 0
        probabilities = measured.results.probabilities[:, [1 - positive, positive]]
        is_positive = measured.split.targets.values == positive
        if isinstance(goal, RecallThreshold):
            return threshold_for_recall(probabilities[:, 1], is_positive, goal.recall)
        return threshold_for_cost(probabilities, is_positive, goal.miss_cost)


class Classification(Task):
    targets = ClassReader()
    losses = ("cross_entropy", "squared_error", "mean_squared_error")
    objective = ClassObjective
    postprocessing = ClassPostprocessing
    metrics = ClassMetrics
    fit_detector = staticmethod(fit_detector)
    recipe = lazy("recipes.supervised.ClassRecipe")
    report = lazy("reports.labels.ClassReport")
    explainer = lazy("explainers.ClassExplainer")
    comparison = lazy("comparisons.ClassComparison")

    def check_threshold_goal(self, plan: Plan, place: str) -> None:
        """Refuse to tune a threshold unless the validation split has the classes it needs."""
        coding, validation = plan.spec.targets, plan.validation
        _require_positive(coding, place)
        for index, label in enumerate(coding.names):
            is_needed = index == coding.positive or plan.training.miss_cost
            if is_needed and not (validation and index in validation.targets.values):
                raise InputError(
                    f"the validation part has no sample of {label} to find it on; "
                    "raise data.validation_rate",
                    place=place,
                )

    def label_check(self) -> LabelCheck:
        from cnnctl.tasks.label_checks.categories import ClassCheck

        return ClassCheck(self.targets)

    def random_targets(self, spec: ModelSpec, count: int, random: "np.random.Generator") -> Targets:
        return ClassTargets(random.integers(spec.targets.outputs, size=count, dtype=np.int32))


def _require_positive(coding: TargetCoding, place: str) -> None:
    """Refuse a threshold unless there are two classes, and the positive one is known."""
    if coding.outputs != 2:
        message = f"needs exactly two classes, but this has {coding.outputs} classes; remove it"
        raise InputError(message, place=place)
    if coding.positive_is_guess:
        raise InputError(
            "needs to know which class must not be missed; train with data.positive set to "
            f"{coding.names[0]} or to {coding.names[1]}",
            place=place,
        )


def _check_classes(classes: list[str], raw: RawTargets) -> None:
    """Refuse training labels that are all alike, or so varied that they must be amounts."""
    if len(classes) < 2:
        raise raw.fault(f"every sample has the label {classes[0]}; a classifier needs two or more")
    fractional = len(classes) > FEW_CLASSES and any(DECIMAL.fullmatch(name) for name in classes)
    if fractional or len(classes) > min(MAX_CLASSES, max(FEW_CLASSES, len(raw.values) // 2)):
        raise raw.fault(
            f"{len(raw.values):,} samples have {len(classes):,} different labels "
            f'({listing(classes, 3)}); to predict a number, set "task": "regression"'
        )


def _stated_positive(config: DataConfig, coding: TargetCoding) -> int | None:
    """Return the class that the config names as positive, or else one that names a fault."""
    if config.positive is not None:
        name = label_name(config.positive)
        if coding.outputs != 2 or name not in coding.names:
            raise InputError(
                f"is {name}, but must be one of exactly two classes; the data has "
                f"{listing(coding.names)}",
                place="data.positive",
            )
        return coding.names.index(name)
    return named_fault(coding.names) if coding.outputs == 2 else None

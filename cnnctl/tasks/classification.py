"""One class for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import DECIMAL, in_natural_order, label_name
from cnnctl.data.targets import MAX_CLASSES, RawTargets, TargetCoding
from cnnctl.network.layer import OnnxBuilder
from cnnctl.tasks.base import CORRECT, OnnxOutput, Outcome, Scores, Tally
from cnnctl.tasks.good_labels import named_fault
from cnnctl.tasks.labels import LabelTask, gather_labels, label_indices

MAX_CONFUSED_CLASSES = 1000
"""With more classes there is no confusion matrix."""


class Classification(LabelTask):
    name = "classification"
    has_classes = True
    losses = ("cross_entropy", "squared_error", "mean_squared_error")
    target, link = "label", "softmax"
    meaning = "the probability of each of `classes`"
    sections = ("confusion", "classes", "mistakes")
    answer_columns = ("label", "confidence")

    @classmethod
    def name_outputs(cls, config: DataConfig, sources: Sequence[RawTargets]) -> TargetCoding:
        found, renames = gather_labels(config, sources, lambda raw: raw.labels({})[0])
        _check_classes(in_natural_order(found[0]), sources[0])
        names = in_natural_order(set().union(*found))
        coding = TargetCoding(task=cls.name, names=names, renames=renames)
        if (positive := _stated_positive(config, coding)) is not None or len(names) != 2:
            return coding.model_copy(update={"positive": positive})
        rarer = int(np.mean(cls.encode(coding, sources[0])) <= 0.5)
        return coding.model_copy(update={"positive": rarer, "positive_is_guess": True})

    @classmethod
    def encode(cls, coding: TargetCoding, raw: RawTargets) -> Array:
        names, codes = raw.labels(coding.renames)
        return label_indices(coding, names, raw)[codes]

    @staticmethod
    def occurrences(targets: Array, labels: int) -> Array:
        return np.bincount(targets, minlength=labels)

    def describe_outputs(self) -> str:
        return f"{len(self.names):,} classes ({listing(self.names, 5)})"

    def decide(self, outputs: Array) -> Array:
        positive = self.preprocessing.targets.positive
        if self.threshold is None or positive is None:
            return np.asarray(outputs.argmax(axis=1))
        return np.where(outputs[:, positive] >= self.threshold, positive, 1 - positive)

    def label_onnx(self, graph: OnnxBuilder, values: str) -> OnnxOutput | None:
        positive = self.preprocessing.targets.positive
        if self.threshold is None or positive is None:
            return None
        chosen, other = (
            graph.constant("class", index, np.int64) for index in (positive, 1 - positive)
        )
        probability = graph.add("Gather", values, chosen, axis=1)
        threshold = graph.constant("threshold", self.threshold)
        graph.add("Where", graph.add("GreaterOrEqual", probability, threshold), chosen, other)
        return OnnxOutput(np.int64, ())

    def check_threshold(self, threshold: float, place: str) -> None:
        self.check_threshold_goal(place)
        super().check_threshold(threshold, place)

    def check_threshold_goal(self, place: str) -> None:
        if (count := len(self.names)) != 2:
            raise InputError(
                f"needs exactly two classes, but this has {count} classes; remove it", place=place
            )
        if self.preprocessing.targets.positive_is_guess:
            raise InputError(
                "needs to know which class must not be missed; train with data.positive set to "
                f"{self.names[0]} or to {self.names[1]}",
                place=place,
            )

    def error_costs(self, targets: Array) -> Array | None:
        if self.miss_cost is None:
            return None
        return np.where(targets == self.preprocessing.targets.positive, self.miss_cost, 1.0)

    def verdict(self, outcome: Outcome, samples: float) -> Scores:
        verdict = super().verdict(outcome, samples)
        if (costs := self.error_costs(np.asarray(outcome.part.targets))) is None:
            return verdict
        return verdict | {
            "cost": float(np.mean(costs * outcome.errors)),
            "miss_cost": self.miss_cost,
        }

    def answer(self, samples: Array, outputs: Array) -> list[list[Any]]:
        chosen, names = self.decide(outputs), self.names
        confidence = outputs[np.arange(len(chosen)), chosen]
        return [[names[index] for index in chosen.tolist()], confidence.tolist()]

    def count(self, tally: Tally, outputs: Array, targets: Array) -> None:
        chosen = self.decide(outputs)
        hits = targets[chosen == targets]
        tally.sums[CORRECT] += len(hits)
        for row, labels in zip(tally.table, (hits, chosen, targets), strict=True):
            row += np.bincount(labels, minlength=len(row))

    def observe(self, outcome: Outcome, positions: slice, outputs: Array, targets: Array) -> None:
        chosen = outcome.answers[positions] = self.decide(outputs)
        outcome.errors[positions] = chosen != targets
        confidence = outcome.confidence[positions] = outputs[np.arange(len(chosen)), chosen]
        outcome.badness[positions] = np.where(chosen == targets, -1, confidence)
        outcome.odds[positions] = outputs[:, :2]

    def details(self, outcome: Outcome) -> Scores:
        details, positive = super().details(outcome), self.preprocessing.targets.positive
        targets, count = np.asarray(outcome.part.targets), len(self.names)
        details["confusion"] = None
        if count <= MAX_CONFUSED_CLASSES:
            cells = np.bincount(targets * count + outcome.answers, minlength=count**2)
            details["confusion"] = cells.reshape(count, count).tolist()
        if positive is not None:
            details["positive"] = self.names[positive]
            details |= {key: details["classes"][positive][key] for key in ("precision", "recall")}
            # The odds still tell apart samples whose probabilities both round to 1.
            ranking = np.arctan2(*outcome.odds.T[[positive, 1 - positive]], dtype=np.float64)
            details["roc_auc"] = roc_auc(ranking, targets == positive)
        return details

    def facts(self, outcome: Outcome, position: int) -> dict[str, str]:
        return {
            "true": self.names[np.asarray(outcome.part.targets)[position]],
            "predicted": self.names[outcome.answers[position]],
            "confidence": f"{outcome.badness[position]:.1%}",
        }


def _check_classes(classes: list[str], raw: RawTargets) -> None:
    if len(classes) < 2:
        raise raw.fault(f"every sample has the label {classes[0]}; a classifier needs two or more")
    fractional = len(classes) > 20 and any(DECIMAL.fullmatch(name) for name in classes)
    if fractional or len(classes) > min(MAX_CLASSES, max(20, len(raw.values) // 2)):
        raise raw.fault(
            f"{len(raw.values):,} samples have {len(classes):,} different labels "
            f'({listing(classes, 3)}); to predict a number, set "task": "regression"'
        )


def _stated_positive(config: DataConfig, coding: TargetCoding) -> int | None:
    """The class that the config names as positive, or else the one that is named as a fault."""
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


def roc_auc(scores: Array, is_positive: Array) -> float | None:
    """The chance that a positive outscores a negative, ties counting half."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return None
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(negatives))

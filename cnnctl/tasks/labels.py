"""What classification and multilabel share. A `TargetCoding` maps label names to output indices."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Status
from cnnctl.core.text import listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import in_natural_order, label_name, look_alike_key
from cnnctl.data.targets import RawTargets, TargetCoding
from cnnctl.inference.postprocessing import Outputs, Postprocessing
from cnnctl.metrics.base import CORRECT, Measurement, Metrics, MetricState, SampleResults
from cnnctl.metrics.formulas import calibration_error, mean_f1
from cnnctl.metrics.intervals import split_worth, wilson_interval
from cnnctl.metrics.scores import Scores
from cnnctl.network.network import OUTPUT, Network

IMBALANCE = 3
"""The user is told if one class has this many times the samples of another."""


def gather_labels(
    config: DataConfig, sources: Sequence[RawTargets], read: Callable[[RawTargets], list[str]]
) -> tuple[list[set[str]], dict[str, str]]:
    """Return each source's labels under the new names that the config gives, and those renames."""
    found = [set(read(raw)) for raw in sources]
    labels = set().union(*found)
    renames = {label_name(old): label_name(new) for old, new in config.labels.items()}
    if absent := set(renames) - labels:
        raise InputError(
            f"renames {listing(in_natural_order(absent))}, but the data's labels are "
            f"{listing(in_natural_order(labels), 30)}",
            place="data.labels",
        )
    found = [{renames.get(name, name) for name in names} for names in found]
    for raw, names in zip(sources[1:], found[1:], strict=True):
        if names and not names & found[0]:
            raise raw.fault(
                f"has the labels {listing(in_natural_order(names))}, but the training data has "
                f"{listing(in_natural_order(found[0]))}; match them with data.labels"
            )
    return found, renames


def label_indices(coding: TargetCoding, names: list[str], raw: RawTargets) -> Array:
    """Return the output of each of a source's label names, refusing any that the model lacks."""
    index = {name: position for position, name in enumerate(coding.names)}
    # Excel writes TRUE, pandas True and polars true.
    flags = {name.lower(): index[name] for name in index if name.lower() in ("true", "false")}
    index = {name: flags[name.lower()] for name in names if name.lower() in flags} | index
    if unknown := set(names) - set(index):
        raise raw.fault(
            f"has labels that the model does not know: {listing(in_natural_order(unknown))}. "
            f"The data has {listing(in_natural_order(set(names)), 30)}; "
            f"the model has {listing(coding.names, 30)}"
        )
    return np.array([index[name] for name in names], np.int32)


def describe_labels(names: list[str], counts: Mapping[str, Array]) -> Iterator[str]:
    """Yield lines on the balance of the labels, given each split's count of each."""
    train = counts["train"]
    pairs = [f"{name} ({count:,})" for name, count in zip(names, train, strict=True)]
    yield Status(f"training samples per class: {listing(pairs, 12)}")
    most, least = train.argmax(), np.where(train > 0, train, train.max() + 1).argmin()
    if train[most] >= IMBALANCE * train[least] > 0:
        yield (
            f"imbalance: {names[most]} has {train[most] / train[least]:.1f} times the samples "
            f"of {names[least]}, so judge by F1 more than by accuracy"
        )
    yield from missing_classes(names, counts)
    spellings = Counter(look_alike_key(name) for name in names)
    if alike := [name for name in names if spellings[look_alike_key(name)] > 1]:
        yield f"classes that look alike: {listing(alike)}; data.labels can merge them"


def missing_classes(names: list[str], counts: Mapping[str, Array]) -> Iterator[str]:
    """Yield a line for each split in which some class has a count of 0."""
    for split, found in counts.items():
        if absent := [name for name, count in zip(names, found, strict=True) if not count]:
            yield f"classes missing from the {split} part: {listing(absent)}"


def inverse_frequencies(counts: Array) -> Array:
    """Return class weights under which every class that occurs has the same total."""
    return np.where(counts > 0, counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1), 1)


class LabelPostprocessing(Postprocessing):
    """Turns the predicted probabilities into the labels that users see."""

    @property
    def classes(self) -> list[str]:
        return self.names

    def check_probabilities(self, place: str) -> None:
        """Refuse nothing, since these models give probabilities."""

    def onnx_facts(self) -> dict[str, Any]:
        """Return the class names and the positive class, for an ONNX file's metadata."""
        index = self.preprocessing.targets.positive
        return {"classes": self.names, "positive": None if index is None else self.names[index]}

    def labels(self, outputs: Array) -> list[Any]:
        """Return what `decide` chooses, by name."""
        raise NotImplementedError

    def python_results(self, network: Network) -> dict[str, Callable[[Outputs], Any]]:
        labels = {"labels": lambda outputs: self.labels(outputs[OUTPUT])}
        return super().python_results(network) | labels

    def check_threshold(self, threshold: float, place: str) -> None:
        if not 0 < threshold < 1:
            message = f"found {threshold:g}; give a probability between 0 and 1"
            raise InputError(message, place=place)


@dataclass(frozen=True, eq=False)
class LabelResults(SampleResults):
    """The per-sample results of labels. A mistake's severity is the model's confidence in it."""

    confidence: Array
    """The probability that the model gives to its own prediction."""


Results = TypeVar("Results", bound=LabelResults)


class LabelMetrics(Metrics[Results]):
    """Computes accuracy and F1 from each class's correct, predicted and true counts."""

    logged = ("loss", "accuracy", "f1")

    def new_state(self) -> MetricState:
        return MetricState(3, len(self.names))

    def compute(self, state: MetricState) -> Scores:
        scores, positive = state.mean_loss(), self.spec.targets.positive
        scored = state.table if positive is None else state.table[:, [positive]]
        accuracy = float(state.sums[CORRECT]) / scores["samples"]
        return scores | {"accuracy": accuracy, "f1": float(mean_f1(scored))}

    def summarize(self, measured: Measurement[Results]) -> Scores:
        """Return the accuracy's 95% interval, a majority baseline and the calibration scores."""
        split, results = measured.split, measured.results
        samples, true = split_worth(results.errors, split), split.targets.values
        answers = true if true.ndim == 1 else np.packbits(true > 0, axis=1)
        commonest = np.unique(answers, axis=0, return_counts=True)[1].max()
        return {
            "accuracy_interval": wilson_interval(1 - float(results.errors.mean()), samples),
            "baseline_accuracy": float(commonest) / len(split),
            "mean_confidence": float(results.confidence.mean(dtype=np.float64)),
            "calibration_error": calibration_error(results.confidence, 1 - results.errors),
        }

    def details(self, measured: Measurement[Results]) -> Scores:
        """Return the threshold, and each class's precision, recall and F1."""
        counts = zip(self.names, *measured.state.table.tolist(), strict=True)
        classes = [
            {
                "label": label,
                "samples": int(actual),
                "precision": hits / max(predicted, 1),
                "recall": hits / max(actual, 1),
                "f1": 2 * hits / max(predicted + actual, 1),
            }
            for label, hits, predicted, actual in counts
        ]
        return {"threshold": self.spec.threshold, "classes": classes}

"""What the tasks whose outputs are probabilities of labels share."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Status
from cnnctl.core.text import listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import in_natural_order, label_name, look_alike_key
from cnnctl.data.targets import RawTargets, TargetCoding
from cnnctl.network.layer import OnnxBuilder
from cnnctl.tasks.base import CORRECT, Z_95, OnnxOutput, Outcome, Scores, Tally, Task, class_mean

IMBALANCE = 3
CONFIDENCE_BINS = 15


class LabelTask(Task):
    """Its tally has each label's hits, and how often it was predicted and was true."""

    has_targets = True
    flags_unfamiliar = True
    logged = ("loss", "accuracy", "f1")

    @classmethod
    def audit(cls, coding: TargetCoding, parts: Mapping[str, Array]) -> Iterator[str]:
        names = coding.names
        counts = {role: cls.occurrences(targets, len(names)) for role, targets in parts.items()}
        train = counts["train"]
        pairs = [f"{name} ({count:,})" for name, count in zip(names, train, strict=True)]
        yield Status(f"training samples per class: {listing(pairs, 12)}")
        most, least = train.argmax(), np.where(train > 0, train, train.max() + 1).argmin()
        if train[most] >= IMBALANCE * train[least] > 0:
            yield (
                f"imbalance: {names[most]} has {train[most] / train[least]:.1f} times the samples "
                f"of {names[least]}, so judge by F1 more than by accuracy"
            )
        for role, found in counts.items():
            if absent := [name for name, count in zip(names, found, strict=True) if not count]:
                yield f"classes missing from the {role} part: {listing(absent)}"
        spellings = Counter(look_alike_key(name) for name in names)
        if alike := [name for name in names if spellings[look_alike_key(name)] > 1]:
            yield f"classes that look alike: {listing(alike)}; data.labels can merge them"

    @staticmethod
    def occurrences(targets: Array, labels: int) -> Array:
        """How many of these coded targets have each label."""
        raise NotImplementedError

    def label_onnx(self, graph: OnnxBuilder, values: str) -> OnnxOutput | None:
        if self.threshold is None:
            return None
        graph.add("GreaterOrEqual", values, graph.constant("threshold", self.threshold))
        return OnnxOutput(np.bool_, self.output_shape)

    def check_threshold(self, threshold: float, place: str) -> None:
        if not 0 < threshold < 1:
            raise InputError(
                f"found {threshold:g}; give a probability between 0 and 1", place=place
            )

    def clusters(self, targets: Array | None) -> Array | None:
        return targets

    def new_tally(self) -> Tally:
        return Tally(3, len(self.names))

    def scores(self, tally: Tally) -> Scores:
        scores, positive = tally.scores(), self.preprocessing.targets.positive
        hits, predicted, actual = tally.table
        f1 = 2 * hits / np.maximum(predicted + actual, 1)
        macro = class_mean(2 * hits, predicted + actual)
        scores["accuracy"] = float(tally.sums[CORRECT]) / scores["samples"]
        return scores | {"f1": float(macro if positive is None else f1[positive])}

    def verdict(self, outcome: Outcome, samples: float) -> Scores:
        targets = np.asarray(outcome.part.targets)
        answers = targets if targets.ndim == 1 else np.packbits(targets > 0, axis=1)
        commonest = np.unique(answers, axis=0, return_counts=True)[1].max()
        return {
            "accuracy_interval": wilson_interval(1 - float(outcome.errors.mean()), samples),
            "baseline_accuracy": float(commonest) / len(targets),
            "mean_confidence": float(outcome.confidence.mean()),
            "calibration_error": calibration_error(outcome.confidence, 1 - outcome.errors),
        }

    def details(self, outcome: Outcome) -> Scores:
        classes = [
            {
                "label": label,
                "samples": int(actual),
                "precision": hits / max(predicted, 1),
                "recall": hits / max(actual, 1),
                "f1": 2 * hits / max(predicted + actual, 1),
            }
            for label, (hits, predicted, actual) in zip(
                self.names, outcome.tally.table.T.tolist(), strict=True
            )
        ]
        return {"threshold": self.threshold, "classes": classes}


def gather_labels(
    config: DataConfig, sources: Sequence[RawTargets], read: Callable[[RawTargets], list[str]]
) -> tuple[list[set[str]], dict[str, str]]:
    """Each source's labels under their new names, and the renames."""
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


def calibration_error(confidence: Array, is_right: Array) -> float:
    """How far confidence is from accuracy, in the mean over samples of like confidence."""
    bins = np.digitize(confidence, np.arange(1, CONFIDENCE_BINS) / CONFIDENCE_BINS)
    return float(abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def wilson_interval(share: float, samples: float) -> list[float]:
    """The 95% interval of a share, which stays honest near 0 and 1 and for few samples."""
    spread = Z_95**2 / samples
    centre = (share + spread / 2) / (1 + spread)
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return [max(0.0, min(centre - margin, share)), min(1.0, max(centre + margin, share))]

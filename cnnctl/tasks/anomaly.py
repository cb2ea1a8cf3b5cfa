"""Whether a sample is unlike the good ones, which are all that the model has seen.

The network gives each patch's distance from a bank of good patches, and the oddest make the score.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Status
from cnnctl.core.text import format_number, listing
from cnnctl.data.config import DataConfig
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import RawTargets, TargetCoding
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.layers.nearest import Nearest
from cnnctl.network.network import Network
from cnnctl.tasks.base import Z_95, Outcome, Scores, Tally, Task
from cnnctl.tasks.classification import roc_auc
from cnnctl.tasks.good_labels import FAULTY, GOOD, are_faulty, judge_labels
from cnnctl.tasks.labels import wilson_interval

ODDEST_SHARE = 0.01
LONGEST = 2
"""That share is of a piece of the picture that is at most so many times as long as wide."""


class Anomaly(Task):
    """A target is 1 for a faulty sample. The tally has the samples and the alarms of each."""

    name = "anomaly"
    has_targets, usual_label = True, GOOD
    has_gradients = False
    losses = ("mean_squared_error",)
    logged = ("loss",)
    meaning = "the anomaly score; above `threshold` the sample is anomalous"
    sections = ("anomalies",)
    remark = "Each training sample is scored without its own patches, and those of its copies."
    answer_columns = ("score", "anomalous")

    @classmethod
    def name_outputs(cls, config: DataConfig, sources: Sequence[RawTargets]) -> TargetCoding:
        return TargetCoding(task=cls.name, renames=judge_labels(config, sources))

    @classmethod
    def encode(cls, coding: TargetCoding, raw: RawTargets) -> Array:
        return are_faulty(coding.renames, raw).astype(np.int32)

    @classmethod
    def learnable(cls, coding: TargetCoding, raw: RawTargets) -> Array:
        return np.asarray(cls.encode(coding, raw) == 0)

    @classmethod
    def audit(cls, coding: TargetCoding, parts: Mapping[str, Array]) -> Iterator[str]:
        good = [label for label, kind in coding.renames.items() if kind == GOOD]
        if good != [GOOD]:
            yield (
                f"taken as good: {listing(good, 12)}; any other label is a fault, "
                f'unless data.labels renames it to "{GOOD}"'
            )
        for role, targets in parts.items():
            if faulty := int(targets.sum()):
                yield Status(f"{role} part: {len(targets) - faulty:,} good, {faulty:,} faulty")

    @property
    def output_shape(self) -> Shape:
        return (1,)

    def check_network(self, network: Network) -> None:
        if not isinstance((last := network.nodes[-1]).layer, Nearest):
            raise last.site.error(
                f'is {last.layer.type}, but anomaly detection ends in {{"type": "nearest"}}; '
                "`cnnctl init --task anomaly` writes such a network"
            )

    def check_threshold(self, threshold: float, place: str) -> None:
        if not 0 < threshold < math.inf:
            raise InputError(f"found {threshold:g}; give an anomaly score above 0", place=place)

    def values(self, outputs: Array) -> Array:
        oddest = self._oddest(outputs.shape[1])
        return np.asarray(np.sort(outputs, axis=1)[:, -oddest:].mean(axis=1, keepdims=True))

    def _oddest(self, patches: int) -> int:
        """How many make the score. A fault is no larger because its picture is longer."""
        sides = self.preprocessing.shape[:-1] or [1]
        return max(1, round(ODDEST_SHARE * patches * min(1, LONGEST * min(sides) / max(sides))))

    def finish_onnx(self, graph: OnnxBuilder, outputs: str, count: int) -> str:
        oddest = graph.constant("oddest", [self._oddest(count)], np.int64)
        return graph.add("ReduceMean", graph.add("TopK", outputs, oddest, results=2), axes=[1])

    def decide(self, outputs: Array) -> Array:
        return (self.values(outputs)[:, 0] > (self.threshold or math.inf)).astype(np.int32)

    def answer(self, samples: Array, outputs: Array) -> list[list[Any]]:
        return [self.values(outputs)[:, 0].tolist(), self.decide(outputs).tolist()]

    def leaked(self, part: Split) -> Array | None:
        """A faulty sample is no leak, however like a good one: its fault is what differs."""
        return None if part.learnt is None else part.learnt & (part.targets == 0)

    def new_tally(self) -> Tally:
        return Tally(2, 2)

    def count(self, tally: Tally, outputs: Array, targets: Array) -> None:
        tally.table += [np.bincount(targets, each, 2) for each in (None, self.decide(outputs))]

    def scores(self, tally: Tally) -> Scores:
        good, faulty = (
            alarms / count if count else None for count, alarms in tally.table.T.tolist()
        )
        counted = {"faulty": int(tally.table[0, 1]), "threshold": self.threshold}
        return tally.scores() | counted | {"recall": faulty, "false_alarm_rate": good}

    def observe(self, outcome: Outcome, positions: slice, outputs: Array, targets: Array) -> None:
        outcome.errors[positions] = self.decide(outputs) != targets
        outcome.badness[positions] = self.values(outputs)[:, 0]

    def verdict(self, outcome: Outcome, samples: float) -> Scores:
        scores, is_faulty = self.scores(outcome.tally), np.asarray(outcome.part.targets) == 1
        worth = samples / len(is_faulty)
        faulty, good = worth * is_faulty.sum(), worth * (~is_faulty).sum()
        area = roc_auc(outcome.badness, is_faulty)
        verdict: Scores = {"roc_auc": area, "baseline_roc_auc": 0.5}
        verdict["roc_auc_interval"] = None if area is None else _interval(area, faulty, good)
        for key, count in (("recall", faulty), ("false_alarm_rate", good)):
            verdict[f"{key}_interval"] = wilson_interval(scores[key], count) if count else None
        if len(self.preprocessing.shape) == 3 and faulty:
            from cnnctl.tasks.fault_masks import pixel_roc_auc

            if (
                area := pixel_roc_auc(outcome.part, outcome.answers, self.preprocessing)
            ) is not None:
                verdict["pixel_roc_auc"] = area
        return verdict

    def details(self, outcome: Outcome) -> Scores:
        return {}

    def facts(self, outcome: Outcome, position: int) -> dict[str, str]:
        is_faulty = np.asarray(outcome.part.targets)[position]
        score = format_number(outcome.badness[position])
        return {"score": score, "true": FAULTY if is_faulty else GOOD}


def _interval(area: float, faulty: float, good: float) -> list[float]:
    """The areas within whose spread, by Hanley and McNeil, this one lies. Like Wilson's interval
    of a share, it is not empty at 1."""
    areas, others = np.linspace(0, 1, 10_001), (faulty + good) / 2 - 1
    spread = 1 + others * ((1 - areas) / (2 - areas) + areas / (1 + areas))
    variances = areas * (1 - areas) * spread / (faulty * good)
    near = areas[(areas - area) ** 2 <= Z_95**2 * variances]
    return [float(near.min(initial=area)), float(near.max(initial=area))]

"""Anomaly scores, from each patch's distance to a memory bank of good ones, and their metrics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import Targets
from cnnctl.inference.postprocessing import OnnxOutput, Outputs, Postprocessing
from cnnctl.metrics.base import Measurement, Metrics, MetricState, SampleResults
from cnnctl.metrics.formulas import roc_auc
from cnnctl.metrics.intervals import roc_auc_interval, split_worth, wilson_interval
from cnnctl.metrics.scores import Scores
from cnnctl.network.builder import Builder
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import OUTPUT, Network
from cnnctl.network.objective import Gradients, Objective
from cnnctl.tasks.anomaly.fault_masks import pixel_roc_auc

SCORED_SHARE = 0.01
"""The score is the mean of this share of a sample's patches: those farthest from the bank."""
MAX_ASPECT = 2
"""A picture with a higher aspect ratio is scored on no more patches than one with this ratio,
since a fault is no larger in a longer picture."""


class DistanceObjective(Objective):
    """Nothing is minimised, so the program gives only the distances."""

    def emit_loss(self, builder: Builder) -> Gradients:
        self.emit_outputs(builder)
        return {}


class DistancePostprocessing(Postprocessing):
    """Turns the distances of a sample's patches into its score, and that into an alarm."""

    meaning = "the anomaly score; above `threshold` the sample is anomalous"
    decision_columns = ("score", "anomalous")
    why_no_tta = "the bank holds no flipped or shifted samples"

    @property
    def shape(self) -> Shape:
        return (1,)

    def values(self, outputs: Array) -> Array:
        """Return each sample's anomaly score: the mean of its largest distances."""
        farthest = np.sort(outputs, axis=1)[:, -self._scored_patches(outputs.shape[1]) :]
        return np.asarray(farthest.mean(axis=1, keepdims=True))

    def decide(self, outputs: Array) -> Array:
        return self.decisions({OUTPUT: outputs})[1]

    def decisions(self, outputs: Outputs) -> list[Array]:
        """Return each sample's score, and 1 or 0 for whether it raises an alarm."""
        scores = self.values(outputs[OUTPUT])[:, 0]
        return [scores, (scores > (self.threshold or math.inf)).astype(np.int32)]

    def python_results(self, network: Network) -> dict[str, Callable[[Outputs], Any]]:
        shape = network.output_shape[:-1]
        return super().python_results(network) | {
            "anomaly_scores": lambda outputs: self.decisions(outputs)[0].astype(np.float64),
            "anomaly_maps": lambda outputs: outputs[OUTPUT].reshape(-1, *shape).copy(),
        }

    def check_threshold(self, threshold: float, place: str) -> None:
        if not 0 < threshold < math.inf:
            raise InputError(f"found {threshold:g}; give an anomaly score above 0", place=place)

    def onnx_outputs(
        self, graph: OnnxBuilder, network: Network, outputs: str
    ) -> dict[str, OnnxOutput]:
        """Add the computation of the score to an exported ONNX graph."""
        count = self._scored_patches(math.prod(network.output_shape))
        farthest = graph.add(
            "TopK", outputs, graph.constant("oddest", [count], np.int64), results=2
        )
        return super().onnx_outputs(graph, network, graph.add("ReduceMean", farthest, axes=[1]))

    def _scored_patches(self, patches: int) -> int:
        sides = self.preprocessing.shape[:-1] or [1]
        return max(1, round(SCORED_SHARE * patches * min(1, MAX_ASPECT * min(sides) / max(sides))))


@dataclass(frozen=True, eq=False)
class AnomalyResults(SampleResults):
    """The per-sample results of anomaly detection, whose `severity` is the anomaly score."""

    maps: Array
    """The distance of each patch, in the shape of the network's output map."""


class AnomalyMetrics(Metrics[AnomalyResults]):
    """Scores the alarms. The state's table counts samples and alarms, good and faulty apart."""

    def new_state(self) -> MetricState:
        return MetricState(2, 2)

    def losses(self, outputs: Outputs) -> Array:
        """The loss is the mean distance. An overflow makes it NaN, as in any other model."""
        means = outputs[OUTPUT].mean(axis=1)
        return np.where(np.isfinite(means), means, np.nan)

    def update(self, state: MetricState, outputs: Outputs, targets: Targets) -> None:
        alarms = self.postprocessing.decide(outputs[OUTPUT])
        state.table += [np.bincount(targets.values, weights, 2) for weights in (None, alarms)]

    def compute(self, state: MetricState) -> Scores:
        (good, faulty), (false_alarms, found) = state.table.tolist()
        return state.mean_loss() | {
            "faulty": int(faulty),
            "threshold": self.spec.threshold,
            "recall": found / faulty if faulty else None,
            "false_alarm_rate": false_alarms / good if good else None,
        }

    def observe(self, outputs: Outputs, targets: Targets) -> AnomalyResults:
        scores, alarms = self.postprocessing.decisions(outputs)
        maps = outputs[OUTPUT].reshape(-1, *self.spec.network.output_shape[:-1])
        return AnomalyResults((alarms != targets.values) * 1.0, scores.astype(np.float64), maps)

    def summarize(self, measured: Measurement[AnomalyResults]) -> Scores:
        """Return the ROC AUC, the 95% intervals and, given masks, the pixel-level ROC AUC."""
        split, state, results = measured
        rates, is_faulty = self.compute(state), split.targets.values == 1
        worth = split_worth(results.errors, split) / len(split)  # Effective over actual size.
        faulty, good = worth * is_faulty.sum(), worth * (~is_faulty).sum()
        area = roc_auc(results.severity, is_faulty)
        scores: Scores = {"roc_auc": area, "baseline_roc_auc": 0.5}
        scores["roc_auc_interval"] = None if area is None else roc_auc_interval(area, faulty, good)
        for key, count in (("recall", faulty), ("false_alarm_rate", good)):
            scores[f"{key}_interval"] = wilson_interval(rates[key], count) if count else None
        if len(self.spec.preprocessing.shape) == 3 and faulty:
            by_pixel = pixel_roc_auc(split, results.maps, self.spec.preprocessing)
            scores |= {} if by_pixel is None else {"pixel_roc_auc": by_pixel}
        return scores

    def leaked(self, split: Split) -> Array | None:
        """Flag the good samples that leak from training. A faulty one differs by its fault."""
        return None if split.leaked is None else split.leaked & (split.targets.values == 0)

    def predictions(self, results: AnomalyResults) -> list[Array]:
        return self.postprocessing.cells({OUTPUT: results.maps.reshape(len(results.maps), -1)})

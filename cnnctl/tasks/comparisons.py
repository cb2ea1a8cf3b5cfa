"""How `compare` tests two models against each other, for each task.

In each class, `obstacle` says why two models cannot be compared, `samples` gathers one model's
per-sample results, `same_truth` flags the samples whose targets agree, and `scores` runs the paired
tests. A count table holds each class's numbers of correct, predicted and true items. A miss cost is
the price of a false negative, counted in false positives.
"""

from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.comparison import Comparison, PairedSamples
from cnnctl.metrics.formulas import mean_f1, mean_iou
from cnnctl.metrics.paired import (
    Paired,
    compare_means,
    compare_rankings,
    compare_shares,
    compare_sums,
)
from cnnctl.tasks.thresholds import error_costs

ROUNDING = 1e-4
"""Standardising a target and undoing that may change it by this share of its deviation."""


class ClassComparison(Comparison):
    """Tests accuracy or, if either model has a miss cost, the cost at the first such price."""

    def obstacle(self, first: ModelSpec, second: ModelSpec) -> None:
        """Return None, since any two classifiers can be compared on the classes that both know."""

    def notes(self, first: ModelSpec, second: ModelSpec) -> list[str]:
        notes = super().notes(first, second)
        costs = [spec.postprocessing.miss_cost for spec in (first, second)]
        if all(costs) and costs[0] != costs[1]:
            notes.append(f"Their miss costs differ; both are scored at {costs[0]:g}.")
        return notes

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """Add what a mistake costs on each sample, which is 0 without a miss cost."""
        true = measured.split.targets.values
        costs = error_costs(spec, true) if spec.postprocessing.miss_cost else np.zeros(len(true))
        return PairedSamples(true, measured.results.errors, costs)

    def same_truth(self, first: Array, second: Array) -> Array:
        """Flag the samples whose classes match, allowing renaming but no merging or splitting."""
        pairs, pair, counts = np.unique(
            np.column_stack([first, second]), axis=0, return_inverse=True, return_counts=True
        )
        # A class's partner is the class of the other model that most of its samples have.
        by_count = np.argsort(-counts, kind="stable")
        ours, theirs = (
            np.sort(by_count[np.unique(classes, return_index=True)[1]])
            for classes in pairs[by_count].T
        )
        return np.asarray(np.isin(pair.ravel(), ours) & np.array_equal(ours, theirs))

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        scores = {"accuracy": compare_shares(1 - first.errors, 1 - second.errors, group_ids)}
        costs = first.extra if first.extra.any() else second.extra
        if not costs.any():
            return scores
        cost = compare_means(first.errors * costs, second.errors * costs, group_ids)
        return {"cost": cost} | scores


class LabelSetComparison(Comparison):
    """Tests accuracy and also F1, since with many labels few samples have all of them right."""

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """Add each sample's count table, with the labels in the order of their names."""
        order = np.argsort(spec.targets.names)
        chosen = spec.postprocessing.decide(measured.results.probabilities)[:, order]
        true = measured.split.targets.values[:, order] > 0
        tables = np.stack([chosen & true, chosen, true], axis=1)
        return PairedSamples(true, measured.results.errors, tables)

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        return {
            "accuracy": compare_shares(1 - first.errors, 1 - second.errors, group_ids),
            "f1": compare_sums(mean_f1, first.extra, second.extra, group_ids, 1 / first.truth.size),
        }


class NumberComparison(Comparison):
    """Tests the RMSE, in the user's units."""

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        samples = super().samples(spec, measured)
        numbers = spec.postprocessing.values(samples.truth)
        return samples._replace(truth=numbers[:, np.argsort(spec.targets.names)])

    def same_truth(self, first: Array, second: Array) -> Array:
        return np.asarray(np.isclose(first, second, 1e-6, ROUNDING * first.std(axis=0)).all(axis=1))

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        def root(means: Array) -> Array:
            return np.asarray(np.sqrt(np.maximum(means, 0)))

        return {"rmse": compare_means(first.errors, second.errors, group_ids, then=root)}


class ReconstructionComparison(NumberComparison):
    """Tests the RMSE of two autoencoders, which must read their inputs alike."""

    def obstacle(self, first: ModelSpec, second: ModelSpec) -> str | None:
        keys = ("shape", "resize", "white", "feature_names")
        if any(getattr(first.preprocessing, k) != getattr(second.preprocessing, k) for k in keys):
            return "they have other inputs to reconstruct, so their scores are not alike"
        return None

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        errors = measured.results.errors
        return PairedSamples(np.zeros((len(errors), 1)), errors, errors)


class AnomalyComparison(Comparison):
    """Tests the ROC AUC or, with only one kind of sample, the recall or the false alarm rate."""

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """Add each score divided by the threshold, so that folds can be ranked together."""
        scores = measured.results.severity / (spec.threshold or 1)
        return super().samples(spec, measured)._replace(extra=scores)

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        is_faulty = first.truth == 1
        if is_faulty.all():
            return {"recall": compare_shares(1 - first.errors, 1 - second.errors, group_ids)}
        if not is_faulty.any():
            return {"false_alarm_rate": compare_shares(first.errors, second.errors, group_ids)}
        return {"roc_auc": compare_rankings(first.extra, second.extra, is_faulty, group_ids)}


class MaskComparison(Comparison):
    """Tests the mean IoU, from each picture's count table."""

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """Add each picture's count table. A mask is identified by its sorted class areas."""
        tables = measured.results.tables
        return PairedSamples(np.sort(tables[:, 2], axis=1), measured.results.errors, tables)

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        return {"mean_iou": compare_sums(mean_iou, first.extra, second.extra, group_ids)}

"""Each kind of task's scores, in the form that a paired test takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.formulas import mean_f1, mean_iou
from cnnctl.metrics.paired import Paired, compare_rankings, compare_sums
from cnnctl.tasks import task_of
from cnnctl.tasks.base import Task


class Marks(NamedTuple):
    """How a model did, with an entry for each sample."""

    truth: Array
    """The targets, in terms that do not depend on the model's coding."""
    errors: Array
    evidence: Array
    """A table of each label's hits, predictions and truths; or an anomaly's score."""


def marks_of(spec: ModelSpec, measured: Measurement[Any]) -> Marks:
    task, results, targets = task_of(spec), measured.results, measured.split.targets.values
    evidence, order = np.zeros(len(targets)), np.argsort(spec.targets.names)
    if task.takes_masks:
        # Classes count alike, so neither their order nor their names matter.
        targets, evidence = np.sort(results.tables[:, 2], axis=1), results.tables
    elif not task.has_targets:
        targets = evidence
    elif not task.has_gradients:
        # In thresholds, so that the scores of several folds can be ranked together.
        evidence = results.severity / (spec.threshold or 1)
    elif task.takes_numbers:
        targets = spec.postprocessing.values(targets)[:, order]
    elif not task.has_classes:
        chosen = spec.postprocessing.decide(results.probabilities)[:, order]
        targets = targets[:, order] > 0
        evidence = np.stack([chosen & targets, chosen, targets], axis=1)
    return Marks(targets, results.errors, evidence)


def question_of(spec: ModelSpec) -> object:
    """What must be the same, besides the samples' targets, for two scores to be alike in kind."""
    task, form = task_of(spec), spec.preprocessing
    if not task.has_targets:
        return form.shape, form.resize, form.white, form.feature_names
    return None if task.has_classes else spec.targets.outputs


def same_truth(task: Task, first: Marks, second: Marks) -> Array:
    """Flags the samples of which the two models were asked the same."""
    one, other = first.truth, second.truth
    if not task.has_classes:
        rounding = 1e-4 * one.std(axis=0) if task.takes_numbers else 0
        return np.asarray(np.isclose(one, other, 1e-6, rounding).reshape(len(one), -1).all(axis=1))
    # Classes may be numbered or named otherwise, but not merged or split.
    pairs, pair, counts = np.unique(
        one.astype(np.int64) << 32 | other, return_inverse=True, return_counts=True
    )
    by_count = np.argsort(-counts, kind="stable")
    matches = [
        np.sort(by_count[np.unique(side[by_count], return_index=True)[1]])
        for side in (pairs >> 32, pairs & 0xFFFFFFFF)
    ]
    return np.asarray(np.isin(pair, matches[0]) & np.array_equal(matches[0], matches[1]))


def paired_scores(task: Task, marks: Sequence[Marks], group_ids: Array) -> dict[str, Paired]:
    """The headline score comes first."""
    (first, second), step = marks, 1 / len(group_ids)
    errors = [np.stack([each.errors, np.ones(len(group_ids))], axis=1) for each in marks]
    if task.takes_masks:
        return {"mean_iou": compare_sums(mean_iou, first.evidence, second.evidence, group_ids, 0)}
    if not task.has_gradients:
        if (is_faulty := first.truth == 1).all():
            return {"recall": compare_sums(_accuracy, errors[0], errors[1], group_ids, step)}
        if not is_faulty.any():
            return {"false_alarm_rate": compare_sums(_mean, errors[0], errors[1], group_ids, step)}
        return {"roc_auc": compare_rankings(first.evidence, second.evidence, is_faulty, group_ids)}
    if not task.objective.link:
        return {"rmse": compare_sums(_rmse, errors[0], errors[1], group_ids, 0)}
    scores = {"accuracy": compare_sums(_accuracy, errors[0], errors[1], group_ids, step)}
    if not task.has_classes:  # with many labels few samples have all right, which tells little
        step /= first.truth.shape[1]
        scores["f1"] = compare_sums(mean_f1, first.evidence, second.evidence, group_ids, step)
    return scores


def paired_costs(marks: Sequence[Marks], error_costs: Array, group_ids: Array) -> Paired:
    """The mean cost of each model's mistakes, given what a mistake on each sample costs."""
    first, second = (
        np.stack([each.errors * error_costs, np.ones(len(group_ids))], axis=1) for each in marks
    )
    return compare_sums(_mean, first, second, group_ids, 0)


def _mean(sums: Array) -> Array:
    return np.asarray(sums[..., 0] / sums[..., 1])


def _accuracy(sums: Array) -> Array:
    return 1 - _mean(sums)


def _rmse(sums: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(_mean(sums), 0)))

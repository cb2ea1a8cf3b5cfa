from statistics import NormalDist

import numpy as np
import pytest

from cnnctl.config.source import read_config
from cnnctl.data.targets import Targets
from cnnctl.metrics.formulas import roc_auc
from cnnctl.metrics.intervals import effective_samples, wilson_interval
from cnnctl.metrics.threshold import threshold_for_false_alarms
from cnnctl.network.network import OUTPUT
from cnnctl.runs.without_data import spec_without_data
from cnnctl.tasks.thresholds import threshold_for_recall
from cnnctl.training.config import TrainingConfig
from cnnctl.training.schedules import Length, Rates


def scores_of(task, outputs, targets):
    network = {"input": [1], "layers": [{"type": "dense", "units": len(outputs[0])}]}
    config = read_config({"task": task, "network": network}).config
    metrics = config.task_object.metrics(spec_without_data(config))
    state = metrics.new_state()
    for output, target in zip(outputs, targets, strict=True):
        state.add_loss(1, 0.0)
        metrics.update(state, {OUTPUT: np.array([output])}, Targets(np.array([target])))
    return metrics.compute(state)


def test_macro_f1_leaves_out_a_class_that_nobody_mentions():
    scores = scores_of("classification", np.eye(4)[[0, 0, 1, 2]], [0, 1, 1, 1])
    assert scores["accuracy"] == 0.5
    assert scores["f1"] == pytest.approx((2 / 3 + 1 / 2 + 0) / 3)


def test_multilabel_accuracy_needs_every_label_right():
    scores = scores_of("multilabel", [[0.9, 0.1], [0.9, 0.1]], [[1, 0], [1, 1]])
    assert (scores["accuracy"], scores["f1"]) == (0.5, 0.5)


def test_r2_of_a_constant_target_is_a_number():
    assert scores_of("regression", [[1.0], [3.0]], [[2.0], [2.0]]) == {
        "samples": 2,
        "loss": 0,
        "rmse": 1,
        "mae": 1,
        "r2": 0,
    }


def test_the_interval_is_wilsons():
    assert wilson_interval(0.9, 100) == pytest.approx([0.8256, 0.9448], abs=1e-4)
    assert wilson_interval(1.0, 10) == pytest.approx([0.7225, 1], abs=1e-4)


def grouped_normals(random, groups, size, correlation):
    """Return standard normal values that are this correlated within each group, and the groups."""
    group = np.repeat(np.arange(groups), size)
    shared, own = random.normal(size=groups)[group], random.normal(size=len(group))
    return correlation**0.5 * shared + (1 - correlation) ** 0.5 * own, group


def test_samples_count_fully_without_groups_and_once_in_a_single_group():
    errors = np.arange(40) % 3 == 0
    assert effective_samples(errors.astype(float), np.arange(40)) == 40
    assert effective_samples(errors.astype(float), np.zeros(40)) == 1


@pytest.mark.parametrize("groups", [2, 4, 13])
def test_the_interval_of_a_share_holds_with_few_groups(groups):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        values, group = grouped_normals(random, groups, 10, 0.3)
        errors = (values > 0).astype(float)
        low, high = wilson_interval(errors.mean(), effective_samples(errors, group))
        covered.append(low <= 0.5 <= high)
    assert np.mean(covered) >= 0.94


def test_a_threshold_from_tight_groups_keeps_its_rate_on_new_groups():
    random, rates = np.random.default_rng(0), []
    for _ in range(500):
        values, group = grouped_normals(random, 13, 10, 0.95)
        threshold = threshold_for_false_alarms(values + 10, 0.05, group) - 10
        rates.append(1 - NormalDist().cdf(threshold))
    assert 0.01 < np.mean(rates) <= 0.05


def test_roc_auc_counts_ties_half_and_needs_both_classes():
    scores = np.array([0.1, 0.5, 0.5, 0.9])
    assert roc_auc(scores, np.array([False, False, True, True])) == 0.875
    assert roc_auc(scores, np.ones(4, bool)) is None


@pytest.mark.parametrize(("recall", "expected"), [(0.5, 0.7), (0.75, 0.35), (1, 0.1)])
def test_a_threshold_lies_halfway_below_the_last_positive_needed(recall, expected):
    probabilities = np.array([0.9, 0.8, 0.6, 0.4, 0.3, 0.2], np.float32)
    is_positive = np.array([1, 1, 0, 1, 0, 1], bool)
    assert threshold_for_recall(probabilities, is_positive, recall) == pytest.approx(expected)


@pytest.mark.parametrize("schedule", ["one_cycle", "cosine", {"type": "cosine", "warmup_steps": 2}])
@pytest.mark.parametrize("steps", [1, 2, 3, 4, 10])
def test_schedules_of_very_short_runs_start_above_zero_and_stay_below_the_peak(schedule, steps):
    config = TrainingConfig.model_validate({"schedule": schedule})
    rates = [Rates(1, config.schedule, Length(steps, 1)).at(step) for step in range(steps)]
    assert rates[0] >= 0.04 - 1e-9 and 0 < min(rates) <= max(rates) <= 1

"""The paired test, against its definitions and on simulated models."""

import math

import numpy as np
import pytest

from cnnctl.metrics.comparison import PairedSamples
from cnnctl.metrics.paired import across_folds, adjusted
from cnnctl.tasks import task_named
from tests.simulated_pairs import SIMULATIONS, simulate


def disagreeing(gained, lost, count=400, group_ids=None):
    first, second = np.zeros((2, count))
    first[:gained], second[gained : gained + lost] = 1, 1
    models = [PairedSamples(errors, errors, 0 * errors) for errors in (first, second)]
    group_ids = np.arange(count) if group_ids is None else group_ids
    return task_named("classification").comparison().scores(*models, group_ids)["accuracy"]


@pytest.mark.parametrize(("gained", "lost"), [(5, 0), (7, 1), (2, 9), (11, 3), (25, 12), (90, 120)])
def test_accuracy_has_the_mid_p_of_mcnemars_test(gained, lost):
    count, least = gained + lost, min(gained, lost)
    tail = sum(math.comb(count, each) for each in range(least)) + math.comb(count, least) / 2
    result = disagreeing(gained, lost)
    assert result.p_value == pytest.approx(2 * tail / 2**count, rel=0.01 if count > 50 else 1e-4)
    assert result.second - result.first == pytest.approx((gained - lost) / 400)


def test_models_that_agree_on_few_samples_may_yet_differ():
    result = disagreeing(0, 0, count=30)
    assert result.p_value == 1
    assert result.interval == pytest.approx([-0.1, 0.1], abs=0.01)


def test_a_group_counts_once():
    assert disagreeing(40, 0).p_value < 1e-6
    assert disagreeing(40, 0, group_ids=np.arange(400) // 20).p_value == pytest.approx(0.25)


@pytest.mark.parametrize("score", SIMULATIONS)
def test_equal_models_differ_one_time_in_twenty_and_unequal_ones_are_told_apart(score):
    results = [simulate(score, 200, 10, 0, seed) for seed in range(200)]
    assert 0.015 <= np.mean([each.p_value < 0.05 for each in results]) <= 0.09
    for _, _, (low, high), p_value in results:
        assert (low <= 0 <= high) == (p_value >= 0.05)
    assert simulate(score, 3000, 1, 0.4, 0).p_value < 0.001


def test_holms_p_values():
    assert adjusted([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_folds_that_share_training_data_give_no_more_false_findings():
    """Nearest neighbours on random labels: two neighbours are right or wrong together."""
    random, fold, plain, allowed = np.random.default_rng(0), np.arange(150) % 5, [], []
    for _ in range(300):
        labels, errors = random.integers(0, 2, 150), []
        for x in random.normal(size=(2, 150)):
            distances = np.where(fold[:, None] == fold, np.inf, abs(x[:, None] - x))
            errors.append(np.float64(labels[distances.argmin(axis=1)] != labels))
        models = [PairedSamples(labels, each, 0 * each) for each in errors]
        paired = (
            task_named("classification").comparison().scores(*models, np.arange(150))["accuracy"]
        )
        wider = across_folds(paired)
        assert (wider.interval[0] <= 0 <= wider.interval[1]) == (wider.p_value >= 0.05)
        plain.append(paired.p_value < 0.05)
        allowed.append(wider.p_value < 0.05)
    assert np.mean(allowed) <= 0.05 < np.mean(plain)

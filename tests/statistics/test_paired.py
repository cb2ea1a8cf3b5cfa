"""The paired tests of `compare`, against SciPy's on the same predictions."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import cnnctl
from tests.project import blobs

approx = pytest.approx


def compared(project, x, y, *settings):
    """Train `net.json` as it is and with each setting. Gives the comparisons and all outputs."""
    np.savez("test.npz", x=x, y=y)
    runs = [f"run{number}" for number in range(1 + len(settings))]
    for run, overrides in zip(runs, [[], *([each] for each in settings)], strict=True):
        project.train("data.test=test.npz", *overrides, out=run)
    outputs = [cnnctl.load(run).predict(x).astype(float) for run in runs]
    return project.json("compare", *runs)["runs"][1:], outputs


def assert_like_swapping(p_value, first, second, difference):
    """SciPy swaps the two models' answers at random, so its p-value has an error of its own."""
    test = stats.permutation_test(
        (first, second), difference, permutation_type="samples", n_resamples=20_000, rng=0
    )
    error = 2 * stats.binom(20_000, test.pvalue / 2).std() / 20_000
    assert p_value == approx(test.pvalue, abs=4 * error)


def test_accuracy_has_mcnemars_mid_p_and_holms_adjustment(project):
    project.config(blobs(spread=1.5))
    x, true = blobs(150, spread=1.5, seed=1)
    settings = "training.epochs=1", "training.optimizer.learning_rate=0.002", "training.seed=1"
    results, outputs = compared(project, x, true, *settings)
    first, *others = (each.argmax(axis=1) == true for each in outputs)
    p_values = []
    for result, second in zip(results, others, strict=True):
        gained, lost = sum(second & ~first), sum(first & ~second)
        chance, fewer = stats.binom(gained + lost, 0.5), min(gained, lost)
        p_values.append(2 * chance.cdf(fewer) - chance.pmf(fewer))
        assert result["difference"] == approx((gained - lost) / 150)
        assert result["p_value"] == approx(p_values[-1], rel=0.02, abs=1e-6)
    order = np.argsort(p_values)
    holm = np.maximum.accumulate(np.sort(p_values) * [3, 2, 1]).clip(max=1)
    assert [results[at]["adjusted_p_value"] for at in order] == approx(holm, rel=0.02, abs=1e-6)


def test_rmse_has_the_p_value_of_a_permutation_test(project):
    x, noise = np.random.default_rng(0).normal(size=(2, 300, 2))
    y = (x + noise).sum(axis=1)
    project.config((x[:150], y[:150]), task="regression")
    (result,), outputs = compared(project, x[150:], y[150:], "training.epochs=2")
    first, second = (np.square(each[:, 0] - y[150:]) for each in outputs)

    def difference(first, second, axis=-1):
        return np.sqrt(second.mean(axis)) - np.sqrt(first.mean(axis))

    assert result["difference"] == approx(difference(first, second), rel=1e-3)
    assert_like_swapping(result["p_value"], first, second, difference)
    resampled = stats.bootstrap((first, second), difference, paired=True, rng=0)
    margin = stats.t.ppf(0.975, 149) * resampled.standard_error
    assert np.ptp(result["interval"]) / 2 == approx(margin, rel=0.05)


def test_roc_auc_has_the_p_value_of_swapping_ranks(project):
    random, true = np.random.default_rng(0), np.arange(120) < 50
    project.config((random.normal(size=(200, 4)), None), [{"type": "nearest"}], "anomaly")
    x = random.normal(size=(120, 4)) * (1 + 0.7 * true[:, None])
    (result,), outputs = compared(project, x, true.astype(int), "network.layers[0].size=4")
    first, second = (stats.rankdata(each[:, 0]) for each in outputs)

    def area(scores):
        return (stats.rankdata(scores, axis=-1)[..., true].sum(axis=-1) - 50 * 51 / 2) / (50 * 70)

    def difference(first, second, axis=-1):
        return area(second) - area(first)

    wanted = metrics.roc_auc_score(true, second) - metrics.roc_auc_score(true, first)
    assert result["difference"] == approx(wanted)
    assert_like_swapping(result["p_value"], first, second, difference)

    def resampled_difference(faulty, good):
        rows = np.concatenate([faulty, good])
        return difference(first[rows], second[rows])

    classes = np.flatnonzero(true), np.flatnonzero(~true)
    resampled = stats.bootstrap(
        classes, resampled_difference, n_resamples=1000, method="basic", rng=0
    )
    margin = stats.t.ppf(0.975, 119) * resampled.standard_error
    assert np.ptp(result["interval"]) / 2 == approx(margin, rel=0.15)

"""The scores that `evaluate` gives, against scikit-learn's and SciPy's on the same predictions."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import optimize, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

import cnnctl
from tests.project import blobs
from tests.scenes import MARKS, read, write_config, write_scenes

approx = pytest.approx
NEAREST = [{"type": "nearest", "size": 64}]


def predicted_and_scored(project, x, y):
    """Train `net.json`, and give its outputs and its scores for new samples."""
    project.train()
    np.savez("new.npz", x=x, y=y)
    return cnnctl.load("run").predict(x).astype(float), project.json("evaluate", "run", "new.npz")


def wilson(hits, count):
    return list(stats.binomtest(int(hits), int(count)).proportion_ci(method="wilson"))


def column(rows, key):
    return [row[key] for row in rows]


def assert_each_class(scores, true, chosen):
    wanted = metrics.precision_recall_fscore_support(true, chosen, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "samples"), wanted, strict=True):
        assert column(scores["classes"], key) == approx(values), key


@pytest.mark.parametrize("classes", [2, 5])
def test_classification(project, classes):
    project.config(blobs(classes=classes, spread=1.5))
    x, true = blobs(203, classes, spread=1.5, seed=1)
    probabilities, scores = predicted_and_scored(project, x, true)
    chosen, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    assert 0.3 < scores["accuracy"] == approx(metrics.accuracy_score(true, chosen))
    assert scores["accuracy_interval"] == approx(wilson(sum(chosen == true), len(true)))
    assert scores["baseline_accuracy"] == approx(stats.mode(true).count / len(true))
    assert scores["loss"] == approx(metrics.log_loss(true, probabilities.astype("f4")), rel=1e-4)
    assert scores["confusion"] == metrics.confusion_matrix(true, chosen).tolist()
    assert_each_class(scores, true, chosen)
    if classes > 2:
        assert scores["f1"] == approx(metrics.f1_score(true, chosen, average="macro"))

    accuracies, confidences = calibration_curve(chosen == true, confidence, n_bins=15)
    sizes = np.histogram(confidence, bins=15, range=(0, 1))[0]
    error = np.average(abs(accuracies - confidences), weights=sizes[sizes > 0])
    assert scores["calibration_error"] == approx(error, rel=1e-4)


@pytest.mark.parametrize(("positive", "threshold"), [(1, 0.5), (0, 0.3), (1, 0.8)])
def test_two_classes_with_a_threshold_and_tied_scores(project, positive, threshold):
    project.config(blobs(classes=2, spread=2), data={"positive": positive}, threshold=threshold)
    x, labels = blobs(200, 2, spread=2, seed=1)
    probabilities, scores = predicted_and_scored(project, x.round(), labels)
    true, chosen = labels == positive, probabilities[:, positive] >= threshold
    assert scores["precision"] == approx(metrics.precision_score(true, chosen))
    assert scores["recall"] == approx(metrics.recall_score(true, chosen))
    assert scores["f1"] == approx(metrics.f1_score(true, chosen))
    assert scores["roc_auc"] == approx(metrics.roc_auc_score(true, probabilities[:, positive]))


@pytest.mark.parametrize("recall", [0.5, 0.9, 1])
def test_a_threshold_for_a_recall_is_the_highest_that_reaches_it(project, recall):
    x, true = blobs(94, 2, spread=2, seed=1)
    np.savez("validation.npz", x=x, y=true)
    data = {"validation": "validation.npz", "positive": 1}
    project.config(blobs(classes=2, spread=2), data=data, threshold={"recall": recall})
    project.train()
    model = cnnctl.load("run")
    probabilities = model.predict(x)[:, 1]
    _, recalls, thresholds = metrics.precision_recall_curve(true, probabilities)
    highest = thresholds[recalls[:-1] >= recall].max()
    assert np.array_equal(np.array(model.predict_labels(x)) == "1", probabilities >= highest)


def test_multilabel(project):
    def samples(seed):
        x, noise = np.random.default_rng(seed).normal(size=(2, 150, 3))
        return x, (x + noise > [-0.5, 0, 1]).astype(int)

    project.config(samples(0), task="multilabel")
    x, true = samples(1)
    probabilities, scores = predicted_and_scored(project, x, true)
    chosen = probabilities >= 0.5
    assert scores["accuracy"] == approx(metrics.accuracy_score(true, chosen))
    assert scores["accuracy_interval"] == approx(wilson((chosen == true).all(axis=1).sum(), 150))
    assert scores["f1"] == approx(metrics.f1_score(true, chosen, average="macro"))
    assert scores["loss"] == approx(metrics.log_loss(true.ravel(), probabilities.ravel()), rel=1e-4)
    assert_each_class(scores, true, chosen)


def test_regression_on_targets_of_different_sizes(project):
    def samples(seed):
        x, noise = np.random.default_rng(seed).normal(size=(2, 150, 2))
        return x, (x + noise) * [1, 30] + [0, 5000]

    project.config(samples(0), task="regression")
    x, true = samples(1)
    values, scores = predicted_and_scored(project, x, true)
    functions = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for key, function in functions.items():
        each = function(true, values, multioutput="raw_values")
        assert column(scores["targets"], key) == approx(each, rel=1e-4)
    assert scores["r2"] == approx(metrics.r2_score(true, values), rel=1e-4)
    assert scores["mae"] == approx(metrics.mean_absolute_error(true, values), rel=1e-4)
    # Our RMSE pools all values, where scikit-learn's is the mean of each target's RMSE.
    assert scores["rmse"] ** 2 == approx(metrics.mean_squared_error(true, values), rel=1e-4)
    assert scores["baseline_rmse"] ** 2 == approx(true.var(axis=0).mean(), rel=1e-4)

    squares = np.square(true - values).mean(axis=1)
    resampled = stats.bootstrap([squares], np.mean, rng=0).confidence_interval
    assert scores["rmse_interval"] == approx(np.sqrt(resampled), rel=0.02)


def test_segmentation(project):
    write_scenes()
    write_scenes("new", 30, sizes=[(16, 16)], first=20)
    write_config(epochs=2)
    project.train()
    scores = project.json("evaluate", "run", "new")
    names = range(20, 50)
    masks = cnnctl.load("run").predict_masks([f"new/images/{name}.png" for name in names])
    chosen = MARKS[np.array(masks)]
    true = np.array([read(f"new/masks/{name}_mask.png") for name in names])
    pixels = true.ravel(), chosen.ravel()
    functions = {
        "iou": metrics.jaccard_score,
        "dice": metrics.f1_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
    }
    for key, function in functions.items():
        assert column(scores["classes"], key) == approx(function(*pixels, average=None)), key
    assert scores["mean_iou"] == approx(metrics.jaccard_score(*pixels, average="macro"))
    assert scores["dice"] == approx(metrics.f1_score(*pixels, average="macro"))
    assert scores["pixel_accuracy"] == approx(metrics.accuracy_score(*pixels))

    pairs = zip(true, chosen, strict=True)
    tables = np.array([metrics.confusion_matrix(a.ravel(), b.ravel()) for a, b in pairs])

    def mean_iou(pictures):
        table = tables[pictures].sum(axis=0)
        return np.mean(table.diagonal() / (table.sum(0) + table.sum(1) - table.diagonal()))

    resampled = stats.bootstrap([range(30)], mean_iou, n_resamples=2000, method="percentile", rng=0)
    for_few_pictures = stats.t.ppf(0.975, 29) / stats.norm.ppf(0.975) * np.sqrt(30 / 29)
    margins = for_few_pictures * (np.array(resampled.confidence_interval) - scores["mean_iou"])
    assert np.array(scores["mean_iou_interval"]) - scores["mean_iou"] == approx(margins, rel=0.15)


def hanley_mcneil_interval(area, faulty, good):
    """The score interval of Newcombe (2006), method 5."""

    def excess(true):
        others = (faulty + good) / 2 - 1
        factor = 1 + others * ((1 - true) / (2 - true) + true / (1 + true))
        deviation = np.sqrt(true * (1 - true) * factor / (faulty * good))
        return abs(true - area) - stats.norm.ppf(0.975) * deviation

    return [optimize.brentq(excess, 0, area), optimize.brentq(excess, area, 1)]


def test_anomaly_detection(project):
    random = np.random.default_rng(0)
    for folder, count in (("train/good", 20), ("test/good", 14), ("test/spot", 9)):
        Path("parts", folder).mkdir(parents=True)
        Path("parts/ground_truth/spot").mkdir(parents=True, exist_ok=True)
        for index, pixels in enumerate(random.normal(120, 12, (count, 12, 16))):
            if folder == "test/spot":
                mask = np.zeros(pixels.shape, np.uint8)
                mask[2:6, index : index + 4] = 255
                pixels[mask > 0] += 4 * index
                Image.fromarray(mask).save(f"parts/ground_truth/spot/{index}_mask.png")
            Image.fromarray(pixels.astype(np.uint8)).save(f"parts/{folder}/{index}.png")
    network = {"layers": [NEAREST[0] | {"kernel": 3}]}
    config = {"task": "anomaly", "data": {"train": "parts"}, "network": network}
    Path("net.json").write_text(json.dumps(config))
    project.train()
    scores, model = project.json("evaluate", "run"), cnnctl.load("run")
    folders, true = ["parts/test/spot", "parts/test/good"], np.arange(23) < 9
    found = model.anomaly_scores(folders)
    alarms = found > model.threshold
    assert 0.5 < scores["roc_auc"] == approx(metrics.roc_auc_score(true, found))
    interval = hanley_mcneil_interval(scores["roc_auc"], 9, 14)
    assert scores["roc_auc_interval"] == approx(interval, abs=2e-4)
    assert scores["recall"] == approx(metrics.recall_score(true, alarms))
    assert scores["recall_interval"] == approx(wilson(alarms[true].sum(), 9))
    assert scores["false_alarm_rate_interval"] == approx(wilson(alarms[~true].sum(), 14))

    maps = model.anomaly_maps(folders)
    masks = np.zeros(maps.shape, bool)
    masks[:9] = [read(f"parts/ground_truth/spot/{index}_mask.png") for index in range(9)]
    area = metrics.roc_auc_score(masks.ravel(), maps.ravel())
    assert scores["pixel_roc_auc"] == approx(area, abs=1e-4)


@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (100, 0.05), (57, 0.2)])
def test_the_threshold_of_anomalies_is_the_conformal_quantile(project, count, rate):
    x = np.random.default_rng(0).normal(size=(100 + count, 4))
    np.savez("validation.npz", x=x[100:])
    data = {"validation": "validation.npz"}
    project.config((x[:100], None), NEAREST, "anomaly", data)
    project.train(f'training={{"false_alarm_rate": {rate}}}')
    model = cnnctl.load("run")
    # The next good sample, whose score is unknown, counts as the highest.
    scores = [*model.anomaly_scores(x[100:]), 1e30]
    wanted = stats.quantile(scores, 1 - rate, method="inverted_cdf")
    assert model.threshold == approx(wanted, rel=1e-3)

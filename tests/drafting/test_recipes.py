"""Early stopping, thresholds, class weights, batch norm's statistics and earlier weights."""

import csv

import numpy as np
import pytest

import cnnctl
from tests.project import MLP, NORM_NET, arrays, blobs, log, meta, pictures, rewrite

STILL = "training.optimizer.learning_rate=1e-30"


def lopsided():
    x, y = blobs(600, 2, spread=1.5)
    kept = (y == 0) | (np.arange(600) % 10 == 1)
    return x[kept], np.array(["ok", "defect"])[y[kept]]


def test_early_stopping_keeps_the_best_epoch_on_validation(project):
    project.config(blobs(spread=2), epochs=200, early_stopping={"patience": 3})
    result = project.train()
    losses = [row["validation_loss"] for row in log()]
    assert result["best_epoch"] == np.argmin(losses) + 1 == len(losses) - 3
    assert result["validation"]["loss"] == pytest.approx(min(losses), rel=1e-6)
    assert result["validation"]["samples"] == 12


def test_a_plateau_lowers_the_rate(project):
    schedule = {"type": "plateau", "patience": 1, "factor": 0.5}
    project.config(epochs=6, schedule=schedule, optimizer={"learning_rate": 1e-20})
    project.train()
    assert [row["learning_rate"] * 1e20 for row in log()] == pytest.approx(
        [1, 1, 1, 0.5, 0.5, 0.25]
    )


def test_balanced_weights_find_more_of_the_rare_class(project):
    project.config(lopsided(), epochs=10)
    project.train()
    project.train("training.loss.class_weights=balanced", out="weighted")
    plain, weighted = (project.json("evaluate", run, "data.npz") for run in ("run", "weighted"))
    assert weighted["positive"] == "defect" and weighted["recall"] > plain["recall"] + 0.1
    assert meta("weighted/model.npz")["class_weights"] == pytest.approx([3, 0.6])


def test_a_threshold_is_stored_and_used_everywhere(project):
    x, y = lopsided()
    project.config((x, y), threshold=0.1, data={"train_rate": 1})
    result, model = project.train(), cnnctl.load("run")
    probabilities = model.predict(x)[:, 0]
    expected = np.where(probabilities >= 0.1, "defect", "ok")
    assert ((probabilities >= 0.1) & (probabilities < 0.5)).any()
    rows = list(csv.DictReader(project.run("predict", "run", "data.npz").stdout.splitlines()))
    assert [row["label"] for row in rows] == list(expected) == model.predict_labels(x)
    accuracy = np.mean(expected == y)
    assert result["train"]["accuracy"] == model.evaluate("data.npz")["accuracy"] == accuracy


def test_a_threshold_reaches_the_wanted_recall_on_validation(project):
    x, y = lopsided()
    np.savez("validation.npz", x=x[::-1] + 0.1, y=y[::-1])
    project.config((x, y), threshold={"recall": 0.9}, data={"validation": "validation.npz"})
    assert project.train()["threshold"] == meta("run/model.npz")["threshold"] < 0.5
    assert project.json("evaluate", "run", "validation.npz")["recall"] == pytest.approx(0.9)


def test_a_short_run_is_saved_with_fresh_statistics(project):
    images, labels = pictures(64)
    data = {"normalize": "none", "train_rate": 1}
    project.config((images, labels), [{"type": "batch_norm"}, *MLP], data=data, iterations=3)
    assert project.train()["train"]["accuracy"] > 0.9
    name = "layers.0.running_mean"
    assert arrays("run/model.npz")[name] == pytest.approx(images.mean(), rel=1e-4)
    assert arrays("run/checkpoint.npz")[name] == pytest.approx(images.mean() * 0.271, rel=0.05)


def test_statistics_that_lag_after_a_longer_run_are_mended(project, monkeypatch):
    monkeypatch.setattr("cnnctl.training.solvers.gradient.SETTLING_STEPS", 0)
    x, y = blobs()
    project.config((x + 100, y), [{"type": "batch_norm"}, *MLP], data={"normalize": "none"})
    assert "statistics anew" in project.run("train", "net.json", "--out", "run").stderr
    assert project.json("evaluate", "run")["accuracy"] > 0.9


def test_a_last_batch_of_one_does_not_break_batch_norm(project):
    layers = [{"type": "dense", "units": 8, "batch_norm": True}, {"type": "dense"}]
    project.config(blobs(33), layers, data={"train_rate": 1}, epochs=40)
    assert project.train()["train"]["accuracy"] > 0.9


def test_scores_do_not_depend_on_the_evaluation_batch(project, monkeypatch):
    project.config(pictures(), NORM_NET)
    project.train()
    whole = project.json("evaluate", "run", "data.npz")
    monkeypatch.setattr("cnnctl.metrics.evaluation.BATCH_MEMORY", 0)
    single = project.json("evaluate", "run", "data.npz")
    assert single["confusion"] == whole["confusion"]
    assert single["loss"] == pytest.approx(whole["loss"], rel=1e-4)


def test_training_starts_from_earlier_weights(project):
    project.config()
    project.train()
    project.train("network.weights=run", STILL, out="next")
    np.testing.assert_equal(arrays("next/model.npz"), arrays("run/model.npz"))


@pytest.mark.parametrize("classes", [["a", "b"], ["a", "b", "c"]])
def test_other_classes_get_a_new_last_layer(project, classes):
    project.config()
    project.train()
    x, y = blobs(classes=len(classes))
    project.config((x, np.array(classes)[y]))
    project.train("network.weights=run/model.npz", STILL, out="next")
    old, new = arrays("run/model.npz"), arrays("next/model.npz")
    assert np.array_equal(old["layers.0.weight"], new["layers.0.weight"])
    assert not np.array_equal(old["layers.1.weight"], new["layers.1.weight"])


def test_weights_of_another_network_are_refused(project):
    project.config()
    project.train()
    start = ("train", "net.json", "--set", "network.weights=run/model.npz")
    message = project.refusal(*start, "--set", "network.layers[0].units=5")
    assert "model.npz: layers.0.weight: found [2, 16], but the network needs [2, 5]" in message
    rewrite("run/model.npz", **{"layers.0.bias": np.full(16, np.nan)})
    assert "not finite" in project.refusal(*start)

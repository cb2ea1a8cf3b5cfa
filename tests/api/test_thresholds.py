"""Which class a threshold protects, how it is found, and that every command decides by it."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import cnnctl
from cnnctl.tasks.thresholds import threshold_for_cost
from tests.project import blobs
from tests.serving.client import serving


def parts(labels=("fine", "defect"), count=600, seed=0):
    """Two overlapping classes, of which the first is the rarer."""
    x, y = blobs(count, 2, spread=1.5, seed=seed)
    kept = (y == 1) | (np.arange(count) % 4 == 0)
    return x[kept], np.array(labels)[y[kept]]


def exported(project, x, *options):
    """Each output of the run's ONNX graph, by name."""
    project.run("export", "run", *options)
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, {"input": np.float32(x)}), strict=True))


def predicted(project, column, *options):
    lines = project.run("predict", "run", "data.npz", *options).stdout.splitlines()
    return [row[column] for row in csv.DictReader(lines)]


@pytest.mark.parametrize("labels", [("fine", "defect"), ("ok", "not_ok"), ("OK", "NG")])
def test_a_label_that_names_a_fault_is_positive_even_if_it_is_commoner(project, labels):
    project.config(parts(labels), threshold={"recall": 0.9})
    assert project.train()["positive"] == labels[1]


@pytest.mark.parametrize("threshold", ["0.2", '{"recall": 0.9}', '{"miss_cost": 5}'])
def test_a_threshold_is_refused_for_a_class_that_is_merely_rarer(project, threshold):
    project.config(parts(("cat", "dog")), data={"validation_rate": 0.2})
    assert project.train()["positive"] == "cat"
    assert "data.positive" in project.refusal("evaluate", "run", "--threshold=0.2")
    for config in ("net.json", "run/config.json"):
        wish = f"--set=training.threshold={threshold}"
        assert "data.positive" in project.refusal("train", config, "--out=other", wish)
    result = project.train(f"training.threshold={threshold}", "data.positive=dog", out="other")
    assert result["positive"] == "dog"


@pytest.mark.parametrize("labels", [("fine", "defect"), ("good", "scratch")])
def test_every_command_decides_by_the_given_threshold(project, labels):
    x, y = parts(labels)
    project.config((x, y))
    project.train()
    assert list(exported(project, x)) == ["output"]
    model, option = cnnctl.load("run", threshold=0.1), "--threshold=0.1"
    is_flagged = model.predict(x)[:, model.classes.index(labels[1])] >= 0.1
    expected = [labels[int(flag)] for flag in is_flagged]
    assert expected != predicted(project, "label")
    assert expected == predicted(project, "label", option) == model.predict_labels(x)
    outputs = exported(project, x, option)
    assert list(outputs) == ["output", "label"]
    assert expected == [model.classes[index] for index in outputs["label"]]
    scores = project.json("evaluate", "run", "data.npz", option)
    assert scores["recall"] == pytest.approx(is_flagged[y == labels[1]].mean())
    with serving("run", threshold=0.1) as client:
        assert expected == [row["label"] for row in client.predict(x.tolist())]


def test_a_multilabel_export_flags_the_labels_that_are_predicted(project):
    x, _ = blobs(spread=1.5)
    project.config((x, np.int64(x > 0)), task="multilabel", threshold=0.2)
    project.train()
    model, outputs = cnnctl.load("run"), exported(project, x)
    assert (outputs["label"] != (outputs["output"] >= 0.5)).any()
    chosen = [np.array(model.classes)[flags].tolist() for flags in outputs["label"]]
    assert chosen == model.predict_labels(x)
    assert predicted(project, "labels") == list(map(";".join, chosen))
    with serving("run") as client:
        assert predicted(project, "labels") == [row["labels"] for row in client.predict(x.tolist())]


def test_multilabel_predictions_name_the_labels_only_under_a_threshold(project):
    x, _ = blobs(spread=1.5)
    project.config((x, np.int64(x > 0)), task="multilabel")
    project.train()
    plain, chosen = (
        project.run("predict", "run", "data.npz", *options).stdout.splitlines()[0].split(",")
        for options in ([], ["--threshold=0.9"])
    )
    assert chosen == [*plain[:3], "labels", *plain[3:]]


def test_an_anomaly_detector_takes_another_score_as_its_threshold(project):
    x, _ = blobs()
    Path("data.csv").write_text("a,b\n" + "\n".join(f"{a},{b}" for a, b in x))
    project.run("init", "data.csv", "--task=anomaly", "-o", "net.json")
    project.train()
    scores = exported(project, x + 0.3)["output"][:, 0]
    threshold = float(np.sort(scores)[99:101].mean())
    np.savez("data.npz", x=x + 0.3)
    flags = predicted(project, "anomalous", f"--threshold={threshold}")
    assert flags == [str(int(score > threshold)) for score in scores]
    metadata = project.json("export", "run", f"--threshold={threshold}")["metadata"]
    assert json.loads(metadata["threshold"]) == threshold


@pytest.mark.parametrize(
    ("samples", "task", "threshold", "reason"),
    [
        (blobs(), "classification", 0.3, "exactly two classes"),
        (blobs(), "regression", 0.3, "does not apply to regression"),
        (parts(), "classification", 30, "between 0 and 1"),
        (parts(), "classification", "nan", "between 0 and 1"),
    ],
)
def test_a_threshold_that_cannot_decide_is_refused(project, samples, task, threshold, reason):
    project.config(samples, task=task, epochs=1)
    project.train()
    assert reason in project.refusal("export", "run", f"--threshold={threshold}")


def test_a_miss_cost_lowers_the_cost_and_compare_tests_it(project):
    project.config(parts(("defect", "fine"), 6000), epochs=2)
    project.train(out="plain")
    result = project.train("training.threshold.miss_cost=10")
    scores = project.json("evaluate", "run")
    (_, misses), (false_alarms, _) = scores["confusion"]
    cost = (10 * misses + false_alarms) / scores["samples"]
    assert result["test"]["cost"] == scores["cost"] == pytest.approx(cost)
    compared = project.json("compare", "plain", "run")["runs"][1]
    assert (compared["shared"]["score"], compared["verdict"]) == ("cost", "better")
    assert compared["shared"]["scores"]["cost"]["this"] == pytest.approx(cost)
    assert compared["shared"]["scores"]["accuracy"]["difference"] < 0
    assert "By cost, run is better" in project.run("compare", "plain", "run").stdout


def simulated(random, count, separation, bias):
    """Probabilities whose log-odds are too high by `bias`; a fifth of the samples is positive."""
    is_positive = np.arange(count) % 5 == 0
    evidence = random.normal(size=count) + separation * (is_positive - 0.5)
    log_odds = separation * evidence + np.log(1 / 4) + bias
    return np.float32(1 / (1 + np.exp(np.stack([log_odds, -log_odds], axis=1)))), is_positive


@pytest.mark.parametrize(
    ("count", "separation", "bias", "miss_cost"),
    [(30, 2, 0, 10), (30, 2, 0, 100), (30, 9, 0, 100), (1000, 2, 3, 10)],
)
def test_the_cost_on_new_samples_is_near_the_least(count, separation, bias, miss_cost):
    random = np.random.default_rng(0)
    new, is_positive = simulated(random, 50_000, separation, bias)

    def cost(threshold):
        return np.where(new[:, 1] >= threshold, ~is_positive, miss_cost * is_positive).mean()

    parts = [simulated(random, count, separation, bias) for _ in range(10)]
    costs = [cost(threshold_for_cost(*part, miss_cost)) for part in parts]
    least = cost(1 / (1 + miss_cost * np.exp(-bias)))
    assert np.mean(costs) < 1.15 * least + 0.01

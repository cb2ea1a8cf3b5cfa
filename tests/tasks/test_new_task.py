"""A task that the package does not know works in the commands, given only its name."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from tests.project import assert_same_run

WITH_PEAKS = f"""
import typing, cnnctl.tasks
cnnctl.tasks.__path__.append({str(Path(__file__).parent)!r})
cnnctl.tasks.TaskName = typing.Literal[cnnctl.tasks.TaskName, "peaks"]
from cnnctl.cli.main import main
main()
"""
LAYERS = [
    {"type": "conv", "filters": 8, "kernel": 3, "padding": 1, "activation": "relu", "name": "body"},
    {"type": "global_mean_pool"},
    {"type": "dense", "units": 1, "name": "count"},
    {"type": "conv", "from": "body", "filters": 1, "kernel": 1},
]


@pytest.fixture
def run(project):
    """Write signals with 0 to 3 peaks, and return a function that runs a command."""
    random = np.random.default_rng(0)
    places = [np.sort(random.choice(16, index % 4, replace=False)) for index in range(300)]
    signals = random.normal(0, 0.02, (300, 16, 1))
    for signal, own in zip(signals, places, strict=True):
        signal[own] += 1
    cells = np.array([";".join(map(str, own)) for own in places])
    project.config((signals, cells), LAYERS, "peaks", epochs=20, schedule="constant")

    def run(*arguments, code=0):
        assert project.start(*arguments, script=WITH_PEAKS).wait() == code, errors()
        return Path("out.txt").read_text()

    return run


def errors():
    return Path("err.txt").read_text()


def test_it_trains_evaluates_and_predicts(run):
    trained = json.loads(run("train", "net.json", "--out", "run", "--json"))["test"]
    assert trained["accuracy"] > 0.95 and Path("run/report.html").exists()
    evaluated = json.loads(run("evaluate", "run", "--json"))
    assert evaluated["accuracy"] == trained["accuracy"]
    assert evaluated["loss"] == pytest.approx(trained["loss"], rel=1e-4)

    assert "no score to test" in run("compare", "run", "run")

    predicted = list(csv.DictReader(run("predict", "run", "data.npz").splitlines()))
    assert list(predicted[0]) == ["input", "peaks"] and "Found 450 peaks." in errors()
    truth = np.load("data.npz")["y"]
    with Path("run/held_out.csv").open() as file:
        for row in csv.DictReader(file):
            assert row["target"] == truth[int(row["input"])]
            assert row["peaks"] == predicted[int(row["input"])]["peaks"]


def test_it_resumes_exactly_and_notices_other_targets(run):
    run("train", "net.json", "--out", "whole", "--set=training.epochs=4")
    run("train", "net.json", "--out", "run", "--set=training.epochs=2")
    resume = "train", "net.json", "--out", "run", "--set=training.epochs=4", "--resume"
    run(*resume)
    assert_same_run("run", "whole")

    data = dict(np.load("data.npz"))
    data["y"][1] = "2;5"
    np.savez("data.npz", **data)
    run(*resume, code=2)
    assert "has changed" in errors()


def test_the_gradients_from_both_outputs_are_right(run):
    run("check", "net.json")


def test_a_config_without_the_named_layer_is_refused(run):
    run("train", "net.json", "--set=network.layers[2].name=other", code=2)
    assert "count" in errors()

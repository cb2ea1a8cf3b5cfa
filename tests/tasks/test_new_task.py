"""A task that the package does not know works in the commands, given only its name."""

import contextlib
import csv
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.project import Project, assert_same_run
from tests.serving.client import serving

WITH_PEAKS = f"""
import typing, cnnctl.tasks
cnnctl.tasks.__path__.append({str(Path(__file__).parent)!r})
cnnctl.tasks.TaskName = typing.Literal[cnnctl.tasks.TaskName, "peaks"]
"""
LAYERS = [
    {"type": "conv", "filters": 8, "kernel": 3, "padding": 1, "activation": "relu", "name": "body"},
    {"type": "global_mean_pool"},
    {"type": "dense", "units": 1, "name": "count"},
    {"type": "conv", "from": "body", "filters": 1, "kernel": 1},
]


def run_command(folder, arguments, code):
    os.environ["XDG_CACHE_HOME"] = str(folder / ".cache")
    with contextlib.chdir(folder):
        result = Project().run(*arguments, code=code)
    return result.stdout, result.stderr


def ask_server(model, upload):
    with serving(model) as client:
        assert client.call("GET", "/").status == 200
        return client.predict(upload.read_bytes())


@pytest.fixture(scope="module")
def process():
    """A process of its own, since the task must be named before the commands are imported."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=exec, initargs=(WITH_PEAKS,)) as pool:
        yield pool


@pytest.fixture
def run(project, process):
    """Write signals with 0 to 3 peaks, and return a function that runs a command."""
    random = np.random.default_rng(0)
    places = [np.sort(random.choice(16, index % 4, replace=False)) for index in range(300)]
    signals = random.normal(0, 0.02, (300, 16, 1))
    for signal, own in zip(signals, places, strict=True):
        signal[own] += 1
    cells = np.array([";".join(map(str, own)) for own in places])
    project.config((signals, cells), LAYERS, "peaks", epochs=20, schedule="constant")

    def run(*arguments, code=0):
        stdout, stderr = process.submit(run_command, Path.cwd(), arguments, code).result()
        Path("err.txt").write_text(stderr, encoding="utf-8")
        return stdout

    return run


def errors():
    return Path("err.txt").read_text(encoding="utf-8")


def test_it_trains_evaluates_and_predicts(run):
    trained = json.loads(run("train", "net.json", "--out", "run", "--json"))["test"]
    assert trained["accuracy"] > 0.95 and Path("run/report.html").exists()
    evaluated = json.loads(run("evaluate", "run", "--json"))
    assert evaluated["accuracy"] == trained["accuracy"]
    assert evaluated["loss"] == pytest.approx(trained["loss"], rel=1e-4)

    predicted = list(csv.DictReader(run("predict", "run", "data.npz").splitlines()))
    assert list(predicted[0]) == ["input", "peaks"] and "Found 450 peaks." in errors()
    truth = np.load("data.npz")["y"]
    with Path("run/held_out.csv").open() as file:
        for row in csv.DictReader(file):
            assert row["target"] == truth[int(row["input"])]
            assert row["peaks"] == predicted[int(row["input"])]["peaks"]


def test_the_commands_that_read_a_model_work_or_say_why_not(run):
    run("train", "net.json", "--out", "run")
    assert "accuracy" in Path("run/report.html").read_text(encoding="utf-8")
    assert "50 parameters" in run("summary", "run")
    assert "no score to test" in run("compare", "run", "run")
    assert "a peak at each place" in run("export", "run", "--output", "peaks.onnx")
    run("explain", "run", "data.npz", "--output", "maps", code=2)
    assert errors().endswith("Error: the task peaks has no class or target to explain\n")


def test_the_commands_that_read_a_config_work_or_say_why_not(run):
    run("init", "data.npz", "--task", "peaks", "--output", "new.json", code=2)
    assert errors().endswith("Error: the task peaks has no recipe; write its config by hand\n")
    assert "to train in batches" in run("summary", "net.json")
    assert "training step" in run("profile", "net.json", "--seconds", "0.05")
    assert "Not checked: labels" in run("audit", "net.json")
    run("tune", "net.json", "--minutes", "0.05", "--output", "tuned.json")
    assert json.loads(Path("tuned.json").read_text())["task"] == "peaks"


def test_it_is_served(run, process):
    run("train", "net.json", "--out", "run")
    signals, cells = np.load("data.npz").values()
    np.save("some.npy", signals[:8])
    rows = process.submit(ask_server, Path("run").resolve(), Path("some.npy").resolve()).result()
    assert [row["peaks"] for row in rows] == list(cells[:8])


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

"""What `init` chooses for signals and tables."""

import json
from pathlib import Path

import numpy as np
import pytest

from cnnctl.api import init as job
from cnnctl.drafting import trials
from cnnctl.tasks.recipes import signals, tables
from cnnctl.tasks.recipes.settings import Preset
from tests.project import arrays
from tests.waves import write_waves


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(job, "TIMED_SECONDS", 0)
    monkeypatch.setattr(trials, "ENOUGH_SCORED", 30)
    monkeypatch.setattr(signals, "USUAL_FEATURES", 100)
    monkeypatch.setattr(signals, "MIN_FEATURES", 100)


def init(project, *arguments):
    project.run("init", *arguments, "-o", "net.json")
    return json.loads(Path("net.json").read_text())


def kinds(config):
    return [layer["type"] for layer in config["network"]["layers"]]


@pytest.mark.parametrize(("as_numbers", "score"), [(False, "accuracy"), (True, "r2")])
def test_a_few_series_get_random_convolutions_and_their_own_test_file(project, as_numbers, score):
    write_waves("w_TRAIN.ts", 40, (30, 50), as_numbers=as_numbers)
    write_waves("w_TEST.ts", 14, (30, 60), seed=1, as_numbers=as_numbers)
    Path("w_TEST.ts").write_text(Path("w_TEST.ts").read_text().replace(",", ",?,", 1))
    config = init(project, "w_TRAIN.ts")
    assert config["task"] == ("regression" if as_numbers else "classification")
    assert config["data"]["test"] == "w_TEST.ts" and "lengths" in config["data"]
    assert as_numbers or kinds(config) == ["random_convolutions", "dense"]
    test = project.train()["test"]
    assert test["samples"] == 14 and test[score] > 0.9


def test_a_linear_model_wins_where_one_place_holds_the_answer(project):
    x = np.random.default_rng(0).normal(size=(90, 20, 1))
    np.savez("a.npz", x=x, y=x[:, 7, 0])
    assert kinds(init(project, "a.npz", "--input", "20,1")) == ["dense"]


def test_many_series_get_learnt_convolutions(project, monkeypatch):
    monkeypatch.setattr(signals, "MAX_SIGNALS_TO_SOLVE", 10)
    write_waves("set/w.ts", 30, (30, 31))
    assert kinds(init(project, "set"))[0] == "conv"


def test_random_convolutions_start_from_the_data_and_never_learn(project):
    write_waves("w.ts", 40, (40, 41))
    layers = [{"type": "random_convolutions", "features": 64}, {"type": "dense"}]
    project.config(layers=layers, data={"train": "w.ts"})
    project.train("training.epochs=1")
    project.train("training.epochs=3", out="longer")
    first, later = arrays("run/model.npz"), arrays("longer/model.npz")
    fixed = [name for name in first if name.startswith("layers.0.")]
    assert all(np.array_equal(first[name], later[name]) for name in fixed)
    assert first["layers.0.bias_0"].all() and not first["layers.0.weight_0"].sum(axis=0).any()


def test_random_convolutions_must_read_the_input(project):
    layers = [{"type": "relu"}, {"type": "random_convolutions"}, {"type": "dense"}]
    project.config((np.random.default_rng(0).normal(size=(20, 30, 1)), np.arange(20) % 2), layers)
    assert "make it the first layer" in project.refusal("train", "net.json")


def test_linear_classes_get_logistic_regression_on_all_rows(project):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 8))
    np.savez("a.npz", x=x, y=x.sum(axis=1) + random.logistic(size=400) > 0)
    config = init(project, "a.npz")
    assert kinds(config) == ["dense"] and not config["data"].get("validation_rate")


def test_trials_give_the_same_losses_on_any_number_of_threads(project, monkeypatch):
    losses, cross_validate = [], trials.DraftTrials.cross_validate

    def recording(self, candidate):
        scores = cross_validate(self, candidate)
        losses.append(scores["loss"])
        return scores

    monkeypatch.setattr(trials.DraftTrials, "cross_validate", recording)
    monkeypatch.setattr(tables, "FOR_SMALL_TABLES", [Preset(10, 0.003, 0.1)])
    x = np.random.default_rng(0).normal(size=(2600, 200))
    np.savez("a.npz", x=x, y=x[:, 0] ** 2)
    for threads in (1, 2):
        project.run("init", "a.npz", "--threads", threads, "-o", f"{threads}.json")
    assert len(losses) == 4 and losses[:2] == losses[2:]


def test_trials_on_a_time_series_never_learn_from_the_future(project, monkeypatch):
    folds, make_folds = [], trials.make_folds
    monkeypatch.setattr(trials, "make_folds", lambda *a: folds.extend(make_folds(*a)) or folds[-2:])
    values = np.random.default_rng(0).normal(size=(200, 2)).cumsum(axis=0)
    days = np.datetime64("2020-01-01") + np.arange(200)
    lines = [f"{day},{x},{y}" for day, (x, y) in zip(days, values, strict=True)]
    Path("log.csv").write_text("\n".join(["date,x,y", *lines]))
    assert init(project, "log.csv", "--target", "y")["data"]["train"]["time"] == "date"
    assert folds and all(fold.train.max() < fold.held_out.min() for fold in folds)

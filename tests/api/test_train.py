import json
import weakref
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from cnnctl.inference.runner import Runner
from cnnctl.tasks import task_named
from tests.project import (
    AUGMENT,
    CONV,
    MLP,
    NORM_NET,
    arrays,
    assert_same_run,
    blobs,
    flat,
    log,
    meta,
    pictures,
    slashed,
)

TRAIN = ("train", "net.json", "--out", "run")


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_a_classifier_learns_and_reports_its_saved_model(project, backend):
    project.config()
    result = project.train(options=["--backend", backend])
    assert (result["backend"], slashed(result["model"]), result["validation"]) == (
        backend,
        "run/model.npz",
        None,
    )
    assert (result["train"]["samples"], result["test"]["samples"]) == (120, 30)
    assert result["test"]["accuracy"] > 0.9
    scores = project.json("evaluate", "run/model.npz")
    assert flat(result["test"]) == pytest.approx(
        flat({key: scores[key] for key in result["test"]}), rel=1e-4
    )
    assert [(row["epoch"], row["step"]) for row in log()] == [(1, 8), (2, 16), (3, 24), (4, 32)]
    assert log()[-1]["test_loss"] == pytest.approx(result["test"]["loss"], rel=1e-6)


def test_a_pipe_gets_a_line_per_epoch_and_stdout_only_the_result(project):
    project.config()
    result = project.run(*TRAIN)
    assert [line[:9] for line in result.stderr.splitlines()[-4:]] == [
        f"epoch {epoch}/4" for epoch in (1, 2, 3, 4)
    ]
    assert "Back end: " in result.stderr and "\r" not in result.stderr
    assert result.stdout.startswith("Test accuracy") and "run/model.npz" in slashed(result.stdout)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_running_scores_count_each_sample_once(project, monkeypatch, task):
    monkeypatch.setattr("cnnctl.training.running_scores.COLLECTED_VALUES", 50)
    project.config(task=task, epochs=1, batch_size=7, optimizer={"learning_rate": 1e-30})
    scores = project.train()["train"]
    scores = {key: scores[key] for key in task_named(task).metrics.logged}
    assert {key: log()[0][f"train_{key}"] for key in scores} == pytest.approx(scores, rel=1e-5)


def test_the_seed_decides_the_weights_and_the_written_config_runs_again(project):
    project.config(pictures(), NORM_NET, data={"augment": AUGMENT})
    project.train()
    project.run("train", "run/config.json", "--out", "again")
    assert_same_run("run", "again")
    assert Path("run/config.json").read_text() == Path("again/config.json").read_text()
    project.train("training.seed=1", out="other")
    name = "layers.0.weight"
    assert not np.array_equal(arrays("run/model.npz")[name], arrays("other/model.npz")[name])
    assert meta("run/model.npz")["lineage"] == meta("other/model.npz")["lineage"]
    written = json.loads(Path("run/config.json").read_text())
    assert written["network"]["input"] == [8, 8, 1] and written["data"]["train_rate"] == 0.8
    assert written["training"]["loss"]["type"] == "cross_entropy"


def test_data_on_the_disk_trains_as_it_does_in_memory(project, monkeypatch):
    project.config(pictures(), NORM_NET)
    project.train()
    monkeypatch.setattr("cnnctl.data.store.usable_memory", lambda: 0)
    project.train(out="disk")
    assert_same_run("run", "disk")


def test_a_closing_softmax_changes_nothing(project):
    project.config()
    project.train()
    project.config(layers=[*MLP, {"type": "softmax"}])
    project.train(out="closed")
    assert_same_run("run", "closed")


def test_iterations_end_with_a_partial_epoch(project):
    project.config(iterations=11)
    assert project.train()["steps"] == 11
    assert [(row["epoch"], row["step"]) for row in log()] == [(1, 8), (2, 11)]


def test_without_a_test_part_there_is_no_test_score(project):
    project.config(data={"train_rate": 1})
    assert project.train()["test"] is None and "test_loss" not in log()[0]
    assert "no test part" in project.refusal("evaluate", "run")


def test_runs_are_numbered_and_never_overwritten(project):
    project.config(epochs=1)
    assert [slashed(project.json("train", "net.json")["run"]) for _ in "ab"] == [
        "runs/net",
        "runs/net-2",
    ]
    before = Path("runs/net/model.npz").read_bytes()
    assert "already holds a run" in project.refusal("train", "net.json", "--out", "runs/net")
    assert Path("runs/net/model.npz").read_bytes() == before
    Path("config.json").write_text("mine")
    assert "already holds config.json" in project.refusal("train", "net.json", "--out", ".")
    assert "cannot be made" in project.refusal("train", "net.json", "--out", "data.npz")


def test_regression_is_reported_in_the_users_units(project):
    x = blobs()[0]
    y = np.stack([5000 + 300 * x[:, 0], x[:, 1] / 100], axis=1)
    project.config((x, y), task="regression", epochs=20, loss="huber", data={"train_rate": 1})
    scores, errors = project.train()["train"], cnnctl.load("run").predict(x) - y
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert scores["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert scores["r2"] == pytest.approx(np.mean(1 - np.mean(errors**2, 0) / y.var(0)), rel=1e-4)
    assert scores["r2"] > 0.98


def test_an_autoencoder_scores_strange_samples_highest(project):
    images = pictures(100)[0]
    layers = [{"type": "dense", "units": 4}, {"type": "dense"}, {"type": "sigmoid"}]
    project.config((images, None), layers, "autoencoder", {"normalize": "unit"}, epochs=20)
    project.train()
    model = cnnctl.load("run")
    strange = np.concatenate([images, images[:1].transpose(0, 2, 1)])
    assert model.anomaly_scores(strange).argmax() == 100
    errors = model.predict(images)[..., 0] - images
    assert model.evaluate("data.npz")["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-4)


def test_multilabel_learns_each_label(project):
    x = blobs()[0]
    flags = np.stack([x[:, 0] > 0.5, x[:, 1] > 0.5], axis=1)
    project.config((x, flags), task="multilabel", epochs=20, loss={"class_weights": "balanced"})
    assert project.train()["test"]["f1"] > 0.9
    assert cnnctl.load("run").predict_labels([[3, 3], [-2, -2]]) == [["0", "1"], []]


def test_folds_test_each_sample_once_and_end_with_a_model_of_all(project):
    project.config(blobs(spread=1.5), data={"folds": 3})
    result = project.train()
    folds = result["folds"]
    accuracies = [scores["accuracy"] for scores in folds["scores"]]
    assert sum(scores["samples"] for scores in folds["scores"]) == 150
    assert folds["mean"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert folds["deviation"]["accuracy"] == pytest.approx(np.std(accuracies, ddof=1))
    assert result["train"]["samples"] == 150 and result["test"] is None
    assert project.json("evaluate", "run/fold-2")["accuracy"] == accuracies[1]
    assert len(Path("run/folds.csv").read_text().splitlines()) == 6
    resumed = project.run("train", "run/config.json", "--out", "run", "--resume")
    assert "Mean ± standard deviation" in resumed.stdout and "epoch 1/4" not in resumed.stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"layers": [{"type": "dense", "units": 5}]},
            "units (line 10): found 5, but the data has 3",
        ),
        ({"samples": pictures(), "layers": [CONV | {"kernel": 11}, *MLP]}, "[11, 11] is larger"),
        ({"task": "regression", "layers": [*MLP, {"type": "relu"}]}, "cannot reach"),
        ({"task": "autoencoder", "layers": [*MLP, {"type": "sigmoid"}]}, "cannot reach"),
        ({"task": "regression", "loss": "cross_entropy"}, "does not suit"),
        ({"loss": {"delta": 2}}, "does not apply"),
        ({"loss": {"class_weights": {"cat": 2}}}, "names cat"),
        ({"loss": {"class_weights": [1, 2]}}, "for each of 0, 1, 2"),
        ({"threshold": 0.3}, "exactly two classes"),
        ({"early_stopping": {"monitor": "r2"}}, "classification has loss, accuracy, f1"),
        ({"layers": [{"type": "batch_norm"}, *MLP], "batch_size": 1}, "needs 2 samples"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(project, settings, expected):
    project.config(**settings)
    message = project.refusal(*TRAIN)
    assert message.startswith("net.json: ") and expected in message
    assert not Path("run").exists()


def test_a_batch_or_network_that_cannot_fit_is_refused(project, monkeypatch):
    project.config(pictures(1000), [CONV | {"filters": 256}, {"type": "dense"}], batch_size=800)
    monkeypatch.setattr("cnnctl.inference.runner.SURE_BYTES", 0)
    monkeypatch.setattr("cnnctl.inference.runner.usable_memory", lambda: 50_000_000)
    message = project.refusal(*TRAIN)
    assert "training.batch_size" in message and "has 50 MB" in message
    fitting = message.split("a batch of ")[-1].split()[0]
    project.train(f"training.batch_size={fitting}", "training.epochs=1", out="fits")
    monkeypatch.setattr("cnnctl.inference.runner.usable_memory", lambda: 100_000)
    assert "use smaller layers" in project.refusal(*TRAIN)


@pytest.mark.parametrize("steps", [1, 500])
def test_divergence_names_the_step_and_saves_no_model(project, steps):
    optimizer = {"type": "sgd", "learning_rate": 1e30}
    project.config(task="regression", iterations=steps, optimizer=optimizer)
    message = project.refusal(*TRAIN, code=1)
    assert f"at step {min(steps, 2)} " in message and "lower learning rate" in message
    assert not list(Path("run").glob("*.npz"))


def test_the_programs_are_freed_before_the_pictures_are_drawn(project, monkeypatch):
    executables, alive, start = weakref.WeakSet(), [], Runner.__init__

    def watched_start(runner, *arguments, **options):
        start(runner, *arguments, **options)
        executables.add(runner.executable)

    monkeypatch.setattr(Runner, "__init__", watched_start)
    monkeypatch.setattr("cnnctl.api.train.draw_run", lambda *_: alive.append(len(executables)))
    project.config(pictures(), NORM_NET)
    project.train()
    assert alive == [0]


def test_python_trains_silently_from_a_dictionary(project, capfd):
    project.config()
    result = cnnctl.train(json.loads(Path("net.json").read_text()))
    x, y = blobs()
    model = cnnctl.load(result.model)
    assert np.mean(model.predict(x).argmax(axis=1) == y) > 0.9
    assert model.predict(x[0]).shape == (1, 3) and model.classes == ["0", "1", "2"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("tail", "is_refused"),
    [
        (["global_mean_pool", "softmax", "dropout"], True),
        (["global_mean_pool", "tanh", "dropout", "softmax"], True),
        (["softmax", "global_mean_pool"], True),
        (["relu", "global_mean_pool"], False),
    ],
)
def test_later_layers_do_not_hide_an_activation_that_distorts_scores(project, tail, is_refused):
    layers = [{"type": "conv", "filters": 2, "kernel": 3}, *({"type": kind} for kind in tail)]
    project.config(pictures(), layers)
    result = project.run("summary", "net.json", code=2 if is_refused else 0)
    assert ("would distort the class scores" in result.stderr) == is_refused

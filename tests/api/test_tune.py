import json
import signal
from itertools import islice
from pathlib import Path

import pytest

import cnnctl
from cnnctl.config.source import read_config
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.reporter import Reporter
from cnnctl.drafting.runner import TrialRunner
from cnnctl.inference import runner
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.runs.setup import prepare
from cnnctl.tasks.tiling import frozen_maps
from cnnctl.training import batches
from cnnctl.tuning import job
from cnnctl.tuning.search import Search
from tests.pretrained import write_timm_folder
from tests.project import AUGMENT, NORM_NET, blobs, pictures, send, wait_for
from tests.scenes import write_config, write_scenes

JOURNAL = Path("tuned.trials.jsonl")
SLOW = {"type": "sgd", "learning_rate": 1e-4}
WHOLE_RUN = Search.run


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    """A count ends the search, and trials are planned as if a minute paid for 1,200 steps."""

    def limit(count):
        monkeypatch.setattr(Search, "run", lambda search: islice(WHOLE_RUN(search), count))

    limit(4)
    step_cost = job.MULTIPLICATIONS_PER_MINUTE / 1200
    monkeypatch.setattr(job, "training_cost", lambda plan: step_cost * plan.length.total)
    return limit


def tune(project, *options):
    return project.json("tune", "net.json", "--threads", 1, *options)


def recorded_trials():
    return JOURNAL.read_bytes().count(b'"record"')


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.mark.parametrize("rate", [1e-4, 100])
def test_a_rate_that_is_far_off_is_mended(project, rate):
    project.config(optimizer={"type": "sgd", "learning_rate": rate})
    before = Path("net.json").read_bytes()
    result = tune(project)
    assert result["trials"] == 4 and result["history"][0]["changes"] == {}
    assert project.json("train", result["config"])["test"]["accuracy"] > 0.9
    assert Path("net.json").read_bytes() == before


def test_the_text_owns_up_to_optimism_and_optuna_is_silent(project, capfd):
    project.config(optimizer=SLOW)
    result = project.run("tune", "net.json")
    assert "optimistic" in result.stdout and "training.optimizer" in result.stdout
    assert "study" not in result.stderr + capfd.readouterr().err


@pytest.mark.parametrize("choosing", [{"early_stopping": {}}, {"schedule": "plateau"}])
def test_it_sees_only_the_training_part_and_keeps_the_split(project, monkeypatch, choosing):
    project.config(optimizer=SLOW, **choosing)
    fits = count_calls(monkeypatch, TrialRunner, "train")
    scored = count_calls(monkeypatch, Evaluator, "state")
    assert tune(project)["best"]["changes"]
    given, tuned = (
        prepare(read_config(name).config, Reporter()).dataset for name in ("net.json", "tuned.json")
    )
    assert tuned.fingerprint == given.fingerprint and tuned.validation
    assert scored and all(set(split.rows) < set(given.train.rows) for _, split in scored)
    for _, plan, *_ in fits:
        assert plan.test is None and not set(plan.train.rows) & set(plan.validation.rows)
        assert {*plan.train.rows, *plan.validation.rows} < set(given.train.rows)


def test_trials_that_fail_do_not_end_it(project, monkeypatch):
    project.config(optimizer=SLOW)
    failures, fit = [MemoryError(), RunError("training diverged")], TrialRunner.train

    def failing(*arguments):
        if failures:
            raise failures.pop()
        return fit(*arguments)

    monkeypatch.setattr(TrialRunner, "train", failing)
    result = tune(project)
    reasons = [trial["reason"] for trial in result["history"]]
    assert reasons == ["training diverged", "out of memory", None, None]
    assert result["best"]["trial"] > 2


def test_a_batch_that_does_not_fit_the_memory_is_replaced(project, monkeypatch):
    project.config(batch_size=128)
    require = runner.require_memory

    def require_small(backend, program, besides):
        if program.sections.get("update") and program.capacity > 32:
            raise InputError("a batch needs too much memory; use less")
        require(backend, program, besides)

    monkeypatch.setattr(runner, "require_memory", require_small)
    result = tune(project)
    assert result["original"]["reason"] == "a batch needs too much memory"
    assert result["best"]["changes"]["training.batch_size"] <= 32


def test_it_continues_until_the_config_or_the_data_changes(project, few_trials):
    project.config(optimizer=SLOW)
    few_trials(2)
    first = tune(project)["history"]
    JOURNAL.write_bytes(JOURNAL.read_bytes() + b'{"state": "compl')
    second = tune(project)["history"]
    assert second[:2] == first and len({str(trial["changes"]) for trial in second}) == 4
    assert all(map(json.loads, JOURNAL.read_bytes().splitlines()))
    project.config(optimizer=SLOW, epochs=3)
    assert "The config has changed" in project.run("tune", "net.json").stderr
    project.config(blobs(seed=1), optimizer=SLOW, epochs=3)
    assert "The data has changed" in project.run("tune", "net.json").stderr
    assert recorded_trials() == 2


def test_long_trainings_are_shortened_until_there_is_time(project, few_trials):
    project.config(optimizer=SLOW, epochs=30)
    short = tune(project, "--minutes", 0.5)
    assert short["folds"] == 1 and short["share"] < 0.5
    assert not any("weight_decay" in key for each in short["history"] for key in each["changes"])
    few_trials(1)
    assert tune(project)["best"] == short["best"]
    whole = tune(project)
    assert (whole["share"], whole["trials"], whole["original"]["trial"]) == (1, 6, 5)
    assert whole["history"][5]["changes"] == short["best"]["changes"]


def test_a_trial_is_stopped_when_the_time_is_up(project, monkeypatch):
    project.config(iterations=2**30)
    monkeypatch.setattr(job, "training_cost", lambda plan: 1)
    result = project.run("tune", "net.json", "--json", "--minutes", 0.001)
    assert json.loads(result.stdout)["trials"] == 0 and "time ran out" in result.stderr
    assert read_config("tuned.json").config == read_config("net.json").config


def test_the_budget_ends_the_search_at_the_same_trial_each_time(project, monkeypatch, few_trials):
    project.config(optimizer=SLOW)
    few_trials(None)
    monkeypatch.setattr(job, "MULTIPLICATIONS_PER_MINUTE", 3e9)
    first, second = (tune(project, "-o", name)["history"] for name in ("a.json", "b.json"))
    assert 1 < len(first) < 20
    assert [each["changes"] for each in first] == [each["changes"] for each in second]
    assert Path("a.json").read_bytes() == Path("b.json").read_bytes()


def test_sigterm_leaves_the_best_so_far(project, few_trials):
    project.config(optimizer=SLOW)
    process = project.start("tune", "net.json", "--threads", "1")
    wait_for(lambda: JOURNAL.exists() and recorded_trials() > 3)
    send(process, signal.SIGTERM)
    assert process.wait() == 143 and "continues the search" in Path("err.txt").read_text()
    assert read_config("tuned.json").config.training.optimizer.learning_rate > 1e-4


def test_paths_hold_wherever_the_output_is(project, few_trials):
    project.config(data={"test": {"inputs": "./data.npz"}, "cache": "cache"})
    project.train(out="first")
    project.config(blobs(seed=1), data={"test": {"inputs": "./data.npz"}, "cache": "cache"})
    Path("a/b").mkdir(parents=True)
    few_trials(1)
    for output in ("a/b/tuned.json", "tuned.json"):
        tune(project, "-o", output, "--set", "network.weights=first")
        assert (
            read_config(output).config == read_config("net.json", ["network.weights=first"]).config
        )
    assert json.loads(Path("a/b/tuned.json").read_text())["data"]["train"] == "../../data.npz"
    assert json.loads(Path("tuned.json").read_text())["data"]["test"]["inputs"] == "./data.npz"


def test_it_replaces_only_its_own_result(project, few_trials):
    few_trials(2)
    project.config(optimizer=SLOW)
    other = json.loads(Path("net.json").read_bytes()) | {"network": {"layers": [{"type": "dense"}]}}
    for text in ("[1, 2]", json.dumps(other), Path("net.json").read_text("utf-8")):
        Path("mine.json").write_text(text, "utf-8")
        assert "not replaced" in project.refusal("tune", "net.json", "-o", "mine.json")
        assert Path("mine.json").read_text("utf-8") == text
    assert tune(project)["best"]["changes"]
    JOURNAL.unlink()
    assert tune(project)["trials"] == 2
    edited = Path("tuned.json").read_text("utf-8") + "\n"
    Path("tuned.json").write_text(edited, "utf-8")
    assert "not replaced" in project.refusal("tune", "net.json")
    assert Path("tuned.json").read_text("utf-8") == edited


def test_refusals(project):
    project.config()
    assert "is an input" in project.refusal("tune", "net.json", "-o", "./net.json")
    for minutes in ("0", "-1", "nan", "inf"):
        assert "--minutes" in project.refusal("tune", "net.json", "--minutes", minutes)
    project.train()
    assert "learnt the training part" in project.refusal(
        "tune", "net.json", "--set", "network.weights=run"
    )
    JOURNAL.write_text("my notes")
    assert "not a record of trials" in project.refusal("tune", "net.json")
    assert JOURNAL.read_text() == "my notes" and not Path("tuned.json").exists()


@pytest.mark.parametrize("setting", ["training.solver=ridge", "task=anomaly"])
def test_without_gradients_there_is_nothing_to_search(project, setting):
    project.config()
    result = project.run("tune", "net.json", "--set", setting)
    assert "nothing to search" in result.stderr
    assert read_config("tuned.json").config == read_config("net.json", [setting]).config


X, Y = blobs(60)
TASKS = {
    "regression": {"samples": (X, X.sum(axis=1)), "task": "regression"},
    "multilabel": {"samples": (X, X > 0), "task": "multilabel"},
    "autoencoder": {"samples": (X, None), "task": "autoencoder"},
    "pictures": {"samples": pictures(), "layers": NORM_NET, "data": {"augment": AUGMENT}},
    "calibrated": {"data": {"validation_rate": 0.2}},
    "folds": {"data": {"folds": 3}, "iterations": 20},
}


@pytest.mark.parametrize("name", TASKS)
def test_every_task_from_python(project, few_trials, name):
    project.config(**TASKS[name], optimizer=SLOW)
    few_trials(3)
    result = cnnctl.tune(json.loads(Path("net.json").read_text()), "best.json", threads=1)
    assert result.best["scores"]["loss"] < result.original["scores"]["loss"]
    assert read_config(result.config).config.training.optimizer.learning_rate > 1e-4


def test_a_frozen_backbone_runs_once(project, monkeypatch, few_trials):
    write_timm_folder(Path("backbone"), side=32)
    project.config(pictures(30), [{"type": "dropout"}, {"type": "dense"}])
    runs = count_calls(monkeypatch, batches, "head_on_features")
    few_trials(3)
    result = tune(project, "--set", "network.pretrained=backbone")
    assert len(runs) == 1 and [trial["state"] for trial in result["history"]] == 3 * ["complete"]


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_segmentation(project, monkeypatch, few_trials, is_pretrained):
    write_scenes(count=14)
    layers = [{"type": "conv", "filters": 3, "kernel": 1}, {"type": "upsample", "like": "input"}]
    if is_pretrained:
        write_timm_folder(Path("backbone"), side=32)
    write_config(
        {"pretrained": "backbone", "input": [32, 32, 3], "layers": layers}
        if is_pretrained
        else None,
        epochs=2,
    )
    runs = count_calls(monkeypatch, frozen_maps.MapExtractor, "maps_of")
    few_trials(2)
    result = tune(project)
    assert len(runs) == is_pretrained and result["trials"] == 2
    assert all(0 <= trial["scores"]["mean_iou"] <= 1 for trial in result["history"])

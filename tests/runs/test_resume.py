import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.files import patiently
from cnnctl.runs.folder import RunFolder
from cnnctl.training.stepper import Stepper
from tests.project import (
    ALTERNATE,
    AUGMENT,
    NORM_NET,
    WHITE_NET,
    arrays,
    assert_same_run,
    blobs,
    log,
    meta,
    pictures,
    rewrite,
    send,
    slashed,
    wait_for,
)

TRAIN = ("train", "net.json", "--out", "run")
RESUME = (*TRAIN, "--resume")
CHECKPOINT = Path("run/checkpoint.npz")


def saved_step():
    return patiently(lambda: meta(CHECKPOINT)["run"]["step"] if CHECKPOINT.exists() else 0)


@pytest.fixture
def signal_at(monkeypatch):
    """Sends this process a signal during each of some steps."""
    signals, advance = {}, Stepper.advance

    def advance_with_signals(stepper, rate):
        if number := signals.pop(stepper.number + 1, None):
            signal.raise_signal(number)
        return advance(stepper, rate)

    monkeypatch.setattr(Stepper, "advance", advance_with_signals)
    return signals


@pytest.mark.parametrize(
    "training",
    [
        {"schedule": "one_cycle"},
        {"optimizer": {"type": "sgd", "momentum": 0.9}, "clip_norm": 0.5},
        {
            "optimizer": {"type": "rmsprop", "learning_rate": 0.1},
            "schedule": {"type": "plateau", "patience": 0},
            "early_stopping": {"patience": 6},
        },
    ],
)
def test_a_run_that_signals_stopped_resumes_exactly(project, signal_at, training):
    project.config(pictures(), NORM_NET, data={"augment": AUGMENT}, epochs=9, **training)
    project.train(out="unbroken")
    signal_at.update({2: signal.SIGINT, 6: signal.SIGTERM, 16: signal.SIGINT})
    assert "Stopped after step 2 of 27" in project.run(*TRAIN, code=130).stderr
    assert [row["step"] for row in log()] == [2]
    assert project.json("evaluate", "run")["samples"] == 10
    project.run(*RESUME, code=143)
    project.run(*RESUME, code=130)
    assert saved_step() == 16
    project.run(*RESUME)
    assert_same_run("run", "unbroken")


def test_muon_an_average_and_blends_resume_exactly(project, signal_at):
    data = {"augment": [ALTERNATE, {"type": "mixup"}, {"type": "cutmix"}]}
    layers = [*WHITE_NET[:-1], *NORM_NET]
    project.config(pictures(), layers, data=data, optimizer="muon", average=True, clip_norm=1)
    project.train(out="unbroken")
    signal_at[5] = signal.SIGINT
    project.run(*TRAIN, code=130)
    project.run(*RESUME)
    assert_same_run("run", "unbroken")


def test_a_run_killed_at_random_moments_resumes_exactly(project):
    project.config(pictures(), NORM_NET, data={"augment": AUGMENT}, epochs=600, schedule="cosine")
    project.train(out="unbroken")
    moments = random.Random(0)
    for attempt in range(4):
        process, step = project.start(*(RESUME if attempt else TRAIN)), saved_step()
        wait_for(lambda: saved_step() > step or process.poll() is not None)  # noqa: B023
        time.sleep(moments.uniform(0, 0.02))
        process.kill()
        process.wait()
    assert saved_step() > 0
    project.run(*RESUME)
    assert_same_run("run", "unbroken")
    assert not list(Path("run").glob(".*"))


def test_a_run_killed_before_its_first_checkpoint_starts_again(project):
    project.config()
    project.train()
    project.train(out="unbroken")
    CHECKPOINT.unlink()
    assert "has no checkpoint.npz" in project.refusal(*RESUME)
    Path("run/model.npz").unlink()
    assert "from the beginning" in project.run(*RESUME).stderr
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(("key", "short", "long"), [("epochs", 2, 5), ("iterations", 4, 14)])
def test_a_longer_config_extends_the_run(project, key, short, long):
    project.config(pictures(), NORM_NET, **{key: short})
    project.train(f"training.{key}={long}", out="unbroken")
    project.train()
    stderr = project.run(*RESUME, "--set", f"training.{key}={long}").stderr
    assert f"training.{key} was {short} and is now {long}" in stderr and "stretched" in stderr
    assert_same_run("run", "unbroken")
    assert "already ended" in project.run("train", "run/config.json", *RESUME[2:]).stderr
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("training.epochs=3", "training.epochs was 4 and is now 3"),
        ("training.optimizer.learning_rate=0.5", "learning_rate was 0.02 and is now 0.5"),
        ("training.optimizer=sgd", 'optimizer.type was "adam" and is now "sgd"'),
        ("network.layers[0].units=5", "network.layers[0].units was 16 and is now 5"),
        ("training.clip_norm=1", "training.clip_norm was not set"),
        ("data.split_seed=1", "data.split_seed was 0"),
        ("data.folds=3", "data.folds has changed"),
    ],
)
def test_any_other_change_is_refused_by_name(project, override, expected):
    project.config()
    project.train()
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert expected in project.refusal(*RESUME, "--set", override)
    assert before == {path: path.read_bytes() for path in Path("run").iterdir()}


def test_data_may_move_but_not_change(project):
    project.config()
    project.train()
    Path("data.npz").rename("moved.npz")
    project.run(*RESUME, "--set", "data.train=moved.npz", "--set", "training.epochs=5")
    project.config(blobs(seed=1), epochs=5)
    assert "data.npz or its parts has changed" in project.refusal(*RESUME)


def test_resume_needs_a_run_that_nobody_else_is_training(project):
    project.config()
    assert "needs --out" in project.refusal("train", "net.json", "--resume")
    assert "holds no run" in project.refusal(*RESUME)
    project.train()
    with RunFolder(Path("run"), "", resume=True) as other:
        other.claim()
        assert "in use" in project.refusal(*RESUME)
    CHECKPOINT.write_bytes(CHECKPOINT.read_bytes()[:1000])
    assert "checkpoint.npz: is not a whole" in project.refusal(*RESUME)


def test_a_full_disk_leaves_the_last_checkpoint_whole(project):
    resource = pytest.importorskip("resource", reason="Windows cannot cap a file's size")
    project.config(layers=[{"type": "dense", "units": 1000}, {"type": "dense"}], epochs=2)
    project.train("training.epochs=4", out="unbroken")
    project.train()
    before, longer = CHECKPOINT.read_bytes(), (*RESUME, "--set", "training.epochs=4")
    limits = (len(before) // 2,) * 2  # which leaves room for every smaller file
    process = project.start(
        *longer, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    )
    assert process.wait() == 1
    assert "checkpoint.npz: cannot be written" in Path("err.txt").read_text()
    assert CHECKPOINT.read_bytes() == before and not list(Path("run").glob(".*"))
    project.run(*longer)
    assert_same_run("run", "unbroken")


def test_after_divergence_the_last_good_checkpoint_remains(project, monkeypatch):
    monkeypatch.setattr("cnnctl.training.solvers.gradient.CHECKPOINT_SECONDS", 0)
    optimizer, schedule = {"type": "sgd", "learning_rate": 20}, {"warmup_steps": 500}
    project.config(task="regression", epochs=100, optimizer=optimizer, schedule=schedule)
    assert "diverged" in project.refusal(*TRAIN, code=1)
    assert saved_step() > 8
    assert all(np.isfinite(array).all() for array in arrays(CHECKPOINT).values())


def test_ctrl_c_keeps_the_model_though_it_also_ended_the_reader_of_stderr(project):
    project.config(epochs=1_000_000, batch_size=1000)
    process = project.start("train", "net.json", "--out", "run", stderr=subprocess.PIPE)
    while not process.stderr.readline().startswith(b"epoch"):
        assert process.poll() is None
    process.stderr.close()
    send(process, signal.SIGINT)
    assert process.wait(60) == 130
    assert meta("run/checkpoint.npz")["run"]["step"] == log()[-1]["step"]
    assert arrays("run/model.npz")


@pytest.mark.parametrize(
    "spoilt",
    [
        {"sums": np.zeros(2)},
        {"history": np.zeros(0)},
        {"rank_states": np.zeros((1, 5))},
        {"rank_states": np.zeros((1, 0), "i1,i1")},
    ],
)
def test_a_checkpoint_whose_parts_do_not_fit_is_refused(project, spoilt):
    project.config()
    project.train()
    rewrite("run/checkpoint.npz", **spoilt)
    message = project.refusal("train", "net.json", "--out", "run", "--resume")
    assert slashed(message).startswith("run/checkpoint.npz: is damaged")

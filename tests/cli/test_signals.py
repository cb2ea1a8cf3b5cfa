"""SIGTERM in the midst of writing a file, and the report of a run that a signal stops."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.reporting.run import draw_run
from cnnctl.training.interrupts import Stopped, unwinding_on_sigterm
from cnnctl.training.stepper import Stepper
from tests.project import DROPOUT_NET, blobs, meta, pictures
from tests.scenes import write_config, write_scenes


@pytest.fixture(autouse=True)
def survive():
    """A SIGTERM that nothing handles fails the test, and does not end them all."""
    previous = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("SIGTERM was not handled"))
    yield
    signal.signal(signal.SIGTERM, previous)


@pytest.mark.parametrize(
    "command",
    [
        "train net.json --set data.train=photos --set data.cache=cache",
        'train net.json --set training.solver=ridge --set network.layers=[{"type":"dense"}]',
        "predict run photos -o answers.csv",
        "explain run photos",
        "export run",
    ],
)
def test_sigterm_leaves_no_partial_file(project, monkeypatch, command):
    project.config(pictures(), DROPOUT_NET, epochs=1)
    project.train()
    for number, (pixels, label) in enumerate(zip(*pictures(), strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{label}/{number}.png")
    found = []

    def terminate(descriptor):
        found.extend(Path().rglob("*.partial"))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(os, "fsync", terminate)
    assert project.run(*command.split(), code=143).stderr.endswith("Stopped.\n")
    assert found and not any(Path().rglob("*.partial"))


def test_the_echo_of_a_sigterm_does_not_cut_the_clearing_up_short():
    cleared = False
    with pytest.raises(Stopped), unwinding_on_sigterm():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleared = True
    assert cleared


def signal_in_step_3(monkeypatch, number):
    advance = Stepper.advance

    def advance_and_signal(stepper, rate):
        if stepper.number == 2:
            signal.raise_signal(number)
        return advance(stepper, rate)

    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    monkeypatch.setattr(Stepper, "advance", advance_and_signal)


@pytest.mark.parametrize(("number", "rate"), [(signal.SIGINT, 0.8), (signal.SIGTERM, 1)])
def test_an_interrupted_run_has_a_report_of_the_model_so_far(project, monkeypatch, number, rate):
    signal_in_step_3(monkeypatch, number)
    x, y = blobs(2500, spread=2)
    project.config((np.c_[x, x**2], y), data={"train_rate": rate}, iterations=10)
    project.run("train", "net.json", "--out", "run", code=128 + number)
    page = Path("run/report.html").read_text("utf-8")
    assert meta("run/checkpoint.npz")["run"]["step"] == 3 and "after step 3 of 10" in page
    assert "on 1,000 samples" in page
    if rate < 1:
        assert f'"headline">{project.json("evaluate", "run")["accuracy"]:.2%}' in page
    project.run("train", "net.json", "--out", "run", "--resume")
    assert "interrupted" not in Path("run/report.html").read_text("utf-8")


def test_an_interrupted_segmentation_scores_a_few_training_pictures(project, monkeypatch):
    signal_in_step_3(monkeypatch, signal.SIGINT)
    monkeypatch.setattr("cnnctl.tasks.segmentation.batches.MAX_PICTURES_IF_STOPPED", 2)
    write_scenes()
    write_config()
    project.run("train", "net.json", "--out", "run", code=130)
    assert "training scores taken on 2 samples" in Path("run/report.html").read_text("utf-8")


def test_sigterm_stays_a_stop_when_python_wraps_it():
    class Signalling:
        def __set_name__(self, owner, name):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Stopped), unwinding_on_sigterm():
        type("BeingImported", (), {"field": Signalling()})

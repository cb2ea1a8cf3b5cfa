"""On Windows an open file cannot be replaced, which must cost no work."""

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from cnnctl.data.in_memory import DataWriter
from cnnctl.runs import prediction_files
from tests.project import IS_WINDOWS, arrays, assert_same_run, blobs, meta

LONGER = ("train", "net.json", "--out", "run", "--resume", "--set", "training.epochs=6")


class Holder(ExitStack):
    """Keeps files open. Other systems are made to refuse what Windows then would."""

    def __init__(self):
        super().__init__()
        self.paths = set()

    def hold(self, name):
        self.enter_context(Path(name).open("rb"))  # noqa: SIM115 (this is the stack)
        self.paths.add(Path(name).resolve())
        self.callback(self.paths.clear)

    def guarded(self, move):
        def refusing(source, target):
            if Path(target).resolve() in self.paths:
                raise PermissionError(13, "Access is denied", source, None, target)
            move(source, target)

        return refusing


@pytest.fixture
def holder(project, monkeypatch):
    monkeypatch.setattr("cnnctl.core.files.PATIENCE_SECONDS", 0.03)
    project.config()
    project.train()
    with Holder() as holder:
        for name in () if IS_WINDOWS else ("replace", "rename"):
            monkeypatch.setattr(os, name, holder.guarded(getattr(os, name)))
        yield holder


def test_training_goes_on_past_a_held_checkpoint(project, holder):
    project.train("training.epochs=6", out="unbroken")
    step = meta("run/checkpoint.npz")["run"]["step"]
    holder.hold("run/checkpoint.npz")
    assert "checkpoint.npz is open in another program" in project.run(*LONGER).stderr
    assert meta("run/checkpoint.npz")["run"]["step"] == step
    assert_same_run("run", "unbroken")


def test_a_held_model_is_written_by_resuming(project, holder):
    project.train("training.epochs=6", out="unbroken")
    holder.hold("run/model.npz")
    assert "--resume then finishes" in project.refusal(*LONGER, code=1)
    holder.close()
    assert "already ended" in project.run(*LONGER).stderr
    assert_same_run("run", "unbroken")


def test_a_loaded_model_does_not_hold_its_file(project, holder):
    model, before = cnnctl.load("run"), arrays("run/model.npz")
    expected = model.predict(blobs()[0])
    project.run(*LONGER)
    assert any((array != before[name]).any() for name, array in arrays("run/model.npz").items())
    np.testing.assert_array_equal(model.predict(blobs()[0]), expected)


def test_held_predictions_are_refused_at_once_or_kept_beside(project, holder, monkeypatch):
    predict, write = ("predict", "run", "data.npz", "-o", "out.csv"), prediction_files.write_csv
    project.run(*predict)
    project.run(*predict)
    holder.hold("out.csv")
    assert "close any program" in project.refusal(*predict, code=1)
    holder.close()

    def opened_meanwhile(*arguments):
        holder.hold("out.csv")
        write(*arguments)

    monkeypatch.setattr(prediction_files, "write_csv", opened_meanwhile)
    kept = project.refusal(*predict, code=1).partition("the new one is ")[2]
    assert Path(kept).read_bytes() == Path("out.csv").read_bytes()
    assert {path.name for path in Path().glob("*out*")} == {"out.csv", kept}


def test_given_data_that_is_still_open_is_not_written_again(holder):
    source = DataWriter(Path("run")).arrays("train", *blobs())
    holder.hold(source["inputs"])
    assert DataWriter(Path("run")).arrays("train", *blobs()) == source
    assert not list(Path("run").glob(".*"))


def test_data_that_is_read_as_needed_leaves_no_temporary_file(project, monkeypatch):
    (temporary := Path("temporary").resolve()).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setattr("cnnctl.data.store.usable_memory", lambda: 100)
    project.config(epochs=1)
    assert cnnctl.load(project.train()["model"]).evaluate(*blobs())["samples"] == 150
    assert not list(temporary.iterdir())

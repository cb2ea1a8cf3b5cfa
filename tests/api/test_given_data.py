"""Arrays and frames from Python give what their files give."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest

import cnnctl
from tests.data.tables.saving import random_rows, save
from tests.project import MLP, assert_same_run, blobs

BARE = {"network": {"layers": MLP}, "training": {"epochs": 3}}
READERS = {
    "pandas": lambda path: pandas.read_csv(path),
    "pandas, typed": lambda path: pandas.read_csv(
        path, parse_dates=["day"], dtype={"colour": "category", "count": "Int64", "size": "Float64"}
    ),
    "polars": lambda path: polars.read_csv(path, try_parse_dates=True),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_frame_gives_what_its_file_gives(project, reader):
    path = save("csv", random_rows(0))
    frame, inputs = READERS[reader](path), ["size", "count", "colour", "day"]
    cnnctl.train(BARE | {"data": {"train": {"inputs": path, "target": "kind"}}}, "file")
    cnnctl.train(BARE, frame, "kind", out="named")
    cnnctl.train(BARE, frame[inputs], frame["kind"], out="apart")
    assert_same_run("file", "named")
    assert_same_run("file", "apart")
    model, turned = cnnctl.load("file"), frame[inputs[::-1]]
    np.testing.assert_array_equal(model.predict(turned), model.predict(path))
    assert model.predict(turned[:0]).shape == (0, 2)
    scores = model.evaluate(path)
    assert model.evaluate(frame) == scores == model.evaluate(turned, list(frame["kind"]))
    assert cnnctl.load("apart").evaluate() == model.evaluate()
    with pytest.raises(cnnctl.InputError, match=r"^the frame: has no column 'size'"):
        model.predict(frame[inputs[1:]])


def test_every_row_of_a_frame_is_answered(project):
    frame = pandas.DataFrame({"a": [100.5, 200.25, 300.75, None], "b": [11, 22, 33, None]})
    cnnctl.train(BARE, pandas.DataFrame(blobs()[0], columns=["a", "b"]), blobs()[1], out="run")
    model = cnnctl.load("run")
    assert len(model.predict(frame)) == 4
    np.testing.assert_array_equal(model.predict(frame.set_index("a")), model.predict(frame))
    lone = polars.DataFrame({"a": [None], "b": [None]})
    np.testing.assert_allclose(model.predict(lone), model.predict(frame)[3:], atol=1e-6)
    with pytest.raises(cnnctl.InputError, match=r"^the frame: cannot be read"):
        model.predict(frame.assign(c=pandas.Series(["\udce9"] * 4, dtype=object)))
    unnamed = pandas.DataFrame(frame.to_numpy()[:3])
    np.testing.assert_array_equal(model.predict(unnamed), model.predict(unnamed.to_numpy()))


def test_labels_may_be_spelt_like_columns(project):
    x, y = blobs()
    frame, labels = pandas.DataFrame(np.c_[x, x], columns=[*"abcd"]), ["abc"[each] for each in y]
    assert cnnctl.load(cnnctl.train(BARE, frame, labels).model).classes == sorted(set(labels))


def test_arrays_are_kept_in_the_run_folder(project):
    x, y = blobs()
    project.config()
    cnnctl.train("net.json", "file")
    result = cnnctl.train("net.json", x, y)
    assert result.run == Path("runs/net")
    assert_same_run("file", result.run)
    source = json.loads((result.run / "config.json").read_text())["data"]["train"]
    np.testing.assert_array_equal(np.load(source["inputs"]), x)
    assert cnnctl.load("file").evaluate(x, y) == cnnctl.load("file").evaluate("data.npz")

    files, longer = set(result.run.iterdir()), "training.epochs=5"
    with pytest.raises(cnnctl.InputError, match="the data in x or its parts has changed"):
        cnnctl.train("net.json", x + 1, y, out=result.run, resume=True)
    assert cnnctl.train("net.json", x, y, out=result.run, resume=True, overrides=longer).epochs == 5
    assert set(result.run.iterdir()) == files
    again = ("train", result.run / "config.json", "--out", result.run, "--resume")
    assert project.json(*again, "--set", "training.epochs=6")["epochs"] == 6


def test_a_numbered_column_can_be_the_target(project):
    frame = pandas.DataFrame(np.column_stack(blobs()))
    model = cnnctl.load(cnnctl.train(BARE, frame, 2).run)
    assert model.classes == ["0", "1", "2"] and model.predict(frame).shape == (150, 3)


def test_parts_can_be_given(project):
    x, y = blobs()
    labels = np.array(["a", "b", "c"], object)[y]
    parts = {"validation_data": (x[90:110], labels[90:110]), "test_data": (x[110:], labels[110:])}
    result = cnnctl.train(BARE, x[:90].tolist(), labels[:90], **parts)
    sizes = [part["samples"] for part in (result.train, result.validation, result.test)]
    assert sizes == [90, 20, 40] and cnnctl.load(result.run).classes == ["a", "b", "c"]


def test_a_refusal_names_the_arguments_and_leaves_no_folder(project):
    x, y = blobs()
    with pytest.raises(cnnctl.InputError, match=r"^x: has 150 samples, but y has 149"):
        cnnctl.train(BARE, x, y[1:], out="run")
    assert not Path("run").exists()


def test_no_frame_library_is_imported_unasked(project):
    script = (
        "import sys, cnnctl, polars; x = polars.DataFrame({'a': [1.5, 2.5, 4.0, 3.0]});"
        "import cnnctl.api.train as job; job.draw_run = lambda *arguments: None;"
        f"cnnctl.load(cnnctl.train({BARE}, x, [0, 1, 0, 1]).run).predict(x);"
        "assert not {'pandas', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)

"""The Python API does what the commands do, and suits notebooks and editors."""

import html
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import cnnctl
from cnnctl.api import init as job
from tests.project import CONV, blobs, pictures
from tests.scenes import write_config, write_scenes
from tests.tasks.detection.test_predict import BLUE, RED, save_detector, squares


def as_printed(project, *arguments):
    return pl.read_csv(project.run("predict", *arguments).stdout.encode())


def assert_same_table(frame, printed):
    assert frame.columns == printed.columns and len(frame) == len(printed) > 0
    for ours, theirs in zip(frame, printed, strict=True):
        if ours.dtype.is_numeric():
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
        else:
            assert ours.to_list() == theirs.fill_null("").to_list()


def test_the_api_is_listed_without_importing_it():
    script = "import cnnctl, sys; print(*dir(cnnctl)); assert 'numpy' not in sys.modules"
    listed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert set(listed.stdout.decode().split()) == {*cnnctl.__all__, "__version__"}
    source = Path(cnnctl.__file__).read_text()
    for name in cnnctl.__all__:
        assert getattr(cnnctl, name).__doc__ and callable(getattr(cnnctl, name))
        assert re.search(rf"from cnnctl\S+ import .*\b{name}\b", source)


def test_a_table_from_init_to_a_frame(project, monkeypatch):
    monkeypatch.setattr(job, "TIMED_SECONDS", 0)
    x, y = blobs(60)
    table = pd.DataFrame({"kind": np.array(list("abc"))[y], "u": x[:, 0], "v": x[:, 1]})
    table.to_csv("t.csv", index=False)
    made = cnnctl.init("t.csv", target="kind", effort="quick")
    printed = project.json("init", "t.csv", "--target=kind", "--effort=quick", "-o", "same.json")
    assert made.config.read_text() == Path("same.json").read_text()
    assert list(vars(made)) == list(printed) and made.choices == printed["choices"]

    result = cnnctl.train(made, overrides=["training.epochs=2"])
    assert cnnctl.explain(result) == project.json("explain", result.run)
    model = cnnctl.load(result)
    frame = model.predict_frame("t.csv", probabilities=True)
    assert_same_table(frame, as_printed(project, result.run, "t.csv", "--probabilities"))
    some = table.iloc[[7, 3]]
    answers = model.predict_frame(some)
    assert list(answers.index) == [7, 3] and list(answers.label) == model.predict_labels(some)
    assert "a" not in answers  # The last call's options are forgotten.
    assert isinstance(model.predict_frame("t.csv", library="pandas"), pd.DataFrame)
    with pytest.raises(cnnctl.InputError, match="does not apply to classification"):
        model.predict_frame(some, counts=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give DATA"),
        ({"data": np.zeros((9, 2))}, "must be a path"),
        ({"data": "t.csv", "effort": "fast"}, "use quick, normal, best"),
        ({"data": "t.csv", "task": "classify"}, "found 'classify'"),
        ({"example": "spirals", "target": 0}, "brings its own data"),
    ],
)
def test_init_refuses(project, arguments, message):
    with pytest.raises(cnnctl.InputError, match=message):
        cnnctl.init(**arguments)
    assert not list(Path().iterdir())


def test_embeddings_are_what_the_last_layer_reads(project):
    project.config(epochs=1)
    result, x = cnnctl.train("net.json"), blobs(9)[0]
    model = cnnctl.load(result)
    before, features = model.predict(x), model.embed(x)
    with np.load(result.model) as file:
        logits = features @ file["layers.1.weight"] + file["layers.1.bias"]
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(1)[:, None], before, atol=1e-5)
    np.testing.assert_array_equal(model.predict(x), before)


def test_an_autoencoders_embedding_is_its_bottleneck(project):
    layers = [{"type": "dense", "units": units} for units in (6, 3, 6, 8)]
    x = np.random.default_rng(0).normal(size=(30, 8))
    project.config((x, None), layers, "autoencoder", epochs=1)
    assert cnnctl.load(cnnctl.train("net.json")).embed(x).shape == (30, 3)


def test_pictures_are_explained_and_the_report_is_shown(project):
    project.config(pictures(20), [CONV, {"type": "dense"}], epochs=1)
    result = cnnctl.train("net.json")
    Image.fromarray(pictures(1)[0][0]).save("a.png")
    ours = cnnctl.explain(result, "a.png", "ours", label=1)["explanations"][0]
    theirs = project.json("explain", result.run, "a.png", "--class=1")["explanations"][0]
    assert ours["output"].read_bytes() == Path(theirs["output"]).read_bytes()
    Path("bad.png").write_text("no picture")
    with pytest.raises(cnnctl.InputError, match=r"bad\.png"):
        cnnctl.explain(result, ["a.png", "bad.png"])

    result.report.write_text(page := '<p class="a">1 &lt; 2</p>')
    assert html.unescape(re.search('srcdoc="([^"]*)"', result._repr_html_())[1]) == page


def test_a_detector_from_python(project):
    save_detector("model.npz")
    squares().save("a.png")
    model = cnnctl.load("model.npz")
    assert model.predict_frame("a.png").drop("input", "confidence").to_dicts() == [RED, BLUE]
    counts = model.predict_frame("a.png", counts=True)
    assert_same_table(counts, as_printed(project, "model.npz", "a.png", "--counts"))
    assert model.predict_frame(Image.new("RGB", (32, 32))).shape == (0, 7)
    assert model.embed(["a.png", squares()]).shape == (2, 3)
    assert cnnctl.explain("model.npz", "a.png")["explanations"][0]["output"].exists()
    project.run("export", "model.npz", "--threshold=0.3", "-o", "same.onnx")
    exported = cnnctl.export("model.npz", threshold=0.3)["output"]
    assert exported.read_bytes() == Path("same.onnx").read_bytes()


def test_a_segmenter_from_python(project):
    write_scenes(count=6)
    write_config(epochs=1)
    result = cnnctl.train("net.json")
    model = cnnctl.load(result)
    printed = as_printed(project, result.run, "set/images")
    assert_same_table(model.predict_frame("set/images"), printed)
    features = model.embed("set/images")
    assert features.ndim == 2 and len(np.unique(features, axis=0)) == 6

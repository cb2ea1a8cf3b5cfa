"""`quantize`, and its model in the other commands."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.backends.select import select_backend
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.quantization import Quantizer
from cnnctl.runs.model_file import load_model
from tests.project import CONV, arrays, blobs, pictures, rewrite

RELU = {"activation": "relu"}
LAYERS = [
    CONV | RELU | {"filters": 32, "stride": 2},
    CONV | RELU | {"filters": 64, "batch_norm": True},
    CONV | RELU | {"filters": 64, "stride": 2, "batch_norm": True},
    {"type": "dense", "units": 128} | RELU,
    {"type": "dense"},
]
SMALL = "run/model-int8.npz"
ONE_THREAD = ["--threads", "1"]


def test_a_quantized_model_is_small_and_works_like_any_other(project):
    project.config(pictures(), LAYERS, optimizer="adam")
    trained = project.train(options=ONE_THREAD)
    result = project.json("quantize", "run", *ONE_THREAD)
    before, after = result["before"], result["after"]
    assert (result["int8"], result["int8_weights"]) == (["layers.2", "layers.3"], ["layers.1"])
    assert after["bytes"] == Path(SMALL).stat().st_size < 0.3 * before["bytes"]
    assert before["accuracy"] == trained["test"]["accuracy"] == after["accuracy"] == 1
    assert project.json("evaluate", SMALL, *ONE_THREAD)["accuracy"] == 1
    assert arrays(SMALL)["layers.3.weight"].dtype == np.int8

    samples = pictures(8)[0]
    found = cnnctl.load(SMALL, threads=1).predict(samples)
    assert 0 < np.abs(found - cnnctl.load("run", threads=1).predict(samples)).max() < 0.02
    np.testing.assert_allclose(
        cnnctl.load(SMALL, backend="reference").predict(samples), found, 0.01
    )
    Image.fromarray(samples[0]).save("x.png")
    project.run("explain", SMALL, "x.png", *ONE_THREAD)
    refused = project.run("train", "net.json", f"--set=network.weights={SMALL}", code=2)
    assert "is quantised" in refused.stderr

    runtime = pytest.importorskip("onnxruntime")
    assert project.json("export", SMALL)["bytes"] < 0.3 * before["bytes"]
    feed = {"input": samples[..., None].astype(np.float32)}
    np.testing.assert_allclose(
        runtime.InferenceSession("model.onnx").run(None, feed)[0], found, 0.05
    )


@pytest.fixture
def regression(project):
    x = blobs(200)[0]
    wide = {"type": "dense", "units": 64} | RELU
    project.config((x, x[:, 0] * x[:, 1]), [wide, wide, wide, {"type": "dense"}], "regression")
    project.train("training.optimizer=adam", options=ONE_THREAD)
    return project


def test_a_layer_that_loses_too_much_stays_in_float32(regression):
    # A huge pair of weights that cancel leaves no steps for the others of each filter.
    found = arrays("run/model.npz")
    for name in ("layers.1.weight", "layers.1.bias"):
        found[name][..., 1] = found[name][..., 0]
    found["layers.2.weight"][:2] += np.float32([[300], [-300]])
    rewrite("run/model.npz", **found)
    model, samples = load_model(Path("run")), Split.of(np.float32(blobs(200)[0]))
    quantizer = Quantizer(model, samples, select_backend(threads=1), Reporter())
    rounded = quantizer.within(0.05)
    assert (rounded.int8, rounded.float32) == (["layers.1"], ["layers.2"])
    assert 0 < rounded.error <= 0.05 and quantizer.within(0).int8 == []
    text = regression.run("quantize", "run", *ONE_THREAD).stdout
    assert "lose too much: layers.2." in text and "test RMSE" in text


def test_a_layer_whose_inputs_lose_too_much_still_stores_8_bits(regression):
    # A huge input that the layer ignores leaves no steps for its other inputs.
    found = arrays("run/model.npz")
    found["layers.1.bias"][0], found["layers.2.weight"][0] = 1e5, 0
    rewrite("run/model.npz", **found)
    model, samples = load_model(Path("run")), Split.of(np.float32(blobs(200)[0]))
    rounded = Quantizer(model, samples, select_backend(threads=1), Reporter()).within(0.05)
    assert (rounded.int8, rounded.float32) == (["layers.1"], [])
    assert "layers.2" in rounded.int8_weights and 0 < rounded.error <= 0.05


def test_of_a_run_with_folds_it_takes_the_model_that_is_kept(project):
    project.config(data={"folds": 2}, epochs=1)
    project.train(options=ONE_THREAD)
    assert project.json("quantize", "run", *ONE_THREAD)["split"] == "train"
    assert "one fold" in project.run("quantize", "run/fold-2", code=2).stderr


def test_it_needs_the_run_and_its_data_and_spares_other_files(regression):
    result = cnnctl.quantize("run", "small.npz", threads=1)
    assert result["after"]["rmse"] == pytest.approx(result["before"]["rmse"], 0.02)
    shutil.copy("run/model.npz", "copy.npz")
    assert "run folder" in regression.run("quantize", "copy.npz", code=2).stderr
    assert "not replaced" in regression.run("quantize", "run", "-o", "run/model.npz", code=2).stderr
    rewrite("small.npz", **{"layers.1.input_scale": np.zeros(64, np.float32)})
    assert "not positive" in regression.run("export", "small.npz", code=2).stderr
    rewrite("data.npz", y=np.arange(200.0))
    assert "has changed" in regression.run("quantize", "run", code=2).stderr

import json
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from PIL import Image

import cnnctl
from cnnctl.backends.select import select_backend
from cnnctl.config.source import read_config
from cnnctl.config.whole import Config
from cnnctl.core.files import allowed_name
from cnnctl.core.reporter import Reporter
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.onnx.convert import metadata, to_onnx
from cnnctl.inference.spec import Model
from cnnctl.network.layers.blocks import AnyLayer
from cnnctl.network.network import OUTPUT, Weights
from cnnctl.runs.model_file import load_model
from cnnctl.runs.without_data import outline, spec_without_data
from tests.cases import LAYERS, after_conv, random_cases
from tests.engine import conv, layer
from tests.project import DROPOUT_NET, ROOT, blobs, pictures

PADDED = {
    "max_pool, same": after_conv(layer("max_pool", size=[2, 4], stride=[2, 1], padding="same")),
    "mean_pool, same": after_conv(layer("mean_pool", size=2, padding="same")),
    "conv, same and sparse": after_conv(conv(3, 1, stride=4, padding="same")),
    "global_mean_pool, signal": after_conv(layer("global_mean_pool"), shape=(17, 2)),
}


def run_onnx(model, samples):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(["output"], {"input": samples})[0]


def assert_same_outputs(spec):
    random = np.random.default_rng(0)
    parameters, state = spec.network.initialize(0)
    parameters *= random.uniform(0.5, 1.5, len(parameters))
    state += random.uniform(0.1, 0.5, len(state))
    model, form = Model(spec, Weights(parameters, state)), spec.preprocessing
    samples = random.uniform(form.low, form.high, (3, *form.shape)).astype(np.float32)
    outputs = ForwardPass(model, select_backend()).run(samples)[OUTPUT]
    expected = spec.postprocessing.values(outputs)
    found = run_onnx(to_onnx(model), samples)
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= 1e-4 * max(1, np.abs(expected).max())


def assert_case(case):
    # As regression, since a softmax would hide most of an error.
    network = {"input": list(case.shape), "layers": case.layers}
    config = Config.model_validate({"task": "regression", "network": network})
    assert_same_outputs(spec_without_data(config))


@pytest.mark.parametrize("name", LAYERS | PADDED)
def test_each_layer(name):
    assert_case((LAYERS | PADDED)[name])


def test_the_table_has_every_kind_of_layer():
    classes = get_args(get_args(AnyLayer)[0])
    kinds = {kind for each in classes for kind in get_args(each.model_fields["type"].annotation)}
    assert kinds == {each["type"] for case in LAYERS.values() for each in case.layers}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(random_cases().filter(lambda case: np.prod(case.network.output_shape) < 100_000))
def test_random_geometry(case):
    assert_case(case)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.json")), ids=lambda path: path.stem)
def test_each_example_config(path):
    assert_same_outputs(outline(read_config(path).config, Reporter()))


def exported(project):
    project.train()
    project.run("export", "run", "-o", "net.onnx")
    model = onnx.load("net.onnx")
    return model, {entry.key: entry.value for entry in model.metadata_props}


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression", "autoencoder"])
def test_export_gives_what_predict_does_for_any_batch(project, task):
    x, y = pictures()
    targets = {"multilabel": np.stack([y, y[::-1]], 1), "regression": y * 3.5 + 10}
    project.config((x, None if task == "autoencoder" else targets.get(task, y)), DROPOUT_NET, task)
    model, metadata = exported(project)
    assert metadata["task"] == task
    for rows in (1, 7):
        found = run_onnx(model, x[:rows, ..., None].astype(np.float32))
        np.testing.assert_allclose(found, cnnctl.load("run").predict(x[:rows]), 1e-5, 1e-4)


def test_metadata_names_the_classes_and_the_resize_rule(project):
    odd = allowed_name('a,"b"')
    for index, (image, label) in enumerate(zip(*pictures(20), strict=True)):
        folder = Path("photos", ["猫", odd][label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    project.config(
        layers=DROPOUT_NET,
        data={"train": "photos", "resize": "pad", "positive": "猫"},
        threshold=0.3,
    )
    metadata = exported(project)[1]
    assert json.loads(metadata["classes"]) == [odd, "猫"]
    assert (metadata["resize"], metadata["threshold"], metadata["positive"]) == ("pad", "0.3", "猫")
    assert "8 high and 8 wide" in metadata["resize_rule"]


@pytest.mark.parametrize(("offset", "dtype"), [(3000, np.float32), (1.7e9, np.float64)])
def test_features_far_from_zero_keep_their_digits(project, offset, dtype):
    x, y = blobs(spread=1.5)
    x = (x + offset).astype(dtype)
    project.config((x, y))
    found = run_onnx(exported(project)[0], x)
    np.testing.assert_allclose(found, cnnctl.load("run").predict(x), atol=1e-5)


def test_metadata_names_categories_as_written_and_percentages(project):
    rows = "".join(f"{('mW', 'MW', 'Off')[i % 3]},{i}%,{i % 2}\n" for i in range(30))
    Path("t.csv").write_text("unit,load,kind\n" + rows)
    layers = [{"type": "dense"}]
    config = {
        "data": {"train": {"inputs": "t.csv", "target": "kind"}},
        "network": {"layers": layers},
    }
    cnnctl.train({**config, "task": "classification", "training": {"epochs": 1}}, "run")
    facts = metadata(load_model(Path("run")).spec)
    assert json.loads(facts["features"]) == ["unit=MW", "unit=mW", "unit=Off", "load"]
    assert json.loads(facts["percent"]) == ["load"]


def test_refusals(project, monkeypatch):
    project.config(epochs=1)
    project.train()
    assert "name a .onnx file" in project.refusal("export", "run", "-o", "run/model.npz")
    assert "does not exist" in project.refusal("export", "run", "-o", "nowhere/net.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "cnnctl[onnx]" in project.refusal("export", "run")

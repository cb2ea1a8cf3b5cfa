import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cnnctl
from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.backends.select import select_backend
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import (
    obtain_backbone,
    open_backbone,
    with_backbone_rate,
)
from cnnctl.runs.model_file import load_model
from cnnctl.training import batches
from tests.engine import Case, assert_close, conv, dense, layer
from tests.pretrained import DEVIATION, MEAN, write_timm_folder
from tests.project import arrays, assert_same_run, log, meta, pictures

FIRST, FIRST_STATE = "layers.0.weight", "layers.0.batch_norm.running_mean"
LAST_CONV, LAST_STATE = "layers.31.weight", "layers.31.batch_norm.running_mean"


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    return write_timm_folder(tmp_path_factory.mktemp("timm"), side=32)


@pytest.fixture
def photos(project, mobilenet):
    """The project, with a config that puts a new head on a backbone with random weights."""
    project.config(pictures(30), epochs=2, optimizer={"type": "sgd", "learning_rate": 0.01})
    config = json.loads(Path("net.json").read_text()) | {"network": {"pretrained": mobilenet}}
    Path("net.json").write_text(json.dumps(config, indent=1))
    return project


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An empty cache, and no way out of it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


def test_the_model_needs_neither_the_backbone_nor_the_network(photos, mobilenet):
    shutil.copytree(mobilenet, "copy")
    result = photos.train("network.pretrained=copy")
    shutil.rmtree("copy")
    assert photos.json("evaluate", "run")["loss"] == pytest.approx(result["test"]["loss"], 1e-4)
    np.testing.assert_equal(arrays("run/checkpoint.npz"), arrays("run/model.npz"))
    preprocessing = meta("run/model.npz")["preprocessing"]
    assert preprocessing["shape"] == [32, 32, 3]
    np.testing.assert_allclose(preprocessing["mean"], np.multiply(MEAN, 255))
    np.testing.assert_allclose(preprocessing["scale"], 1 / np.multiply(DEVIATION, 255))


@pytest.mark.parametrize(
    ("freeze", "kept"),
    [
        (["freeze=true", "freeze_batch_norm=false"], {FIRST, FIRST_STATE, LAST_CONV, LAST_STATE}),
        (["freeze=blocks.5"], {FIRST, FIRST_STATE, LAST_STATE}),
        (["freeze=1", "freeze_batch_norm=false"], {FIRST, FIRST_STATE}),
        (["freeze=false"], {FIRST_STATE, LAST_STATE}),
        (["freeze=false", "freeze_batch_norm=false"], set()),
    ],
)
def test_frozen_layers_keep_their_weights_and_statistics(photos, mobilenet, freeze, kept):
    photos.train(*(f"network.{choice}" for choice in freeze))
    backbone, saved = open_backbone(mobilenet), arrays("run/model.npz")
    config = NetworkConfig.model_validate({"pretrained": mobilenet}).with_units(2)
    before = backbone.arrays(backbone.network(config), print)
    names = (FIRST, FIRST_STATE, LAST_CONV, LAST_STATE)
    assert {name for name in names if np.array_equal(saved[name], before[name])} == kept


def test_the_backbone_learns_at_its_own_rate(photos, mobilenet):
    step = ["network.freeze=false", "training.epochs=1", "training.batch_size=30"]
    photos.train(*step, out="slow")
    photos.train(*step, "network.trunk_rate_scale=1", out="fast")
    slow, fast = arrays("slow/model.npz"), arrays("fast/model.npz")
    start = load_file(Path(mobilenet, files.WEIGHTS))["conv_head.weight"].transpose(2, 3, 1, 0)
    moved = [np.linalg.norm(each[LAST_CONV] - start) for each in (slow, fast)]
    assert moved[0] / moved[1] == pytest.approx(0.1, 1e-2)
    np.testing.assert_equal(slow["layers.33.weight"], fast["layers.33.weight"])


@pytest.mark.parametrize(("rate", "scale"), [(0.01, 0.01), (0.001, 0.1), (0.00001, 1)])
def test_the_backbones_default_rate_is_gentle_but_never_lowered_twice(rate, scale):
    config = NetworkConfig.model_validate({"pretrained": "timm/any", "freeze": False})
    assert with_backbone_rate(config, "adam", rate).trunk_rate_scale == scale


def test_convolutions_learn_through_a_fixed_norm_that_is_folded_into_them():
    normed = {"padding": 1, "batch_norm": True, "activation": "relu"}
    case = Case((12, 12, 3), [conv(32, 3, **normed), conv(32, 3, **normed), dense(2)])
    nodes = case.network.nodes
    case.network = Network([replace(each, rate_scale=1 - each.has_statistics) for each in nodes])
    exact = case.run(ReferenceBackend("float64"), case.training(fused=False)).read("gradients")
    assert_close(case.run(select_backend(), case.training()).read("gradients"), exact)
    assert not any("batch_norm" in name for name in case.network.parameters.views(exact))


def test_held_out_features_stay_in_float32(photos):
    result = photos.train("training.precision=bfloat16")
    assert result["test"]["loss"] == pytest.approx(photos.json("evaluate", "run")["loss"], 1e-5)
    assert result["train"]["loss"] != photos.train(out="plain")["train"]["loss"]


@pytest.mark.parametrize("freeze", ["true", "blocks.5"])
def test_computing_the_frozen_layers_once_changes_no_result(photos, monkeypatch, freeze):
    head = 'network.layers=[{"type": "dropout"}, {"type": "dense"}]'
    passes, start = [], batches.head_on_features
    monkeypatch.setattr(batches, "head_on_features", lambda *each: passes.append(1) or start(*each))
    photos.train(f"network.freeze={freeze}", head, out="once")
    photos.train(f"network.freeze={freeze}", 'data.augment=[{"type": "flip"}]', out="augmented")
    assert len(passes) == 1
    monkeypatch.setattr(batches, "fits_in_memory", lambda *each: False)
    photos.train(f"network.freeze={freeze}", head, out="always")
    for once, always in zip(log("once"), log("always"), strict=True):
        assert once == pytest.approx(always, 1e-3)


@pytest.mark.parametrize("fixed", ["true", "false"])
def test_resuming_is_exact_and_needs_no_weights_file(photos, mobilenet, fixed):
    shutil.copytree(mobilenet, "copy")
    choices = ["network.pretrained=copy", "network.freeze=6", "data.validation_rate=0.3"]
    choices += ['training.early_stopping={"patience": 9}', f"network.freeze_batch_norm={fixed}"]
    photos.train(*choices, "training.epochs=4", out="whole")
    photos.train(*choices)
    Path("copy", files.WEIGHTS).unlink()
    photos.train(*choices, "training.epochs=4", options=["--resume"])
    assert_same_run("run", "whole")


def test_the_written_config_runs_again_and_its_model_can_be_fine_tuned(photos):
    photos.train()
    cnnctl.train("run/config.json", "again")
    assert_same_run("run", "again")
    tuning = [
        "network.weights=run",
        "network.freeze=false",
        "training.optimizer.learning_rate=1e-9",
    ]
    photos.train(*tuning, out="tuned")
    before, after = (arrays(f"{run}/model.npz")["layers.33.weight"] for run in ("run", "tuned"))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_a_head_that_works_on_maps_gets_the_map(photos):
    head = [{"type": "conv", "filters": 2, "kernel": 1}, {"type": "global_mean_pool"}]
    choices = ["--set", f"network.layers={json.dumps(head)}", "--set", "network.input=[64,96,3]"]
    layers = photos.json("summary", "net.json", *choices)["layers"]
    assert [layer["output"] for layer in layers[-3:]] == [[2, 3, 1280], [2, 3, 2], [2]]


def test_a_head_names_its_own_outputs_and_runs_its_fixed_start_once(photos):
    head = [
        layer("max_pool", size=1, name="map"),
        layer("global_mean_pool", name="mean"),
        layer("multiply", reads="map", others=["mean"]),
        layer("global_mean_pool"),
        layer("concat", others=["mean"]),
        dense(4, name="hidden"),
        layer("add", others=["hidden"]),
        layer("dense"),
    ]
    choice = f"network.layers={json.dumps(head)}"
    photos.train(choice)
    nodes = load_model(Path("run")).spec.network.nodes
    frozen_nodes = [replace(node, rate_scale=node.site.index >= 32) for node in nodes]
    assert Network(frozen_nodes).split_frozen()[1].nodes[0].path == "layers.37"
    message = photos.refusal("summary", "net.json", "--set", choice.replace('"map"', '"x"', 1))
    assert "network.layers[2].from" in message


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("network.freeze=layer3", ["network.freeze", "blocks.0", "1 to 7"]),
        ("network.freeze=8", ["network.freeze", "1 to 7"]),
        ("network.input=[32,32,1]", ["network.input", "[height, width, 3]"]),
        ("data.normalize=unit", ["data.normalize", "its own"]),
        ('network.layers=[{"type":"dense","units":5}]', ["network.layers[0].units", "2 classes"]),
        ("network.pretrained=./nowhere", ["network.pretrained", "not a folder"]),
        ("network.pretrained=.", ["has no config.json"]),
        ("network.pretrained=resnet18", ["timm/resnet18.a1_in1k", "mobilenetv2_100"]),
        ("network.pretrained=timm/resnet18.a1_in1k", ["not be downloaded", "into a folder"]),
    ],
)
def test_refusals(photos, hub, override, words):
    message = photos.refusal("train", "net.json", "--set", override)
    assert all(word in message for word in words), message


def test_freeze_needs_a_backbone(project):
    project.config()
    message = project.refusal("train", "net.json", "--set", "network.freeze=true")
    assert "network.freeze: applies only to a pretrained backbone" in message


@pytest.mark.parametrize(
    ("card", "tensors", "words"),
    [
        (
            {"architecture": "vit_base_patch16_224"},
            {},
            "timm's resnet18, resnet34",
        ),
        ({"architecture": None}, {}, "is not a timm model"),
        ({"model_args": {"output_stride": 8}}, {}, "changed by"),
        ({"pretrained_cfg": {}}, {}, "pretrained_cfg.input_size"),
        ({"architecture": "resnet18"}, {}, "missing or of another shape"),
        ({}, {"blocks.1.0.se.weight": np.zeros(3)}, "blocks.1.0.se.weight left over"),
        ({}, {"bn1.bias": np.full(32, np.nan)}, "not finite"),
        ({}, None, "not a whole safetensors file"),
    ],
)
def test_a_folder_that_holds_something_else(photos, mobilenet, card, tensors, words):
    folder = Path(shutil.copytree(mobilenet, "other"))
    fields, weights = json.loads((folder / files.CARD).read_text()), folder / files.WEIGHTS
    (folder / files.CARD).write_text(json.dumps(fields | card))
    if tensors is None:
        weights.write_bytes(weights.read_bytes()[:100_000])
    else:
        save_file(load_file(weights) | tensors, weights)
    assert words in photos.refusal("train", "net.json", "--set", "network.pretrained=other")


def test_a_name_is_found_in_the_cache_without_a_connection(hub, mobilenet):
    assert obtain_backbone("timm/small") is None
    repository = hub / "models--timm--small"
    shutil.copytree(mobilenet, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    assert obtain_backbone("timm/small").input_shape == (32, 32, 3)

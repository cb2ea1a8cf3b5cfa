"""Each architecture against its makers' code, and the ways from its stages to a head."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from benchmarks.backbones import our_features, our_map
from cnnctl.core.errors import InputError
from cnnctl.network.config import NetworkConfig
from cnnctl.network.pretrained.backbone import open_backbone
from tests.engine import assert_close, conv, dense, layer
from tests.pretrained import (
    PICTURES,
    RECORD,
    RECORDED,
    RECORDED_FEATURES,
    write_dinov2_folder,
    write_folder,
    write_timm_folder,
)
from tests.project import pictures

JOINED = {"features": ["blocks.1", "blocks.0"], "pooling": ["token", "mean", "max", "grid"]}


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return write_dinov2_folder(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    return write_timm_folder(tmp_path_factory.mktemp("timm"), "mobilenetv3_small_100")


def network_of(name, **fields):
    config = NetworkConfig.model_validate({"pretrained": name, **fields}).with_units(2)
    return open_backbone(name).network(config)


@pytest.mark.parametrize("architecture", RECORDED)
def test_features_are_those_of_timm_and_transformers(tmp_path, architecture):
    theirs = np.array(json.loads(RECORD.read_text())[architecture])
    assert np.abs(theirs[0] - theirs[1]).max() > 1e-2 * np.abs(theirs).max(), "pictures must matter"
    ours = our_features(write_folder(tmp_path, architecture), PICTURES)
    assert_close(ours[:, :RECORDED_FEATURES], theirs)


def test_stages_are_pooled_and_joined_in_the_order_given(dinov2):
    expected = []
    for stage in JOINED["features"]:
        values = our_map(dinov2, PICTURES, stage)
        assert values.shape == (2, 8, 9, 24)
        cells = [values[:, y : y + 4, x : x + 3] for y in (0, 2, 4) for x in (0, 3, 6)]
        expected += [our_features(dinov2, PICTURES, features=[stage]), values.mean((1, 2))]
        expected += [values.max((1, 2)), *(cell.mean((1, 2)) for cell in cells)]
    assert_close(our_features(dinov2, PICTURES, **JOINED), np.hstack(expected))


def test_the_frozen_part_ends_in_the_joined_features_and_leaves_later_stages_out(dinov2):
    frozen, head = network_of(dinov2, **JOINED).split_frozen()
    assert frozen.output_shape == (2 * 12 * 24,) and len(head.nodes) == 1
    assert sum(node.layer.type == "attention" for node in frozen.nodes) == 2


@pytest.mark.parametrize(
    ("fields", "shape"),
    [
        ({}, (1024,)),
        ({"pooling": ["mean"]}, (576,)),
        ({"pooling": ["grid"]}, (2 * 2 * 576,)),
        ({"features": ["blocks.1", "blocks.2"]}, (24 + 40,)),
        ({"features": ["blocks.1"], "layers": [conv(2, 1)]}, (8, 8, 24)),
        ({"layers": [conv(2, 1, reads="blocks.2")]}, (4, 4, 40)),
        ({"layers": [dense(3, name="blocks.2"), layer("dense", reads="blocks.2")]}, (3,)),
        (
            {
                "layers": [
                    dense(3, name="last"),
                    layer("global_mean_pool", reads="blocks.1"),
                    layer("concat", others=["last"]),
                    layer("dense"),
                ]
            },
            (24 + 3,),
        ),
    ],
)
def test_what_a_head_gets(mobilenet, fields, shape):
    assert network_of(mobilenet, **fields).nodes[-1].site.shape == shape


@pytest.mark.parametrize(
    ("fields", "place", "words"),
    [
        ({"features": ["layer1"]}, "network.features[0]", "blocks.0, blocks.1"),
        ({"pooling": ["token"]}, "network.pooling", "only a transformer"),
        (
            {"pooling": ["max"], "layers": [dense(2, reads="blocks.1")]},
            "network.layers[0].from",
            "without a reader",
        ),
    ],
)
def test_choices_that_cannot_work(mobilenet, fields, place, words):
    with pytest.raises(InputError, match=words) as refusal:
        network_of(mobilenet, **fields)
    assert refusal.value.place == place


@pytest.mark.parametrize(
    ("card", "missing", "words"),
    [
        ({"use_swiglu_ffn": True}, None, "not as a supported model"),
        ({"hidden_size": 48}, None, "of another shape"),
        ({}, "embeddings.cls_token", "cls_token"),
        ({}, "encoder.layer.1.attention.attention.key.bias", "key.bias"),
    ],
)
def test_a_dinov2_that_is_something_else(dinov2, tmp_path, card, missing, words):
    folder = Path(shutil.copytree(dinov2, tmp_path / "other"))
    config, weights = folder / "config.json", folder / "model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | card))
    save_file({name: each for name, each in load_file(weights).items() if name != missing}, weights)
    with pytest.raises(InputError, match=words):
        our_features(str(folder), PICTURES)


def test_a_tuned_transformer_stands_alone_and_explains_itself(project, dinov2):
    project.config(pictures(30), epochs=1)
    network = {"pretrained": shutil.copytree(dinov2, "copy"), "freeze": "blocks.0", **JOINED}
    config = json.loads(Path("net.json").read_text()) | {"network": network}
    Path("net.json").write_text(json.dumps(config))
    result = project.train("network.input=[32,40,3]")
    shutil.rmtree("copy")
    assert project.json("evaluate", "run")["loss"] == pytest.approx(result["test"]["loss"], 1e-4)
    Image.fromarray(np.uint8(PICTURES[0] > 0) * 255).save("a.png")
    assert "a grid of 4 × 5" in project.run("explain", "run", "a.png").stderr

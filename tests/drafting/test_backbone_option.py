"""`init --backbone`, and the terms that `init` names."""

import json
from pathlib import Path

import numpy as np
import pytest

from cnnctl.network.pretrained.terms import UNKNOWN, backbone_terms
from cnnctl.tasks.recipes import backbones
from tests.drafting.test_transfer import write_photos
from tests.pretrained import write_dinov2_folder, write_timm_folder


@pytest.fixture(autouse=True)
def two_backbones(project, monkeypatch):
    """Asking for any other fails the test."""
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", pytest.fail)
    write_dinov2_folder("dino")
    write_timm_folder("mobile", side=32)


def chosen():
    network = json.loads(Path("config.json").read_bytes())["network"]
    return [Path(each["pretrained"]).name for each in (network, *network.get("beside", []))]


def write_arrays(dtype=np.uint8):
    pixels = np.random.default_rng(0).integers(256, size=(40, 16, 16)).astype(dtype)
    np.savez("data.npz", x=pixels if dtype == np.uint8 else pixels / 7 - 9, y=np.arange(40) % 2)


def test_only_the_named_backbones_are_tried_and_the_chosen_have_their_terms(project):
    write_photos()
    result = project.json("init", "set", "--backbone=dino", "--backbone=mobile")
    assert "dino, frozen" in result["choices"]["tried"]
    assert "mobile, frozen" in result["choices"]["tried"]
    assert result["backbones"] == dict.fromkeys(chosen(), UNKNOWN)
    assert UNKNOWN in result["choices"]["terms"]


@pytest.mark.parametrize("task", ["classification", "regression", "anomaly"])
@pytest.mark.parametrize("data", [["set"], ["set", "--input=40,48,3"], ["data.npz"]])
def test_a_named_backbone_serves_pictures_that_would_start_from_scratch(project, task, data):
    write_photos(side=20)
    write_arrays()
    project.json("init", *data, "--backbone=dino", f"--task={task}", "--effort=quick")
    assert chosen() == ["dino"]
    assert project.json("train", "config.json")["steps"] == 1


def test_it_is_refused_where_no_backbone_can_apply(project):
    write_photos()
    write_arrays(np.float32)
    refusals = {
        ("data.npz", "--backbone=dino"): "pictures of 8 bits",
        ("set", "--backbone=dino", "--task=autoencoder"): "uses no pretrained network",
        ("set", "--backbone=dino", "--input=32,32,1"): "3 channels",
        ("set", "--backbone=./absent"): "is not a folder",
    }
    for arguments, reason in refusals.items():
        message = project.refusal("init", *arguments)
        assert "--backbone" in message and reason in message
    assert not Path("config.json").exists()


def test_every_usual_backbone_has_terms_and_those_from_imagenet_say_so():
    names = backbones.BACKBONES
    terms = backbone_terms(" + ".join(names))
    assert all("Apache 2.0" in terms[name] for name in names)
    assert all(("non-commercial" in terms[name]) == name.startswith("timm/") for name in names)


@pytest.mark.parametrize("task", ["classification", "anomaly"])
def test_a_failed_download_stops_with_its_reason_and_a_way_on(project, monkeypatch, task):
    def fail(*arguments, **options):
        raise ConnectionError("the proxy answered 407")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", fail)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    write_photos(10)
    message = project.refusal("init", "set", f"--task={task}")
    assert "the proxy answered 407" in message and "--backbone none" in message
    assert not Path("config.json").exists()
    assert project.json("init", "set", f"--task={task}", "--backbone=none")["backbones"] == {}


def test_a_user_who_chose_to_work_offline_gets_a_model_from_scratch(project, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    write_photos(10)
    assert project.json("init", "set")["backbones"] == {}

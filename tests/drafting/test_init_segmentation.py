import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.tasks.segmentation import candidates, recipe
from cnnctl.tasks.segmentation.metrics import PictureEvaluator
from tests.pretrained import write_dinov2_folder, write_timm_folder
from tests.project import slashed
from tests.scenes import read, scene, write_scenes


@pytest.fixture(autouse=True)
def offline(project, monkeypatch):
    """No backbone can be had, and the budget allows only the shortest run."""
    monkeypatch.setattr(recipe, "BACKBONE", str(Path("absent").resolve()))
    monkeypatch.setattr(recipe, "BUDGET_PER_ROOT", 1)


def init(project, *arguments):
    result = project.json("init", *arguments, "-o", "net.json")
    return json.loads(Path("net.json").read_text()), result["choices"]


def test_a_layout_is_recognised_and_learnt(project, monkeypatch):
    monkeypatch.setattr(recipe, "MIN_STEPS", 80)
    write_scenes("set/train", 12, [(30, 41)])
    write_scenes("set/test", 3, [(30, 41)], first=20)
    config, _ = init(project, "set")
    assert config["task"] == "segmentation" and config["network"]["input"] == [32, 48, 3]
    assert config["data"]["train"] == "set"
    assert project.train()["test"]["mean_iou"] > 0.8


def test_masks_and_void_can_be_named(project):
    write_scenes()
    write_scenes("new", 2, first=20)
    Path("set/masks").rename("drawn")
    test = ["--test", "new/images", "--test-masks", "new/masks"]
    config, _ = init(project, "set/images", "--masks", "drawn", *test, "--void", "200")
    assert config["data"]["void"] == [200] and config["data"]["test"]["masks"] == "new/masks"
    assert config["network"]["layers"][-1]["filters"] == 2
    assert "--masks" in project.refusal("init", "set/images", "--task", "segmentation")
    assert "--test-masks" in project.refusal("init", "new", "--test", "set/images")


@pytest.mark.parametrize("are_apart", [True, False])
def test_named_masks_leave_the_test_pictures_in_their_part(project, are_apart):
    for role, first in (("train", 0), ("test", 20)):
        write_scenes(role, 3, first=first)
        shutil.copytree(f"{role}/images", f"photos/{role}")
        shutil.copytree(f"{role}/masks", f"drawn/{role * are_apart}", dirs_exist_ok=True)
    init(project, "photos", "--masks", "drawn", "--manifest", "found.csv")
    rows = Path("found.csv").read_text().splitlines()[1:]
    assert [row.split("/")[1] for row in rows] == [row.split(",")[-1] for row in rows]
    assert sum(row.endswith(",test") for row in rows) == 3


def test_masks_beside_class_folders_leave_a_classifier(project):
    for number in range(8):
        pixels, classes = scene(number, (20, 20))
        (folder := Path("set", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        Image.fromarray(classes).save(folder / f"{number}_mask.png")
    assert init(project, "set", "--effort", "quick")[0]["task"] == "classification"


def test_thin_lines_get_a_unet_at_full_size_and_no_flip_that_swaps_classes(project):
    write_scenes(count=6, sizes=[(64, 400)])
    for path in Path("set/masks").iterdir():
        mask = np.zeros_like(read(path))
        mask[:, 3::7] = 255
        Image.fromarray(mask).save(path)
    config, choices = init(project, "set")
    assert "thin" in choices["not tried"] and "zoom" not in config["data"]
    assert config["data"]["augment"][0]["direction"] == "both"
    Path("net.json").unlink()
    for path in Path("set/masks").iterdir():
        Image.fromarray(np.repeat(np.uint8([0, 255]), 32 * 400).reshape(64, 400)).save(path)
    config, _ = init(project, "set", "--backbone=none")
    assert config["data"]["augment"][0]["direction"] == "horizontal"
    Path("net.json").unlink()
    for path in Path("set/masks").iterdir():
        mask = np.zeros((64, 400), np.uint8)
        mask[20:40, 50:90], mask[20:40, 300:340] = 1, 2
        Image.fromarray(mask).save(path)
    config, _ = init(project, "set", "--backbone=none")
    assert config["data"]["augment"][0]["direction"] == "vertical"


def test_large_pictures_shrink_only_as_far_as_their_objects_allow(project):
    write_scenes(count=4, sizes=[(400, 900)])
    for path in Path("set/masks").iterdir():
        mask = np.zeros((400, 900), np.uint8)
        mask[20:52, 50:82] = mask[220:252, 600:632] = mask[5, ::50] = 1
        Image.fromarray(mask).save(path)
    config, choices = init(project, "set", "--backbone=none")
    assert config["data"]["zoom"] == 0.5 and "about 16 pixels" in choices["input"]


@pytest.mark.parametrize("head_start", [-1, 1])
def test_the_trials_decide_and_see_no_test_picture(project, monkeypatch, tmp_path, head_start):
    monkeypatch.setattr(recipe, "BACKBONE", write_dinov2_folder(tmp_path))
    monkeypatch.setattr(recipe, "HEAD_START", head_start)
    monkeypatch.setattr(recipe, "BUDGET_PER_ROOT", 1e13)
    monkeypatch.setattr(recipe, "MAX_EPOCHS", 1)
    monkeypatch.setattr(recipe, "MAX_TRIAL_COST", 1)
    for name, value in {"STAGES": ("blocks.1", "blocks.2"), "USUAL_SIDE": 56}.items():
        monkeypatch.setattr(candidates, name, value)
    write_scenes("set/train", 6, [(66, 66)])
    write_scenes("set/test", 2, [(66, 66)], first=20)
    seen, outcome = [], PictureEvaluator.measure

    def watched(self, part, reporter=None):
        seen.extend(part.names(slice(None)))
        return outcome(self, part, reporter)

    monkeypatch.setattr(PictureEvaluator, "measure", watched)
    config, choices = init(project, "set")
    assert seen and all("/train/" in slashed(name) for name in seen)
    assert "a U-Net, for" in choices["tried"]
    assert ("pretrained" in config["network"]) == (head_start < 0)
    assert project.train("training.iterations=2")["test"]["samples"] == 2


def test_a_named_backbone_must_be_a_dinov2(project, monkeypatch):
    monkeypatch.setattr(candidates, "STAGES", ("blocks.1", "blocks.2"))
    write_scenes("set/train", 6, [(66, 66)])
    other = write_timm_folder("resnet", "resnet18")
    assert "only on DINOv2" in project.refusal("init", "set", "--backbone", other)


def test_offline_without_the_backbone_a_unet_is_chosen(project, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(recipe, "HEAD_START", -1)
    write_scenes(count=8, sizes=[(66, 66)])
    config, choices = init(project, "set")
    assert "none is at hand" in choices["not tried"] and "pretrained" not in config["network"]

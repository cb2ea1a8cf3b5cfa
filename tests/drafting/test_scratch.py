"""What `init` chooses for pictures whose whole network learns."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cnnctl.api import init as job
from cnnctl.tasks.recipes import flips, pictures
from tests.pretrained import write_timm_folder


@pytest.fixture(autouse=True)
def quick(project, monkeypatch):
    monkeypatch.setattr(job, "TIMED_SECONDS", 0)
    monkeypatch.setattr(flips, "MAX_STEPS", 100)
    monkeypatch.setattr(pictures, "MANY_PICTURES", 20)
    monkeypatch.setattr(pictures, "FINE_TUNED", str(Path("backbone").resolve()))


def init(project, x, y, *options):
    np.savez("set.npz", x=x, y=y)
    Path("config.json").unlink(missing_ok=True)
    project.run("init", "set.npz", *options)
    return json.loads(Path("config.json").read_text())


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def glyphs(letters, count=600):
    x, y = noise(count, 16, 16, 1) // 4, np.arange(count) % len(letters)
    for sample, label, place in zip(x, y, noise(count, 2) % 4, strict=True):
        picture = Image.fromarray(sample[..., 0].copy())
        ImageDraw.Draw(picture).text((3 + place[0], place[1]), letters[label], 255)
        sample[..., 0] = picture
    return x, y


@pytest.mark.parametrize(
    ("letters", "turned", "does_flip"),
    [
        ("0123456789", "", False),
        ("b7Lk", "b7Lk", True),
        ("b7LkF", "b7Lk", True),
        ("b7LkFF", "b7Lk", False),
        ("  ", "", False),
    ],
    ids=["digits", "all face either way", "one faces one way", "a mirror pair", "noise"],
)
def test_flips_are_chosen_only_where_mirror_images_keep_their_labels(
    project, letters, turned, does_flip
):
    x, y = glyphs(letters)
    is_turned = (y < len(turned)) & (noise(len(x)) < 128)
    if letters.endswith("FF"):
        is_turned |= y == 5
    x[is_turned] = x[is_turned, :, ::-1]
    kinds = [step["type"] for step in init(project, x, y)["data"]["augment"]]
    assert ("flip" in kinds) == does_flip


@pytest.mark.parametrize("shape", [(2, 3, 1), (9, 70, 6), (50, 50, 3)])
def test_plenty_of_pictures_of_any_shape_get_muon(project, shape):
    stated = ("--input", ",".join(map(str, shape)))
    config = init(project, noise(30, *shape), np.arange(30) % 2, *stated)
    assert config["training"]["optimizer"]["type"] == "muon"
    assert (config["network"]["layers"][0]["type"] == "whiten") == (shape[2] < 6)


def test_a_quick_run_on_few_pictures_is_far_shorter(project):
    data = noise(16, 48, 48, 1), np.arange(16) % 2
    quick, normal = (init(project, *data, f"--effort={effort}") for effort in ("quick", "normal"))
    assert 3 * quick["training"]["epochs"] < normal["training"]["epochs"]


def test_colour_thumbnails_are_fine_tuned_if_a_backbone_is_allowed(project):
    data = noise(30, 32, 32, 3), np.arange(30) % 2
    assert "pretrained" not in init(project, *data, "--backbone=none")["network"]
    write_timm_folder("backbone")
    for options in (("--input", "32,32,3"), ("--effort", "quick")):
        assert "pretrained" not in init(project, *data, *options)["network"]
    rows = np.sin(noise(30, 1, 1, 3) + np.indices((32, 32, 3))[:2].sum(axis=0) / 3) * 99 + 128
    flat = init(project, rows.astype(np.uint8).reshape(30, -1), data[1])["network"]
    assert flat["input"] == [32, 32, 3]
    network = init(project, *data)["network"]
    assert (network["input"], network["freeze"]) == ([64, 64, 3], False)
    assert (
        project.json("train", "config.json", "--set", "training.epochs=1")["test"]["samples"] == 6
    )

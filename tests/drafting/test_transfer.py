"""`init` on photos, with small backbones of random weights, and the cache of their features."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.inference import feature_cache
from cnnctl.inference.forward import ForwardPass
from cnnctl.tasks.recipes import backbones, linear_probe
from tests.pretrained import write_timm_folder
from tests.project import arrays


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_timm_folder(tmp_path_factory.mktemp("backbone"), side=32)


@pytest.fixture(autouse=True)
def offline(project, backbone, monkeypatch):
    """One backbone can be had, and no other."""
    monkeypatch.setattr(backbones, "BACKBONES", (backbone, str(Path("absent").resolve())))
    monkeypatch.setattr(backbones, "LARGE", str(Path("large").resolve()))


@pytest.fixture
def computed(monkeypatch):
    """How many samples each pass of a backbone took."""
    counts, run = [], ForwardPass._fill

    def counting(self, outputs, positions, split, reporter):
        counts.append(len(positions))
        run(self, outputs, positions, split, reporter)

    monkeypatch.setattr(ForwardPass, "_fill", counting)
    return counts


def write_photos(count=30, side=32, tint=100):
    """Noise, which is redder in one class."""
    random = np.random.default_rng(0)
    for index in range(count):
        pixels = random.integers(150, size=(side, side, 3), dtype=np.uint8)
        pixels[..., 0] += tint * (index % 2)
        Path(f"set/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"set/{index % 2}/{index}.png")


def write_ridge_project():
    write_photos(10)
    network = {"pretrained": backbones.BACKBONES[0]}
    config = {"data": {"train": "set", "train_rate": 1}, "network": network}
    Path("net.json").write_text(json.dumps(config | {"training": {"solver": "ridge"}}))


def written(name="config.json"):
    return json.loads(Path(name).read_text())


def test_init_reads_only_the_training_part_and_train_only_the_rest(
    project, backbone, computed, monkeypatch
):
    monkeypatch.setitem(linear_probe.GOOD_ENOUGH, "normal", 9)
    write_photos()
    result = project.run("init", "set")
    assert "on 24 left-out samples" in result.stdout
    assert "absent is not a folder" in result.stderr
    assert written()["network"]["pretrained"] == backbone
    assert project.json("train", "config.json")["test"]["accuracy"] == 1
    assert computed == [24, 6]

    for path in Path(".cache").rglob(f"*{feature_cache.SUFFIX}"):
        content = np.fromfile(path, np.uint8)
        content[2000:-4000:499] ^= 1
        content.tofile(path)
    assert "is damaged" in project.run("train", "config.json", "--out", "again").stderr
    assert computed[2:] == [24, 6]
    first, again = arrays("runs/config/model.npz"), arrays("again/model.npz")
    assert all(np.allclose(first[name], again[name], atol=1e-3) for name in first)


@pytest.mark.parametrize(("are_labels_true", "tried"), [(True, 2), (False, 4)])
def test_more_backbones_are_tried_only_while_much_is_left_to_gain(
    project, backbone, monkeypatch, are_labels_true, tried
):
    monkeypatch.setitem(linear_probe.GOOD_ENOUGH, "normal", 0.7)
    monkeypatch.setattr(backbones, "BACKBONES", (backbone,) * 3)
    monkeypatch.setattr(backbones, "LARGE", backbone)
    write_photos(20, tint=100 * are_labels_true)
    lines = project.json("init", "set")["choices"]["tried"]
    assert lines.count(", frozen, at") == tried
    assert ("mirror images" in lines) != are_labels_true


@pytest.mark.parametrize("is_side_the_label", [True, False])
def test_mirror_images_are_learnt_from_only_if_they_keep_their_label(
    project, computed, is_side_the_label
):
    random = np.random.default_rng(0)
    for index in range(30):
        pixels = random.integers(100, size=(32, 32), dtype=np.uint8)
        label = index % 2
        if is_side_the_label:
            pixels[:, 16 * label : 16 * label + 16] += 150
        else:  # Each is unlike the others, so that twice as many pictures teach more.
            top, left = 16 * label + random.integers(9), random.integers(25)
            pixels[top : top + 8, left : left + 8] += 150
        Path(f"set/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"set/{label}/{index}.png")
    project.run("init", "set")
    assert ("augment" in written()["data"]) != is_side_the_label
    assert project.json("train", "config.json")["test"]["accuracy"] > 0.8
    assert computed == [24, 24, 6]


def test_other_weights_miss_the_cache_and_old_entries_make_room(project, computed, monkeypatch):
    write_ridge_project()
    project.train()
    [entry] = Path(".cache").rglob(f"*{feature_cache.SUFFIX}")
    monkeypatch.setattr(feature_cache, "MAX_BYTES", 2 * 10 * 1280 * 4)
    weights = arrays("run/model.npz")
    weights["layers.1.weight"] *= 2
    np.savez("other.npz", **weights)
    project.train("network.weights=other.npz", out="other")
    assert computed == [10, 10] and not entry.exists()


def test_only_new_pictures_meet_the_backbone_and_their_entries_are_merged(
    project, computed, monkeypatch
):
    monkeypatch.setattr(feature_cache, "MAX_SCATTERED", 3)
    write_ridge_project()
    entries = []
    for number in range(4):
        Image.new("RGB", (32, 32), (60 * number, 9, 9)).save(f"set/0/new{number}.png")
        project.train(out=f"run{number}")
        entries.append(len(list(Path(".cache").rglob(f"*{feature_cache.SUFFIX}"))))
    assert entries == [1, 2, 3, 1]
    Path("set/1/1.png").unlink()
    project.train(out="cached")
    assert computed == [11, 1, 1, 1]
    project.train("data.cache=empty", out="fresh")
    cached, fresh = arrays("cached/model.npz"), arrays("fresh/model.npz")
    assert all(np.allclose(cached[name], fresh[name], atol=1e-3) for name in fresh)


def test_features_of_one_precision_do_not_stand_in_for_the_other(project, computed):
    write_ridge_project()
    for number, precision in enumerate(["float32", "bfloat16"] * 2):
        project.train(f"training.precision={precision}", out=f"run{number}")
    assert computed == [10, 10]


def test_the_config_is_the_same_with_a_warm_cache_and_other_threads(project):
    write_photos()
    cold = project.json("init", "set", "--threads=2")
    warm = project.json("init", "set", "--threads=1", "-o", "warm.json")
    assert written() == written("warm.json") and cold["choices"] == warm["choices"]


@pytest.mark.parametrize(
    ("cells", "task"), [(["0.5", "7.25"], "regression"), (["a", "a;b"], "multilabel")]
)
def test_photos_with_other_targets(project, cells, task):
    write_photos(20, side=100)
    rows = [f"set/{index % 2}/{index}.png,{cells[index % 2]}\n" for index in range(20)]
    Path("labels.csv").write_text("".join(["file,target\n", *rows]))
    project.run("init", "labels.csv", "--target", "target", "--task", task, "--effort", "quick")
    scores = project.json("train", "config.json")["test"]
    assert scores.get("r2", scores.get("accuracy")) > 0.9

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import cnnctl
from cnnctl.core.errors import InputError
from cnnctl.reporting.run import draw_run
from cnnctl.tasks.segmentation.batches import TileBatches
from cnnctl.tasks.tiling import frozen_maps
from tests.inference.test_onnx import run_onnx
from tests.pretrained import write_dinov2_folder, write_timm_folder
from tests.project import AUGMENT, arrays, assert_same_run, log, slashed
from tests.reporting.test_report import Page
from tests.scenes import MARKS, SMALL_UNET, read, scene, write_config, write_scenes

FLIP = {"type": "flip", "direction": "both"}
TO_CLASSES = [
    {"type": "conv", "filters": 3, "kernel": 1},
    {"type": "upsample", "like": "input", "mode": "bilinear"},
]


@pytest.fixture(autouse=True)
def scenes(project):
    write_scenes()
    write_config()


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("zoom", [1, 0.7, 1.6, "fit"])
def test_scores_are_those_of_the_written_masks(project, zoom):
    write_scenes("new", 4, first=20)
    for path in Path("new/masks").iterdir():
        Image.fromarray(np.pad(read(path)[2:], ((2, 0), (0, 0)), constant_values=9)).save(path)
    data = {"zoom": zoom, "void": [9], "test": "new", "augment": [FLIP]}
    write_config(data=data, epochs=40 if zoom == "fit" else 10)
    result = project.train()["test"]
    rows = table(project.run("predict", "run", "new/images", "-o", "out").stdout)
    assert list(rows[0]) == ["input", "mask", "0", "100", "200"]
    found = np.concatenate([read(row["mask"]).ravel() for row in rows])
    true = np.concatenate([read(f"new/masks/{n}_mask.png").ravel() for n in range(20, 24)])
    assert float(rows[0]["100"]) == pytest.approx(np.mean(read("out/20.png") == 100))
    found, true = found[true != 9] == MARKS[:, None], true[true != 9] == MARKS[:, None]
    shared, either = (found & true).sum(axis=1), (found | true).sum(axis=1)
    assert result["mean_iou"] == pytest.approx(np.mean(shared / either))
    assert result["dice"] == pytest.approx(np.mean(2 * shared / (shared + either)))
    assert result["pixel_accuracy"] == pytest.approx(shared.sum() / true.sum())
    assert [each["iou"] for each in result["classes"]] == pytest.approx(shared / either)
    assert result["baseline_mean_iou"] == pytest.approx(true[0].mean() / 3)
    low, high = result["mean_iou_interval"]
    assert max(low, 0.6) < result["mean_iou"] < high
    for data in ([], ["new"], ["new/images", "--masks", "new/masks"]):
        assert project.json("evaluate", "run", *data) == result | {"backend": "native"}


def test_a_picture_of_one_tile_has_the_engines_loss(project):
    write_scenes(sizes=[(16, 16)])
    write_config(loss={"class_weights": "balanced", "label_smoothing": 0.1, "dice": 0.5})
    result = project.train()["test"]
    assert result["loss"] == pytest.approx(log()[-1]["test_loss"], rel=1e-4)
    assert result["mean_iou"] == pytest.approx(log()[-1]["test_mean_iou"], rel=1e-4)


def test_copies_of_training_pictures_are_left_out_of_the_headline(project):
    write_scenes("new", 3, first=9)
    write_config(data={"test": "new"})
    result = project.train()["test"]
    assert (result["samples"], result["leaked"], result["clean"]["samples"]) == (3, 1, 2)
    assert result["mean_iou_interval"] and result["clean"]["mean_iou_interval"] is None
    assert "has 1 leaked sample" in project.run("evaluate", "run").stdout


def test_a_resumed_run_draws_the_same_crops(project):
    write_config(data={"augment": [FLIP, *AUGMENT]}, epochs=3)
    project.train(out="unbroken")
    project.train("training.epochs=2")
    project.train(options=["--resume"])
    assert_same_run("run", "unbroken")


def test_folds_early_stopping_and_names(project):
    data = {"folds": 2, "labels": {"100": "red"}}
    write_config(data=data, epochs=2, early_stopping={"monitor": "mean_iou"})
    result = project.train()
    assert sum(each["samples"] for each in result["folds"]["scores"]) == 10
    assert cnnctl.load("run").classes == ["0", "red", "200"]


def test_python_and_onnx_give_what_the_command_does(project):
    write_config(data={"augment": [FLIP]})
    project.train()
    project.run("predict", "run", "set/images", "-o", "out", "--max-memory", "1MB")
    model, pixels = cnnctl.load("run"), read("set/images/0.png")
    masks = model.predict_masks(["set/images/0.png", "set/images/1.png"])
    np.testing.assert_equal([MARKS[mask] for mask in masks], [read("out/0.png"), read("out/1.png")])
    np.testing.assert_equal(model.predict_masks(pixels.astype(float))[0], masks[0])
    np.testing.assert_equal(model.predict(pixels[None])[0].argmax(axis=2), masks[0])
    with pytest.raises(InputError, match="differ in size"):
        model.predict("set/images")
    tile, averaged = pixels[None, :16, :16], cnnctl.load("run", tta=True)
    np.testing.assert_allclose(
        averaged.predict(tile[:, ::-1]), averaged.predict(tile)[:, ::-1], atol=1e-6
    )
    project.run("export", "run", "-o", "net.onnx")
    found = run_onnx(onnx.load("net.onnx"), tile.astype(np.float32))
    np.testing.assert_allclose(found, model.predict(tile), atol=1e-5)


def test_no_mask_overwrites_another_or_an_input(project):
    project.train("training.epochs=1")
    for name in ("a/x.png", "a/x.bmp", "b/x.png"):
        Path("new", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(0)[0]).save(f"new/{name}")
    Path("new/bad.png").write_text("no picture")
    result = project.run("predict", "run", "new", "-o", "out", code=2)
    masks = {slashed(row["mask"]) for row in table(result.stdout)}
    assert masks == {"out/a/x.bmp.png", "out/a/x.png.png", "out/b/x.png"}
    assert "bad.png" in result.stderr
    assert "overwrite" in project.refusal("predict", "run", "set/images", "-o", "set/images")
    assert "a folder" in project.refusal("predict", "run", "set/images", "-o", "out.csv")
    assert "only one map" in project.refusal("explain", "run", "set/images", "--class", "a")


def test_predict_replaces_only_its_own_masks(project):
    project.train("training.epochs=1")
    arguments = ("predict", "run", "set/images", "-o", "set/images/out")
    assert project.run(*arguments).stdout == project.run(*arguments).stdout
    corrected = Path("set/images/out/3.png")
    Image.open(corrected).save(corrected)
    before = corrected.read_bytes()
    assert "overwrite" in project.refusal(*arguments)
    message = project.refusal("predict", "run", "set/images/3.png", "-o", corrected.parent)
    assert "3.png, which predict did not write" in message and corrected.read_bytes() == before


def test_one_picture_is_scored_with_its_mask(project):
    project.train("training.epochs=1")
    mask = ["--masks", "set/masks/0_mask.png"]
    scores = project.json("evaluate", "run", "set/images/0.png", *mask)
    assert sum(each["pixels"] for each in scores["classes"]) == 30 * 41
    assert "is one mask" in project.refusal("evaluate", "run", "set/images", *mask)


def test_a_part_that_is_all_void_gets_no_score(project):
    write_scenes("new", 2, first=20)
    for path in Path("new/masks").iterdir():
        Image.fromarray(np.full_like(read(path), 9)).save(path)
    write_config(data={"void": [9]}, epochs=1)
    refusal = project.refusal("train", "net.json", "--set", "data.test=new")
    assert "every pixel of the test masks" in refusal
    project.train()
    assert "nothing to score" in project.refusal("evaluate", "run", "new")


def test_a_class_that_the_mean_leaves_out_has_no_iou(project, monkeypatch):
    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    for kind, pixel in (("images", (60, 60, 60)), ("masks", (0, 0, 0))):
        Path("new", kind).mkdir(parents=True)
        Image.new("RGB", (20, 20), pixel).save(f"new/{kind}/plain.png")
    write_config(data={"test": "new"}, epochs=10)
    result = project.train()["test"]
    assert [each["iou"] for each in result["classes"]] == [result["mean_iou"], None, None]
    assert project.run("evaluate", "run").stdout.split()[-2:] == ["-", "-"]
    assert "–" in Page().text


def test_the_inspecting_commands(project):
    assert project.json("summary", "net.json")["layers"][-1]["output"] == [16, 16, 3]
    assert project.json("check", "net.json")["passed"]
    assert project.json("profile", "net.json", "--seconds", "0.01")["step_ms"] > 0


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("network.layers[5].filters=2", "make it end in [16, 16, 3]"),
        ("network.input=[16]", "network"),
        ("training.solver=ridge", "cannot learn masks"),
        ("training.threshold=0.4", "remove it"),
        ('data.augment=[{"type":"mixup"}]', "do not apply to masks"),
        ("data.train.masks=absent", "no such file"),
        ("data.train.target=label", "but no target"),
        ('data.labels={"100":"0"}', "a name each"),
        ("task=classification", "takes no masks"),
    ],
)
def test_refusals(project, override, expected):
    assert expected in project.refusal("train", "net.json", "--set", override)


def test_a_missing_or_unequal_mask_is_named(project):
    Path("set/masks/3_mask.png").unlink()
    shutil.copy("set/masks/0_mask.png", "set/masks/1_mask.png")
    message = project.refusal("train", "net.json")
    assert "3.png" in message and "1_mask.png is 41 × 30" in message
    assert project.train("data.skip_unreadable=true", "data.train_rate=1")["train"]["samples"] == 8


def test_the_report_shows_the_worst_picture_first(project, monkeypatch):
    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    write_scenes("new", 8, first=20)
    Image.fromarray(read("new/masks/23_mask.png")[::-1, ::-1]).save("new/masks/23_mask.png")
    write_config(data={"test": "new", "labels": {"100": "<b>"}})
    result, page = project.train(), Page()
    names = [Path(name).name for name, _ in page.thumbnails()]
    assert names[:3] == ["23.png"] * 3 and len(names) == 24
    assert f"{result['test']['classes'][1]['iou']:.3f}" in page.text and not page.each("b")


@pytest.mark.parametrize("kind", ["transformer", "convolutions"])
def test_stored_maps_teach_a_decoder_what_the_backbone_would(project, monkeypatch, tmp_path, kind):
    if kind == "transformer":
        maps = {"type": "concat", "from": "blocks.0", "with": ["blocks.2"]}
        fine = [SMALL_UNET[0] | {"from": "input"}, maps, *SMALL_UNET[3:]]
        network = {"pretrained": write_dinov2_folder(tmp_path), "layers": fine}
    else:
        layers = [TO_CLASSES[0] | {"from": "blocks.0"}, TO_CLASSES[1]]
        network = {"pretrained": write_timm_folder(tmp_path), "layers": layers}
    write_scenes(sizes=[(16, 16)])
    write_config(network, optimizer={"type": "sgd", "learning_rate": 0.01})
    passes, packed = [], frozen_maps.MapExtractor._packed
    monkeypatch.setattr(
        frozen_maps.MapExtractor,
        "_packed",
        lambda self, part: passes.append(len(part)) or packed(self, part),
    )
    project.train()
    project.train('data.augment=[{"type":"flip"}]', out="mirrored")
    assert passes == [8, 2, 16, 2]
    monkeypatch.setattr(TileBatches, "cut", lambda self, network: None)
    project.train(out="direct")
    assert log()[-1]["train_loss"] < log()[0]["train_loss"]
    stored = arrays("run/model.npz")
    for name, array in arrays("direct/model.npz").items():
        np.testing.assert_allclose(stored[name], array, atol=2e-3)

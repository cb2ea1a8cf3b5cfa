"""Every way to predict, with a detector that is set by hand to find red and blue squares."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.backends.select import select_backend
from cnnctl.config.whole import Config
from cnnctl.inference.onnx.convert import metadata, to_onnx
from cnnctl.inference.spec import Model
from cnnctl.program.primitives import BIN_WIDTH, SIDE_BINS
from cnnctl.runs.model_file import save_model
from cnnctl.runs.setup import build_spec
from cnnctl.runs.without_data import spec_without_data
from cnnctl.tasks.detection.finder import Finder
from cnnctl.tasks.tiling.pictures import Picture
from tests.inference.test_onnx import run_onnx
from tests.serving.client import MODELS, picture_in, serving

CELL, SIDE = 8, 32
RED = {"label": "red", "left": 16, "top": 8, "right": 32, "bottom": 16}
BLUE = {"label": "blue", "left": 48, "top": 24, "right": 64, "bottom": 32}


def random_detector(cell=CELL, zoom="fit"):
    layers = [{"type": "conv", "filters": 58, "kernel": cell, "stride": cell}]
    network = {"input": [SIDE, SIDE, 3], "layers": layers}
    config = Config.model_validate({"task": "detection", "network": network})
    form = spec_without_data(config).preprocessing
    targets = form.targets.model_copy(
        update={"names": ["red", "blue"], "mean": [], "deviation": []}
    )
    fields = {"targets": targets, "zoom": zoom, "white": 255, "resize": "stretch"}
    spec = build_spec(config, form.model_copy(update=fields))
    return Model(spec, spec.network.initialize(0))


def save_detector(path, zoom="fit"):
    """Its box is a cell, and its classes are the excess of red and of blue over green."""
    model = random_detector(zoom=zoom)
    weight, bias = model.spec.network.name_arrays(model.weights).values()
    shares = np.maximum(1 - abs(np.arange(SIDE_BINS) - np.arcsinh(0.5) / BIN_WIDTH), 1e-12)
    weight[:], bias[2:] = 0, np.tile(np.log(shares), 4)
    weight[..., :2] = np.array([[2.2, 0], [-2.2, -2], [0, 2]]) / CELL**2
    save_model(model, Path(path))


def squares():
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[8:16, 16:32, 0] = pixels[24:32, 48:64, 2] = 255
    return Image.fromarray(pixels)


@pytest.fixture(autouse=True)
def files(project):
    """Write a detector, and pictures: one stored sideways, and an empty one of the same stem."""
    save_detector("model.npz")
    for folder in ("new/a", "new/b"):
        Path(folder).mkdir(parents=True)
    exif = Image.Exif()
    exif[274] = 6
    squares().rotate(90, expand=True).save("new/a/x.png", exif=exif)
    Image.new("RGB", (40, 20)).save("new/b/x.png")


def without(rows, *keys):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


def test_each_object_has_a_row_in_the_upright_pictures_pixels(project):
    header, *lines = project.run("predict", "model.npz", "new").stdout.splitlines()
    assert header == "input,label,confidence,left,top,right,bottom" and len(lines) == 2
    rows = project.json("predict", "model.npz", "new")["predictions"]
    assert without(rows, "input", "confidence") == [RED, BLUE]
    assert project.json("predict", "model.npz", "new", "--threshold=0.9")["predictions"] == rows[:1]
    assert project.json("predict", "model.npz", "new/b") == {"predictions": []}
    assert project.run("predict", "model.npz", "new/b").stdout.splitlines() == [header]

    counts = project.json("predict", "model.npz", "new", "--counts")["predictions"]
    assert without(counts, "input") == [{"red": 1, "blue": 1}, {"red": 0, "blue": 0}]


def test_python_and_the_server_give_the_same_objects(project):
    rows = without(project.json("predict", "model.npz", "new")["predictions"], "input")
    model = cnnctl.load("model.npz")
    assert model.predict_objects("new") == [rows, []]
    assert model.predict_objects(np.array(squares())) == model.predict_objects(squares()) == [rows]
    assert model.predict_counts("new").tolist() == [[1, 1], [0, 0]]
    with pytest.raises(cnnctl.InputError, match="use predict_objects"):
        model.predict("new")
    with serving("model.npz") as client:
        (answer,) = client.predict(Path("new/a/x.png").read_bytes(), "explain=1&class=blue")
    assert (answer["objects"], answer["red"]) == (rows, 1)
    assert picture_in(answer["explanation"]).size == (128, 64)


def test_a_large_picture_is_searched_in_tiles_and_filled_with_grey():
    save_detector("tiled.npz", zoom=1.0)
    pixels = np.zeros((24, 80, 3), np.uint8)
    pixels[16:, 24:32, 0] = pixels[:8, 72:, 2] = 255  # The first lies in two tiles.
    (objects,) = cnnctl.load("tiled.npz").predict_objects(pixels)
    boxes = [list(row.values()) for row in without(objects, "confidence")]
    assert boxes == [["red", 24, 16, 32, 24], ["blue", 72, 0, 80, 8]]


def test_yolo_files_are_replaced_only_until_they_are_corrected(project):
    command = "predict", "model.npz", "new", "--format=yolo", "-o", "labels"
    project.run(*command)
    assert "Wrote the boxes to labels." in project.run(*command).stderr
    assert Path("labels/classes.txt").read_text() == "red\nblue\n"
    expected = [[0, 0.375, 0.375, 0.25, 0.25], [1, 0.875, 0.875, 0.25, 0.25]]
    np.testing.assert_allclose(np.loadtxt("labels/a/x.txt"), expected)
    assert Path("labels/b/x.txt").read_text() == ""
    Path("labels/b/x.txt").write_text(corrected := "1 0.5 0.5 0.1 0.1")
    assert "would overwrite" in project.refusal(*command)
    assert Path("labels/b/x.txt").read_text() == corrected


def test_a_coco_file_names_every_picture_and_class(project):
    project.run("predict", "model.npz", "new", "--format=coco", "-o", "found.json")
    found = json.loads(Path("found.json").read_text())
    images = [list(each.values()) for each in found["images"]]
    assert images == [[1, "a/x.png", 64, 32], [2, "b/x.png", 40, 20]]
    names = {each["id"]: each["name"] for each in found["categories"]}
    boxes = [(names[each["category_id"]], each["bbox"]) for each in found["annotations"]]
    assert boxes == [("red", [16, 8, 16, 8]), ("blue", [48, 24, 16, 8])]


def test_drawings_are_not_taken_for_inputs_and_replace_no_picture(project):
    command = "predict", "model.npz", "new", "--counts", "--draw", "new/drawn"
    assert project.run(*command).stdout == project.run(*command).stdout
    drawn = np.array(Image.open("new/drawn/a/x.jpg"), int)
    assert drawn.shape == (32, 64, 3) and drawn[..., 1].max() > 100
    assert np.array(Image.open("new/drawn/b/x.jpg")).max() == 0
    squares().save("photo.jpg")
    assert "would overwrite" in project.refusal("predict", "model.npz", "photo.jpg", "--draw=.")


def test_an_unreadable_picture_spoils_no_other(project):
    Path("new/a/bad.png").write_text("not a picture")
    result = project.run("predict", "model.npz", "new", "--format=coco", "-o", "out", code=2)
    assert "bad.png" in result.stderr and len(result.stdout.splitlines()) == 3
    assert len(json.loads(Path("out/annotations.json").read_text())["images"]) == 2


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("model.npz", ["--min-area=0"], "--min-area: does not apply to detection"),
        ("model.npz", ["--format=yolo"], "--format: needs -o"),
        ("model.npz", ["-o", "out.npy"], "name a .csv file"),
        ("model.npz", ["--threshold=2"], "from 0 to 1"),
        ("model.npz", ["--probabilities"], "has its confidence"),
        (MODELS / "photos/model.npz", ["--counts"], "--counts: does not apply to classification"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(project, model, options, message):
    assert message in project.refusal("predict", model, "new", *options)


@pytest.mark.parametrize("threshold", [0.005, 0.04, 1])
def test_the_export_gives_the_boxes_of_predict(threshold):
    model = random_detector(cell=2, zoom=1.0).with_threshold(threshold)
    tiles = np.random.default_rng(0).integers(256, size=(3, SIDE, SIDE, 3)).astype(np.float32)
    finder, size = Finder(model, select_backend()), (SIDE, SIDE)
    for tile, rows in zip(tiles, run_onnx(to_onnx(model), tiles), strict=True):
        boxes = finder.find(Picture("", size, size, lambda *_, tile=tile: tile), threshold)
        expected = np.column_stack([boxes.corners, boxes.confidences, boxes.classes])
        np.testing.assert_allclose(rows[: len(boxes)], expected, atol=1e-3)
        assert not rows[len(boxes) :].any() and bool(len(boxes)) == (threshold < 1)
    assert "overlap" in metadata(model.spec)["feeding"]

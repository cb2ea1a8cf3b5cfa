"""Measuring and counting the objects in masks. SciPy's labelling is the oracle."""

import csv
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from scipy import ndimage

import cnnctl
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.mask import DrawnShape, Mask
from cnnctl.tasks.segmentation.instances import learn_min_areas, touching_classes, with_borders
from cnnctl.tasks.segmentation.objects import ObjectFinder, min_areas, object_columns
from cnnctl.tasks.tiling.pictures import Picture
from tests.inference.test_onnx import run_onnx
from tests.project import meta, rewrite

CODING = MaskCoding(form="grey", classes=["0", "1", "2"], marks=[0, 1, 2])
TWO = MaskCoding(form="grey", classes=["0", "1"], marks=[0, 1], min_areas=[None, 4])
CONV = {"type": "conv", "filters": 8, "kernel": 3, "padding": 1, "activation": "relu"}


def find(channels, coding=CODING, rows=1000, least=1):
    picture = Picture("", channels.shape, channels.shape, None)
    finder = ObjectFinder(picture, coding, min_areas(coding, least), 32_000_000)
    for top in range(0, len(channels), rows):
        finder.add(channels[top : top + rows])
    columns = object_columns(finder.objects(), coding.classes).values()
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def saved(tmp_path, *pictures):
    """A mask whose files hold these pictures."""
    paths = [tmp_path / f"{len(list(tmp_path.iterdir()))}-{n}.png" for n in range(len(pictures))]
    for path, pixels in zip(paths, pictures, strict=True):
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return Mask(tuple(map(str, paths)), size=pictures[0].shape)


@pytest.mark.parametrize(
    ("shape", "rows"), [((30, 41), 1), ((30, 41), 7), ((1, 9), 1), ((9, 1), 4)]
)
def test_objects_are_the_connected_components(shape, rows):
    classes = np.random.default_rng(0).choice(3, shape, p=[0.4, 0.4, 0.2]).astype(np.uint8)
    expected = []
    for label in (1, 2):
        numbers, count = ndimage.label(classes == label, np.ones((3, 3)))
        for y, x in (np.nonzero(numbers == number) for number in range(1, count + 1)):
            centre = np.round([x.mean() + 0.5, y.mean() + 0.5], 2).tolist()
            box = x.min(), y.min(), x.max() + 1, y.max() + 1
            expected.append((str(label), len(x), *centre, *box))
    assert find(classes, rows=rows) == sorted(expected)
    assert find(classes, rows=rows, least=3) == sorted(each for each in expected if each[1] >= 3)


def test_interiors_share_the_border_between_them_however_the_rows_are_cut():
    coding = TWO.model_copy(update={"borders": [1]})
    channels = np.zeros((30, 8), np.uint8)
    channels[2:26, 1:6], channels[10:16, 1:6] = 1, 2
    assert [(each[1], each[5], each[7]) for each in find(channels, coding)] == [
        (55, 2, 13),
        (65, 13, 26),
    ]
    noise = np.random.default_rng(0).choice(3, (70, 30), p=[0.3, 0.02, 0.68]).astype(np.uint8)
    whole = find(noise, coding)
    assert find(noise, coding, rows=1) == find(noise, coding, rows=11) == whole
    assert sum(each[1] for each in whole) == np.count_nonzero(noise)


def test_labelling_a_large_mask_stays_within_its_memory():
    noise = np.random.default_rng(0).integers(3, size=(500, 1000), dtype=np.uint8)
    tracemalloc.start()
    find(noise, least=10**6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16_000_000


def test_the_least_area_passes_over_specks_and_the_background_may_be_white(tmp_path):
    pixels = np.full((60, 60), 2)
    pixels[2:12, 2:12] = pixels[20:40, 20:40] = 0
    pixels[50, ::3] = 0  # Twenty specks outnumber the two objects.
    pixels[2:4, 50:54] = 1
    assert learn_min_areas([saved(tmp_path, pixels)], CODING) == [50, 4, None]


@pytest.mark.parametrize("form", ["numbers", "files", "shapes", "gap", "apart", "joined"])
def test_borders_lie_where_the_masks_tell_neighbours_apart(tmp_path, form):
    left, right = np.zeros((2, 20, 50), bool)
    start = {"gap": 21, "apart": 32}.get(form, 20)
    left[5:15, 2:20] = right[5:15, start:48] = True
    coding = TWO.model_copy(update={"instances": form == "numbers"})
    if form == "shapes":
        shapes = DrawnShape("1", lambda size: left), DrawnShape("1", lambda size: right)
        mask = Mask((), shapes, left.shape)
    else:
        layers = {"numbers": [left + 2 * right], "files": [left, right]}.get(form, [left | right])
        mask = saved(tmp_path, *layers)
    assert touching_classes([mask], coding) == ([] if form in ("apart", "joined") else [1])
    assert touching_classes([mask], coding.model_copy(update={"min_areas": [4, 4]})) == []
    coding = coding.model_copy(update={"borders": [1]})
    areas = [each[1] for each in find(with_borders(mask, coding, mask.size), coding)]
    assert areas == ([460] if form == "joined" else sorted([left.sum(), right.sum()]))


def write_bars(folder, count, seed):
    """Write pictures of a row of touching blocks, each of which grows brighter to the right."""
    random, counts = np.random.default_rng(seed), []
    for kind in ("images", "masks"):
        Path(folder, kind).mkdir(parents=True)
    for number in range(count):
        pixels, numbers = random.integers(30, size=(16, 80)), np.zeros((16, 80), np.uint8)
        left, top = random.integers(1, 6, 2)
        for block in range(1, 3 + number % 4):
            place = np.s_[top : top + 9, left : (left := left + 14)]
            numbers[place] = block
            pixels[place] += np.linspace(90, 220, 14).astype(int)
        counts.append(block)
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/images/{number}.png")
        Image.fromarray(numbers).save(f"{folder}/masks/{number}.png")
    return counts


def test_touching_objects_are_counted_apart_in_the_users_classes(project):
    write_bars("set", 8, seed=0)
    counts = write_bars("new", 3, seed=1)
    project.run("init", "set", "--effort", "quick", "--backbone", "none", "-o", "net.json")
    config = json.loads(Path("net.json").read_text())
    assert config["data"]["borders"] == ["object"]
    config["data"]["augment"] = []
    config["network"]["layers"] = [CONV, CONV, CONV, config["network"]["layers"][-1]]
    config["training"] = {"iterations": 150, "optimizer": {"learning_rate": 0.02}}
    Path("net.json").write_text(json.dumps(config))
    assert project.train()["test"]["mean_iou"] > 0.85

    def table(*options):
        printed = project.run("predict", "run", "new/images", *options).stdout
        return list(csv.DictReader(io.StringIO(printed)))

    assert [int(row["object"]) for row in table("--counts")] == counts
    assert [row["object"] for row in table("--counts", "--min-area", 500)] == ["0"] * 3
    rows, model = table("--objects", "-o", "masks"), cnnctl.load("run")
    assert ",".join(rows[0]) == "input,label,area,x,y,left,top,right,bottom"
    assert [int(row["area"]) for row in rows] == pytest.approx([126] * sum(counts), abs=20)
    objects = [each for picture in model.predict_objects("new/images") for each in picture]
    assert [each["x"] for each in objects] == [float(row["x"]) for row in rows]
    assert model.predict_counts("new/images")[:, 1].tolist() == counts
    assert np.unique(Image.open("masks/0.png")).tolist() == [0, 1]
    project.run("predict", "run", "new/images", "--counts", "-o", "counts.csv")
    assert Path("counts.csv").read_text().startswith("input,background,object\n")

    project.run("export", "run", "-o", "model.onnx")
    tile = np.asarray(Image.open("new/images/0.png"))[None, ..., None]
    exported = run_onnx(onnx.load("model.onnx"), tile.astype(np.float32))
    np.testing.assert_allclose(exported, model.predict(tile), atol=1e-4)

    older = meta("run/model.npz")
    del older["preprocessing"]["targets"]["masks"]["min_areas"]
    rewrite("run/model.npz", meta=json.dumps(older))
    assert "learnt no least size" in project.run("predict", "run", "new/images", "--counts").stderr

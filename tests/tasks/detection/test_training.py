"""A detector's targets, its mosaics, its loss, and what `init` chooses for it."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cnnctl.backends.reference.detection import box_loss
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.data.images.pictures import PictureRule
from cnnctl.program.primitives import BIN_WIDTH, CLASS_PRIOR, SIDE_BINS
from cnnctl.program.program import Step
from cnnctl.tasks.detection.decoding import BOX_CHANNELS, decode
from cnnctl.tasks.detection.mosaics import Mosaics
from cnnctl.tasks.detection.objective import cell_targets
from cnnctl.tasks.detection.rescaling import Viewport
from cnnctl.tasks.detection.sizing import BoxSizes
from cnnctl.tasks.detection.targets import BoxTargets
from tests.backends.lone import random_cell_targets
from tests.tasks.detection.scenes import write_yolo


def test_a_map_that_equals_its_targets_decodes_to_the_boxes():
    boxes = Boxes.of([[10, 20, 50, 44], [60, 3, 88, 30], [0, 40, 9, 64]], [0, 1, 0], 1, [0, 0, 1])
    targets = cell_targets(boxes, (8, 12), (64, 96))
    assert (targets[5:, :2, 0] == -1).all()
    place = np.arcsinh(targets[..., 3:, None]) / BIN_WIDTH
    sides = np.log(np.maximum(1 - abs(np.arange(SIDE_BINS) - place), 1e-12)).reshape(8, 12, -1)
    classes = 20.0 * (targets[..., :1] == np.arange(2)) * (targets[..., 1:2] == 1) - 10
    found = decode(np.dstack([classes - CLASS_PRIOR, sides]), (64, 96), 0.5)
    assert set(found.classes) == {0, 1}
    np.testing.assert_allclose(found.corners, boxes.corners[found.classes], atol=1e-3)


@pytest.mark.parametrize("of_boxes", [False, True])
def test_the_gradient_is_the_slope_of_the_loss(of_boxes):
    """The IoU in a class's target counts as a constant, so boxes are checked without heat."""
    random, channels = np.random.default_rng(0), 2 + BOX_CHANNELS
    values, direction = random.normal(size=(2, 40, channels))
    values[:, :2] += 4
    target = random_cell_targets(random, 40)
    if of_boxes:
        target[:, 1] = direction[:, :2] = 0
    else:
        direction[:, 2:] = 0

    def run(cells):
        arrays = {"losses": np.zeros((1, 1)), "mean": np.zeros(1), "gradient": 0 * cells[None]}
        call = SimpleNamespace(input=cells.reshape(1, -1), target=target, **arrays)
        call.channels, call.factor = channels, 0.5
        box_loss(call, Step(1))
        return call

    rise = run(values + 1e-6 * direction).mean - run(values - 1e-6 * direction).mean
    assert rise[0] / 2e-6 == pytest.approx(np.vdot(run(values).gradient, direction), rel=1e-5)


class Pictures(list):
    sizes = ((40, 60), (90, 50))
    rule = PictureRule((48, 56, 1), "stretch", False)


@pytest.mark.parametrize("seed", range(20))
def test_the_boxes_of_a_mosaic_lie_on_its_objects(seed):
    boxes = [Boxes.of([[10, 6, 34, 30]], 0), Boxes.of([[20, 50, 44, 76]], 0)]
    pictures = Pictures(np.zeros((*size, 1), np.uint8) for size in Pictures.sizes)
    pictures[0][6:30, 10:34] = pictures[1][50:76, 20:44] = 255
    mosaics, random = Mosaics(pictures, boxes), np.random.default_rng(seed)
    pieces = mosaics.plan(seed % 2, tuple(random.choice([-1, 1], 2)), 2, random)
    marked = np.zeros((48, 56), bool)
    for left, top, right, bottom in mosaics.objects(pieces).corners.round().astype(int):
        marked[top:bottom, left:right] = True
    assert np.mean(marked != (mosaics.render(pieces)[..., 0] > 127)) < 0.01

    tile, viewport = mosaics.render(pieces).repeat(4, 0).repeat(4, 1), Viewport.drawn(2, random)
    marked = np.zeros(tile.shape[:2], bool)
    rescaled = viewport.objects(mosaics.objects(pieces).moved((4, 4)), tile.shape)
    for left, top, right, bottom in rescaled.corners.round().astype(int):
        marked[top:bottom, left:right] = True
    assert np.mean(marked != (viewport.resample(tile)[..., 0] > 127)) < 0.04


@pytest.mark.parametrize(
    "picture, side, zoom, tile",
    [
        ((3000, 4000), 1500, "fit", (224, 336)),
        ((480, 640), 24, "fit", (504, 616)),
        ((2250, 4000), 30, 0.8, (560, 560)),
    ],
)
def test_the_zoom_follows_the_size_of_the_objects(picture, side, zoom, tile):
    boxes = np.fromiter([Boxes.of([[0, 0, side, side]], 0)] * 12, object)
    sizing = BoxSizes.of(BoxTargets(boxes, np.tile(picture, (12, 1)))).sizing(24, 560, None)
    assert (sizing.zoom, sizing.tile) == (zoom, tile)


def test_the_config_that_init_writes_learns_to_find_objects(project):
    write_yolo(Path("shapes"), train=24, test=6)
    project.run("init", "shapes", "--backbone", "none", "--input", "64,96,3")
    config = json.loads(Path("config.json").read_text())
    assert config["data"]["validation_rate"] == 0.1
    short = (
        "train",
        "config.json",
        "--set",
        "training.epochs=12",
        "--set",
        'training.optimizer="adamw"',
    )
    assert project.json(*short)["test"]["map50"] > 0.8
    rotated = project.run(
        *short, "--set", 'data.augment=[{"type": "rotation", "degrees": 5}]', code=2
    )
    assert "rotation cannot move boxes" in rotated.stderr

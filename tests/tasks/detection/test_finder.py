"""Suppression and the joining of tiles. A stand-in for the network reads painted boxes."""

from types import SimpleNamespace

import numpy as np
import pytest

from cnnctl.data.boxes.boxes import Boxes
from cnnctl.tasks.detection import finder, seams
from cnnctl.tasks.detection.suppression import MIN_VOTER_SHARE, suppress
from cnnctl.tasks.tiling.pictures import Picture

TILE = (40, 50, 1)


def painted_boxes(tile, shape, min_confidence):
    """Return the box of each value that is neither the background nor the grey filling."""
    corners = []
    for value in set(np.unique(tile)) - {0, finder.GREY}:
        ys, xs = np.nonzero(tile[..., 0] == value)
        corners.append([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    return Boxes.of(corners, 0, 0.9)


@pytest.fixture
def find(monkeypatch):
    monkeypatch.setattr(finder, "decode", painted_boxes)
    identity = SimpleNamespace(run=lambda tiles: {finder.OUTPUT: tiles})
    monkeypatch.setattr(finder, "ForwardPass", lambda *_, **__: identity)
    monkeypatch.setattr(finder, "mirrors_to_average", lambda _: [(1, 1), (1, -1), (-1, 1)])
    spec = SimpleNamespace(network=SimpleNamespace(input_shape=TILE, output_shape=TILE), augment=())

    def find(pixels, size=None, tta=False):
        zoomed = pixels.shape[:2]
        picture = Picture("", size or zoomed, zoomed, lambda top, bottom: pixels[top:bottom])
        return finder.Finder(SimpleNamespace(spec=spec), None, tta).find(picture, 0.5)

    return find


def in_order(boxes):
    return sorted(boxes.corners.round(2).tolist())


@pytest.mark.parametrize("size", [(30, 35), (44, 300), (131, 173), (75, 93)])
@pytest.mark.parametrize("longest", [8, 30, 120])
def test_each_object_has_one_exact_box_wherever_the_seams_lie(find, size, longest):
    random, pixels = np.random.default_rng(0), np.zeros((*size, 1), int)
    for value in range(200, 300):
        top, left = random.integers(size)
        height, width = random.permutation([random.integers(3, longest), random.integers(3, 12)])
        place = pixels[top : top + height, left : left + width]
        if not place.any():
            place[:] = value
    assert in_order(find(pixels)) == in_order(painted_boxes(pixels, size, 0))


def test_neighbours_that_touch_on_a_seam_stay_apart(find):
    for seam in range(30, 60):
        pixels = np.zeros((40, 90, 1), int)
        pixels[10:20, 5:seam], pixels[10:20, seam:85] = 1, 2
        assert in_order(find(pixels)) == [[5, 10, seam, 20], [seam, 10, 85, 20]]


def test_a_slanted_object_across_many_tiles_is_one(find):
    ys, xs = np.mgrid[:120, :200]
    pixels = (abs(ys - 10 - xs / 2) < 4)[..., None].astype(int)
    assert in_order(find(pixels)) == in_order(painted_boxes(pixels, None, 0))


@pytest.mark.parametrize("tta", [False, True])
def test_boxes_are_in_the_pixels_of_the_picture_before_zooming(find, tta):
    pixels = np.zeros((30, 70, 1), int)
    pixels[4:10, 20:60] = 1
    found = find(pixels, (60, 210), tta)
    assert (in_order(found), found.confidences) == ([[60, 8, 180, 20]], pytest.approx([0.9]))


def test_the_work_of_joining_grows_only_with_the_number_of_objects(find, monkeypatch):
    pairs, ious = [], seams.ious
    monkeypatch.setattr(seams, "ious", lambda a, b: pairs.append(len(a) * len(b)) or ious(a, b))
    ys, xs = np.mgrid[:300, :300]
    found = find((1000 + ys // 15 * 20 + xs // 15)[..., None])
    assert len(found) == 400
    assert sum(pairs) < 40 * len(found)


def test_a_box_is_the_weighted_mean_of_its_voters():
    corners = [[0, 0, 10, 10], [1, 0, 11, 10], [2, 0, 12, 10], [6, 0, 16, 10]]
    found = suppress([Boxes.of(corners, 0, [0.9, 0.3, 0.1, 0.6])], 0.5)
    assert found.corners.tolist() == [pytest.approx([0.25, 0, 10.25, 10]), [6, 0, 16, 10]]
    assert found.confidences == pytest.approx([0.9, 0.6])


def test_one_box_counts_under_one_class_but_a_box_within_it_stays():
    candidates = Boxes.of([[0, 0, 10, 10], [0, 0, 10, 11], [2, 2, 6, 6]], [0, 1, 1], [0.8, 1, 0.6])
    assert suppress([candidates], 0.05).confidences == pytest.approx([1, 0.6])
    assert suppress([candidates], 0.001).classes.tolist() == [1, 1, 0]


def test_a_view_that_sees_nothing_lowers_the_confidence():
    views = [Boxes.of([0, 0, 10, 10], 0, 0.8), Boxes.of()]
    assert suppress(views, 0.1).confidences == pytest.approx([0.4])
    assert len(suppress([Boxes.of()], 0.1)) == 0


def test_a_lower_threshold_only_adds_boxes():
    random = np.random.default_rng(0)
    starts = random.uniform(0, 20, (300, 2))
    corners = np.hstack([starts, starts + random.uniform(10, 14, (300, 2))])
    candidates = Boxes.of(corners, random.integers(3, size=300), random.random(300))
    many = suppress([candidates], 0.001)
    few = suppress([candidates.select(candidates.confidences >= 0.5 * MIN_VOTER_SHARE)], 0.5)
    assert 0 < len(few) == np.count_nonzero(many.confidences >= 0.5) < len(many)
    np.testing.assert_allclose(few.corners, many.corners[: len(few)], rtol=1e-5)

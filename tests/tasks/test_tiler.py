from itertools import pairwise

import numpy as np
import pytest

from cnnctl.backends.select import select_backend
from cnnctl.config.whole import Config
from cnnctl.inference.spec import Model
from cnnctl.runs.without_data import spec_without_data
from cnnctl.tasks.segmentation.tiler import Tiler
from cnnctl.tasks.tiling.geometry import fade_of, spans
from cnnctl.tasks.tiling.pictures import Picture


def tiler(tile, kernel=1):
    layers = [{"type": "conv", "filters": 3, "kernel": kernel, "padding": "same"}]
    network = {"input": [*tile, 1], "layers": layers}
    spec = spec_without_data(Config.model_validate({"task": "segmentation", "network": network}))
    return Tiler(Model(spec, spec.network.initialize(0)), select_backend())


def probabilities(tiler, picture):
    whole = np.full((*picture.size, 3), np.nan, np.float32)
    list(tiler.bands(picture, lambda place, values, _: whole.__setitem__(place, values)))
    return whole


def picture(pixels, size=None):
    shape = pixels.shape[:2]
    return Picture("", size or shape, shape, lambda top, bottom: pixels[top:bottom])


@pytest.mark.parametrize("tile", [1, 4, 16, 37, 300])
def test_fades_lie_within_both_tiles_and_apart(tile):
    for length in range(1, 4 * tile + 3):
        found = spans(length, tile)
        assert (found[0].first, found[-1].end) == (0, length)
        assert all(each.start <= each.first and each.end <= each.start + tile for each in found)
        for before, after in pairwise(found):
            assert before.last == after.first == before.end - fade_of(tile)
            assert before.end <= after.last


@pytest.mark.parametrize("zoomed", [(5, 70), (41, 9), (45, 61), (17, 21)])
@pytest.mark.parametrize("factor", [1, 0.6, 3.3])
def test_tiles_give_what_one_pass_over_the_picture_would(zoomed, factor):
    pixels = np.random.default_rng(0).integers(256, size=(*zoomed, 1), dtype=np.uint8)
    size = tuple(round(side * factor) for side in zoomed)
    found = probabilities(tiler((16, 20)), picture(pixels, size))
    whole = probabilities(tiler(zoomed), picture(pixels))
    for axis in (0, 1):
        places = (np.arange(size[axis]) + 0.5) * zoomed[axis] / size[axis] - 0.5
        whole = np.apply_along_axis(
            lambda line, places=places: np.interp(places, np.arange(len(line)), line), axis, whole
        )
    np.testing.assert_allclose(found, whole, atol=1e-5)


def test_a_tiles_edge_leaves_no_seam():
    """A convolution sees zeros beyond a tile, which changes its answers there."""
    plain = np.full((200, 230, 1), 255, np.uint8)
    found = probabilities(tiler((64, 64), kernel=3), picture(plain))
    at_edge = abs(found[0, 100] - found[100, 100]).max()
    assert abs(found[1:-1, 1:-1] - found[30, 30]).max() < at_edge / 50

import numpy as np
import pytest
from PIL import Image

from cnnctl.config.source import read_config
from cnnctl.core.reporter import Reporter
from cnnctl.data import store
from cnnctl.data.masks.mask import resized_mask
from cnnctl.runs.setup import prepare
from cnnctl.tasks.segmentation.frozen_maps import MirroredSplit, mirrored
from cnnctl.tasks.tiling.geometry import usual_tile
from tests.scenes import TINTS, write_config, write_scenes


def tiles(**data):
    write_config(data={"train_rate": 1} | data)
    return prepare(read_config("net.json").config, Reporter()).plan.train


def masks_of(tiles):
    return tiles.all_targets.batch(tiles.rows)


def assert_masks_fit(part):
    pixels, masks = part.take(slice(None)).reshape(-1, 3), masks_of(part).ravel()
    assert abs(pixels[masks < 3] - TINTS[masks[masks < 3]]).max() <= 40


@pytest.mark.parametrize("is_held", [True, False])
def test_crops_change_with_the_epoch_and_keep_their_masks(project, monkeypatch, is_held):
    write_scenes()
    part = tiles()
    monkeypatch.setattr(store, "fits_in_memory", lambda *arguments: is_held)
    first, second = part.in_epoch(0), part.in_epoch(1)
    assert (first.store.places != second.store.places).any()
    np.testing.assert_equal(first.store.places, part.in_epoch(0).store.places)
    assert_masks_fit(first)
    assert_masks_fit(mirrored(part, [(-1, 1), (1, -1)]))


def test_what_lies_beyond_a_picture_is_void(project):
    write_scenes(sizes=[(12, 16)])
    masks = masks_of(tiles()).reshape(-1, 16, 16)
    assert (masks[:, 12:] == 255).all() and (masks[:, :12] < 3).all()


def test_crops_find_a_rare_class(project):
    write_scenes(count=2, sizes=[(160, 160)])
    for number in range(2):
        mask = np.zeros((160, 160), np.uint8)
        mask[70, 90], mask[20, 20] = 100, 200
        Image.fromarray(mask).save(f"set/masks/{number}_mask.png")
    assert 0.25 < masks_of(tiles().in_epoch(0)).any(axis=1).mean() < 0.45


def test_each_mirror_image_has_its_turn():
    part = MirroredSplit(None, np.arange(0, 40, 4), None, [], mirrors=4)
    rows = np.concatenate([part.in_epoch(epoch).rows for epoch in range(3, 7)])
    assert sorted(rows) == list(range(40))


def test_resizing_a_mask_makes_no_new_class():
    mask = np.array([[0, 200], [255, 0]], np.uint8)
    assert resized_mask(mask, (1, 5)).tolist() == [[255, 255, 0, 0, 0]]


def test_narrow_pictures_get_narrow_tiles():
    assert usual_tile((40, 5000)) == (48, 512) and usual_tile((3000, 5000)) == (256, 256)

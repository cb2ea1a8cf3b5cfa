from pathlib import Path

import pytest

from cnnctl.core.errors import InputError


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("image/a{}.png", "label/b{}.png"),
        ("scans/{}.jpg", "Ground-Truth/{}_gt.png"),
        ("train/images/{}.jpg test/images/{}.jpg", "train/masks/{}.png test/masks/{}.png"),
        ("train/a{}.jpg test/b{}.jpg", "trainannot/a{}.png testannot/b{}.png"),
        ("images/train/{}.jpg images/val/{}.jpg", "annotations/train/{}.png"),
        ("{}.png", "{}_mask.png"),
    ],
)
def test_masks_as_the_only_targets_are_refused(load, save, photos, masks):
    save(photos, masks)
    with pytest.raises(InputError, match="with their masks"):
        load("set")
    names = load("set", "autoencoder", train_rate=1).train.names(slice(None))
    assert not {Path("set", masks.split()[0].format(0)).resolve()} & set(map(Path, names))


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("a/{}.png b/{}.png", "a/{}_mask.png b/{}_mask_1.png"),
        ("a/images/{}.png b/images/{}.png", "a/masks/{}.png b/masks/{}.png"),
        ("a/{}.png b/{}.png", "ground_truth/b/{}_mask.png"),
    ],
)
def test_masks_beside_classes_are_left_out(load, save, photos, masks):
    save(photos, masks)
    dataset = load("set", train_rate=1)
    assert (dataset.preprocessing.targets.names, len(dataset.train)) == (["a", "b"], 8)
    assert not any("mask" in Path(name).name for name in dataset.train.names(slice(None)))
    assert "(a mask)" in dataset.notices[0] or "ground_truth" in masks


@pytest.mark.parametrize(
    "photos", ["mask/{}.jpg no_mask/{}.jpg", "mask/{}.jpg bare/{}.jpg", "on/{}_mask.jpg off/{}.jpg"]
)
def test_photos_of_masks_are_a_class(load, save, photos):
    save(photos)
    dataset = load("set", train_rate=1)
    assert (len(dataset.preprocessing.targets.names), len(dataset.train)) == (2, 8)

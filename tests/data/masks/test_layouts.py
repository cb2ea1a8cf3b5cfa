import json
from pathlib import Path

import pytest

from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.listing import Query, common_folder
from cnnctl.data.discover.refusal import NoLayoutError
from cnnctl.data.discover.search import discover


@pytest.fixture
def found(reporter):
    def found(count=4):
        """`split:inputs:masks` for each split, all of whose pictures must have a mask."""
        try:
            manifest = discover(Query(["masks"], SourceConfig(inputs="set")), reporter).manifest
        except NoLayoutError:
            return ""
        assert not manifest.faults and not any(row.label for row in manifest.rows)
        texts = []
        for split, samples in manifest.splits().items():
            assert len(samples.rows) == count
            masks = sorted({row.mask for (row,) in samples.rows})
            place = masks[0] if len(masks) == 1 else common_folder(masks)
            texts.append(f"{split}:{manifest.folders[split] or '.'}:{place or '.'}")
        return " ".join(texts)

    return found


@pytest.mark.parametrize(
    ("photos", "masks", "parts"),
    [
        ("images/{}.jpg", "masks/{}.png", "train:images:masks"),
        ("x/Image/{}.png", "x/Label/{}.png", "train:x/Image:x/Label"),
        ("scans/{}.jpg", "Ground-Truth/{}_gt.png", "train:scans:Ground-Truth"),
        ("a/{}.jpg images/{}.jpg", "masks/{}.png", "train:images:masks"),
        ("{}.jpg", "masks/{}.png", "train:.:masks"),
        ("{}.png", "{}_mask.png", "train:.:."),
        ("{}.jpg", "{}.png", "train:.:."),
        ("kind{0}/b{0}.png", "kind{0}/b{0}_mask.png", "train:.:."),
        ("case{}/image.png", "case{}/mask.png", "train:.:."),
        ("c{0}/images/c{0}.png", "c{0}/masks/c{0}.png", "train:.:."),
        (
            "train/a{}.jpg val/b{}.jpg test/c{}.jpg",
            "trainannot/a{}.png valannot/b{}.png testannot/c{}.png",
            "train:train:trainannot validation:val:valannot test:test:testannot",
        ),
        (
            "train_images/{}.jpg test_images/{}.jpg",
            "train_masks/{}.png",
            "train:train_images:train_masks",
        ),
        ("train/{}.jpg test/{}.jpg", "masks/{}.png", "train:train:masks"),
        (
            "train/a{}.jpg test/b{}.jpg",
            "train/a{}_mask.png test/b{}_mask.png",
            "train:train:train test:test:test",
        ),
        (
            "train/images/{}.jpg test/images/{}.jpg",
            "train/masks/{}.png test/masks/{}.png",
            "train:train/images:train/masks test:test/images:test/masks",
        ),
        (
            "seg_train/images/{}.jpg seg_test/images/{}.jpg",
            "seg_train/masks/{}.png seg_test/masks/{}.png",
            "train:seg_train/images:seg_train/masks test:seg_test/images:seg_test/masks",
        ),
        (
            "images/train/{}.jpg images/val/{}.jpg images/test/{}.jpg",
            "annotations/training/{}.png annotations/validation/{}.png",
            "train:images/train:annotations/training validation:images/val:annotations/validation",
        ),
        (
            "training/images/2{}_training.tif test/images/0{}_test.tif",
            "training/1st_manual/2{}_manual1.gif training/mask/2{}_training_mask.gif "
            "test/1st_manual/0{}_manual1.gif test/2nd_manual/0{}_manual2.gif "
            "test/mask/0{}_test_mask.gif",
            "train:training/images:training/1st_manual test:test/images:test/1st_manual",
        ),
        (
            "training/images/2{}_training.tif test/images/0{}_test.tif",
            "training/1st_manual/2{}_manual1.gif training/mask/2{}_training_mask.gif "
            "test/mask/0{}_test_mask.gif",
            "train:training/images:training/1st_manual",
        ),
        ("mask/{}.jpg no_mask/{}.jpg", "", ""),
        ("train/mask/{}.jpg train/no_mask/{}.jpg test/mask/{}.jpg", "", ""),
        ("with_mask/{}.jpg without/{}.jpg", "", ""),
        ("cat/{}.jpg dog/{}.jpg", "", ""),
        ("images/{}.jpg", "", ""),
        ("{0}.jpg {0}.png", "", ""),
        ("train/good/{}.png test/crack/{}.png", "ground_truth/crack/{}_mask.png", ""),
        ("train/ok/{}.png test/crack/{}.png", "ground_truth/crack/{}_mask.png", ""),
        (
            "a/train/good/{}.png a/test/cut/{}.png b/train/good/{}.png",
            "a/ground_truth/cut/{}_mask.png",
            "",
        ),
    ],
)
def test_layouts(save, found, photos, masks, parts):
    save(photos, masks)
    assert found() == parts


def test_pascal_voc(save, found):
    save("JPEGImages/a{}.jpg JPEGImages/b{}.jpg", "SegmentationClass/a{}.png")
    save("", "SegmentationObject/a{}.png")
    lists = Path("set/ImageSets/Segmentation")
    lists.mkdir(parents=True)
    for name, text in {"train": "a0\r\na1\r\n", "val": "a2\na3\n\n", "test": "b0\nb1"}.items():
        (lists / f"{name}.txt").write_text(text)
    assert found(2) == (
        "train:JPEGImages:SegmentationClass validation:JPEGImages:SegmentationClass"
    )


@pytest.mark.parametrize(
    "parts",
    [
        "train:train:train/_annotations.coco.json validation:valid:valid/_annotations.coco.json",
        "train:train2017:annotations/train2017.json validation:val2017:annotations/i_val2017.json",
        "train:images/train:annotations/train.json test:images/test:annotations/test.json",
        "train:images:annotations/train.json test:images:annotations/test.json",
        "train:images:result.json",
        "train:.:result.json",
    ],
)
def test_coco(save, coco, found, parts):
    for part in parts.split():
        role, folder, file = part.split(":")
        save(f"{folder}/{role}{{}}.jpg")
        coco(f"set/{file}", [f"{role}{index}.jpg" for index in range(4)])
    assert found() == parts


def test_boxes_and_other_json_are_no_masks(save, coco, found):
    save("images/{}.jpg")
    coco("set/boxes.json", [f"{index}.jpg" for index in range(4)], outline=[])
    content = json.loads(Path("set/boxes.json").read_text())
    content["annotations"][0]["bbox"] = [4, 2, 5, 6]
    Path("set/boxes.json").write_text(json.dumps(content))
    for index in range(4):
        Path(f"set/images/{index}.json").write_text('{"camera": 1}')
    assert found() == ""


@pytest.mark.parametrize("parts", ["train:.:.", "train:images:images", "train:images:labels"])
def test_labelme(save, labelme, found, parts):
    _, pictures, masks = parts.split(":")
    save(f"{pictures}/{{}}.jpg")
    Path("set", masks).mkdir(exist_ok=True)
    for index in range(4):
        labelme(f"set/{masks}/{index}.json")
    assert found() == parts

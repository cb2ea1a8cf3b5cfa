"""PIL images and bytes get the answers that their files get."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from tests.labelled import save_pictures, save_rows, train_on
from tests.project import slashed
from tests.scenes import write_config, write_scenes


@pytest.fixture
def model(project):
    save_pictures("set", 20, "{label}/{index}.png")
    train_on(project, "set")
    return cnnctl.load("run", threads=1)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.png", "RGBA"), ("a.gif", "P"), ("a.tif", "RGB")],
)
def test_a_picture_in_memory_is_answered_as_its_file(model, name, mode):
    noise, exif = np.random.default_rng(0).integers(0, 256, (20, 24, 4), np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise).convert(mode).save(name, exif=exif)
    expected, data = model.predict(name), Path(name).read_bytes()
    with Image.open(name) as image:
        given = [image, data, io.BytesIO(data), name]
        np.testing.assert_allclose(model.predict(given), expected.repeat(4, axis=0), rtol=1e-5)
        for each in (image.copy(), image, data):
            np.testing.assert_array_equal(model.predict(each), expected)
        image.paste(0, (0, 0, 10, 10))
        assert (model.predict(image) != expected).any()


def test_a_large_photo_is_shrunk_as_its_file_is(model):
    Image.effect_noise((200, 100), 60).save("a.jpg")
    with Image.open("a.jpg") as image:
        np.testing.assert_array_equal(model.predict(image), model.predict("a.jpg"))


def test_pictures_in_memory_are_scored_as_their_files(model):
    save_rows("new/t.csv", rows := save_pictures("new", start=50), "file,label")
    images, labels = [Path("new", name).read_bytes() for name, _ in rows], [row[1] for row in rows]
    one_hot = np.array([[label == name for name in model.classes] for label in labels])
    for targets in (labels, np.array(labels), one_hot):
        assert model.evaluate(images, targets) == model.evaluate("new")
    with pytest.raises(cnnctl.InputError, match="12 images and 3 targets"):
        model.evaluate(images, labels[:3])


def test_a_bad_picture_is_named_by_its_place(model):
    with pytest.raises(cnnctl.InputError, match=r"^image 1: is not a JPEG"):
        model.predict([Image.new("L", (8, 8)), b"text"])


def test_segmentation_takes_zips_and_pictures_in_memory(project):
    write_scenes()
    for kind in ("images", "masks"):
        shutil.make_archive(kind, "zip", "set", kind)
    write_config(data={"train": {"inputs": "images.zip", "masks": "masks.zip"}}, epochs=2)
    project.train()
    shown = slashed(project.run("predict", "run", "images.zip").stdout)
    assert "\nimages.zip/images/0.png," in shown.replace(f"{slashed(Path.cwd())}/", "")
    model = cnnctl.load("run", threads=1)
    images, masks = (
        [path.read_bytes() for path in sorted(Path("set", kind).iterdir())]
        for kind in ("images", "masks")
    )
    np.testing.assert_equal(model.predict_masks(images), model.predict_masks("set/images"))
    assert model.evaluate(images, masks) == model.evaluate("set/images", "set/masks")

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from cnnctl.core.errors import InputError
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.reading import read_mask
from tests.data.discovered import pair_masks

BINARY = MaskCoding(form="grey", classes=["0", "255"], marks=[0, 255])


@pytest.fixture
def pair(reporter):
    return lambda **options: pair_masks("set/a", "set/b", reporter, **options)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}.jpg", "{}.png"),
        ("IMG_{}.JPG", "img_{}.png"),
        ("{}.jpg", "{}.jpg.png"),
        ("{}.jpg", "{}_Mask.tif"),
        ("{}.jpg", "mask_{}.png"),
        ("img_{}.jpg", "seg_00{}.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("t{}.jpg", "t{}_L.png"),
        ("2{}_training.tif", "2{}_manual1.gif"),
        ("Image_0{}L.jpg", "Image_0{}L_1stHO.png"),
        ("im{}.ppm", "im{}.ah.ppm"),
        ("p{}/x.jpg", "p{}/x.png"),
        ("p{0}/x{0}.jpg", "x{}.png"),
        ("caf\u00e9{}.jpg", "cafe\u0301{}.png"),
    ],
)
def test_names(save, pair, photo, mask):
    save(f"a/{photo}", f"b/{mask}")
    pairs = pair()
    assert pairs.images.names == [photo.format(index) for index in range(4)]
    files = [tuple(map(Path, each.files)) for each in pairs.masks]
    assert files == [(Path("set/b", mask.format(n)).resolve(),) for n in range(4)]
    Path("set/b", mask.format(2)).unlink()
    with pytest.raises(InputError, match=f"1 picture without.*\n  {photo.format(2)}: no mask"):
        pair()


def test_a_missing_mask_is_not_taken_from_a_longer_name_or_another_folder(save, pair):
    save("a/x/{}.jpg a/y/{}.jpg", "b/x/{}.png b/y/{}.png b/y/1_{}.png")
    Path("set/b/y/1.png").unlink()
    with pytest.raises(InputError, match=r"y/1\.jpg: no mask"):
        pair()


def test_faulty_pairs_can_be_left_out(save, pair, reporter):
    save("a/{}.jpg", "b/{}.png")
    Path("set/b/0.png").rename("set/b/9.png")
    Path("set/b/1.png").write_text("no picture")
    assert pair(skip_unreadable=True).images.names == ["2.jpg", "3.jpg"]
    assert "named after no picture" in reporter.lines[0] and "9.png" in reporter.lines[0]
    assert "0.jpg: no mask is named after it\n  1.jpg: 1.png is not a JPEG" in reporter.lines[1]


@pytest.mark.parametrize(
    "masks",
    [
        "b/{}.png b/{}.tif",
        "b/{}_mask.png b/{}_gt.png",
        "b/{}_1stHO.png b/{}_2ndHO.png",
        "b/{}_manual1.png b/{}_manual2.png",
    ],
)
def test_two_candidates(save, pair, masks):
    save("a/{}.jpg", masks)
    with pytest.raises(InputError, match=r"0\.jpg: 0\S+, 0\S+ are all named after it"):
        pair()


def test_two_pictures_for_one_mask(save, pair):
    save("a/{}.jpg a/{}.tif", "b/{}.png")
    with pytest.raises(InputError, match="another picture has its name"):
        pair()


def test_several_masks_of_a_picture_are_joined(save, pair):
    save("a/{}.jpg", "b/{}_mask.png")
    Path("set/b/0_mask_1.png").write_bytes(Path("set/b/3_mask.png").read_bytes())
    assert read_mask(pair().masks[0], BINARY).sum() == 9 * 5


def test_an_unequal_size(save, pair):
    save("a/{}.jpg", "b/{}.png")
    Image.new("L", (10, 8)).save("set/b/1.png")
    with pytest.raises(InputError, match=r"1.jpg: is 20 × 16 pixels, but its mask 1.png is 10 × 8"):
        pair()


@pytest.mark.parametrize("drawn_on", ["stored", "shown", "stored, with EXIF"])
def test_masks_lie_as_their_turned_pictures_do(save, pair, reporter, drawn_on):
    save("a/{}.jpg", "b/{}.png")
    expected = []
    for index, orientation in enumerate((6, 8, 3, 1)):
        exif = Image.Exif()
        exif[274] = orientation
        Image.new("L", (20, 16)).save(f"set/a/{index}.jpg", exif=exif)
        Image.open(f"set/b/{index}.png").save("turned.png", exif=exif)
        shown = Image.fromarray(np.asarray(ImageOps.exif_transpose(Image.open("turned.png"))))
        expected.append(np.asarray(shown) // 255)
        if drawn_on == "shown":
            shown.save(f"set/b/{index}.png")
        elif "EXIF" in drawn_on:
            Path("turned.png").replace(f"set/b/{index}.png")
    for mask, classes in zip(pair().masks, expected, strict=True):
        assert mask.size == classes.shape
        np.testing.assert_array_equal(read_mask(mask, BINARY), classes)
    assert not reporter.lines


@pytest.mark.parametrize("is_drawn_on_stored", [False, True])
@pytest.mark.parametrize("orientation", [3, 6])
def test_outlines_tell_a_turn_that_no_size_does(save, pair, rng, orientation, is_drawn_on_stored):
    save("a/{}.jpg", "b/{}.png", size=(20, 20))
    exif, expected = Image.Exif(), []
    exif[274] = orientation
    for index in range(4):
        stored = np.asarray(Image.open(f"set/b/{index}.png"))
        photo = stored // 2 + rng.integers(40, size=stored.shape, dtype=np.uint8)
        Image.fromarray(photo).save(f"set/a/{index}.jpg", exif=exif)
        expected.append(shown := np.rot90(stored, {3: 2, 6: -1}[orientation]))
        Image.fromarray(stored if is_drawn_on_stored else shown).save(f"set/b/{index}.png")
    np.testing.assert_array_equal(
        [255 * read_mask(each, BINARY) for each in pair().masks], expected
    )


def test_a_turn_that_no_size_tells_is_named(save, pair, reporter):
    save("a/{}.jpg", "b/{}.png")
    exif = Image.Exif()
    exif[274] = 3
    Image.new("L", (20, 16)).save("set/a/1.jpg", exif=exif)
    assert pair().masks[1].turn == 1
    assert "as it is shown: 1.jpg" in reporter.lines[0]

"""HEIC files, made with an encoder that the product does not have."""

import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from cnnctl.core.errors import InputError
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.pictures import TURNS, PictureRule, decode, inspect

PIXELS = np.kron(np.random.default_rng(0).integers(0, 256, (4, 6, 3)), np.ones((16, 16, 1)))
PHOTO = Image.fromarray(PIXELS.astype(np.uint8))
EXACT = {"quality": -1, "chroma": 444}


def read(path):
    facts = inspect(str(path))
    assert read_header(str(path)).size == (facts.height, facts.width)
    rule = PictureRule((facts.height, facts.width, 3), "stretch", deep=False)
    return decode(str(path), rule)[0].astype(int)


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_photo_is_turned_upright_once(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pillow_heif.from_pillow(PHOTO).save(tmp_path / "a.HEIC", exif=exif.tobytes(), **EXACT)
    upright = PHOTO.transpose(TURNS[orientation]) if orientation > 1 else PHOTO
    assert abs(read(tmp_path / "a.HEIC") - np.asarray(upright)).max() <= 2


def test_ten_bits_are_on_the_scale_of_eight(tmp_path):
    deep = pillow_heif.from_bytes("RGB;16", PHOTO.size, (PIXELS * 257).astype("<u2").tobytes())
    deep.save(tmp_path / "a.heic", **EXACT)
    assert pillow_heif.open_heif(tmp_path / "a.heic").info["bit_depth"] == 10
    assert abs(read(tmp_path / "a.heic") - PIXELS).max() <= 2


def test_colours_go_through_the_profile(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    for profile, expected in ((swapped, PIXELS[..., ::-1]), (struct.pack("200x"), PIXELS)):
        pillow_heif.from_pillow(PHOTO).save(tmp_path / "a.heic", icc_profile=profile, **EXACT)
        assert abs(read(tmp_path / "a.heic") - expected).max() <= 4


@pytest.mark.parametrize("kept", [20, 400, -50])
def test_a_file_that_is_cut_short_is_unreadable(tmp_path, kept):
    pillow_heif.from_pillow(PHOTO).save(path := tmp_path / "a.heic")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="cannot be read"):
        read(path)

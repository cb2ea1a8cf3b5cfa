"""One scene gives the same sample, whichever colour space and format it is saved in."""

import struct
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from cnnctl.data.images import png, rows
from cnnctl.data.images.colour_spaces import conversion_from
from cnnctl.data.images.in_memory import PictureInMemory
from cnnctl.data.images.pictures import PictureRule, decode
from cnnctl.data.leaks.history import ResumedRun

SCENE = np.kron(np.random.default_rng(0).integers(50, 240, (4, 6, 3)), np.ones((16, 16, 1)))
RULE = PictureRule(SCENE.shape, "stretch", deep=False)
D65, P3_PRIMARIES = (0.3127, 0.3290), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
# The published matrices from linear sRGB.
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
TO_ADOBE = [[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]]
TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]


def linear(signal):
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def as_image(signal):
    return Image.fromarray(np.rint(255 * signal).astype(np.uint8))


LIGHT = linear(SCENE / 255)
IN_P3 = 1.055 * (LIGHT @ np.transpose(TO_P3)) ** (1 / 2.4) - 0.055
CURVE = np.rint(65535 * linear(np.linspace(0, 1, 1024))).astype(np.uint16)
P3 = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=P3_PRIMARIES, transferfunction=CURVE)
LINEAR = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=SRGB_PRIMARIES, gamma=1)
LINEAR_GREY = imagecodecs.cms_profile("gray", whitepoint=D65, gamma=1)


def error(path, expected=SCENE, rule=RULE):
    return np.abs(decode(str(path), rule)[0] - expected).max()


def deep_png(signal, *chunks):
    data = imagecodecs.png_encode(np.rint(65535 * signal).astype(np.uint16))
    end = len(png.start(1, 1, 16, png.RGB))
    Path("deep.png").write_bytes(data[:end] + b"".join(chunks) + data[end:])
    return "deep.png"


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"quality": 100, "subsampling": 0}),
        ("a.png", "RGB", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "P", {}),
        ("a.tif", "RGB", {}),
        ("a.tif", "P", {}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.avif", "RGB", {"quality": 100, "subsampling": "4:4:4"}),
    ],
)
def test_an_icc_profile_is_applied_in_each_format(name, mode, options):
    image = as_image(IN_P3).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(name, icc_profile=P3, **options)
    assert error(name) <= 5
    assert error(name, 255 * IN_P3, replace(RULE, colour_profiles=False)) <= 3
    assert error(name, 255 * IN_P3, replace(RULE, bands=True)) <= 3
    assert np.abs(255 * IN_P3 - SCENE).max() > 30


def test_profiles_in_bmp_and_gif():
    as_image(IN_P3).save("a.bmp")
    data = Path("a.bmp").read_bytes()
    rest = struct.pack("<16x4s52xII4x", b"DEBM", len(data) + 84 - 14, len(P3))
    header = data[:10] + struct.pack("<II", 14 + 124, 124) + data[18:54] + rest
    Path("a.bmp").write_bytes(header + data[54:] + P3)
    as_image(IN_P3).save("a.gif", comment=P3)
    data = Path("a.gif").read_bytes()
    Path("a.gif").write_bytes(data.replace(b"!\xfe", b"!\xff\x0bICCRGBG1012", 1))
    assert error("a.bmp") <= 2 and error("a.gif") <= 2


def test_colour_spaces_that_are_named_by_codes():
    exact = {"quality": -1, "chroma": 444, "color_primaries": 12, "transfer_characteristics": 13}
    pillow_heif.from_pillow(as_image(IN_P3)).save("a.heic", **exact)
    pixels = np.asarray(as_image(IN_P3))
    Path("a.avif").write_bytes(imagecodecs.avif_encode(pixels, 100, primaries=12, transfer=13))
    (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([12, 13, 0, 1]))
    as_image(IN_P3).save("a.png", pnginfo=chunks)
    assert max(map(error, ["a.heic", "a.avif", "a.png"])) <= 4


def test_hdr_is_shown_with_its_reference_white_as_white():
    light = LIGHT @ np.transpose(TO_BT2020)
    power = (light * 203 / 10_000) ** 0.1593017578125
    pq = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    assert error(deep_png(pq, png.chunk(b"cICP", bytes([9, 16, 0, 1])))) <= 2
    hlg_white = np.full(SCENE.shape, 0.75)
    assert error(deep_png(hlg_white, png.chunk(b"cICP", bytes([9, 18, 0, 1]))), 255.0) <= 1


def test_the_gamma_and_chromaticities_of_a_png():
    def chunk(name, *values):
        return png.chunk(name, b"".join(round(100_000 * each).to_bytes(4) for each in values))

    in_p3 = LIGHT @ np.transpose(TO_P3)
    assert error(deep_png(in_p3, chunk(b"gAMA", 1), chunk(b"cHRM", *D65, *P3_PRIMARIES))) <= 2
    usual = chunk(b"gAMA", 0.45455), chunk(b"cHRM", *D65, *SRGB_PRIMARIES)
    assert error(deep_png(SCENE / 255, *usual)) == 0
    assert error(deep_png(SCENE / 255, chunk(b"gAMA", 0), chunk(b"cHRM", *[0] * 8))) == 0


def test_a_camera_that_marks_adobe_rgb_in_exif():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    image = as_image((LIGHT @ np.transpose(TO_ADOBE)) ** (1 / 2.2))
    image.save("a.jpg", exif=exif, quality=100, subsampling=0)
    assert error("a.jpg") <= 6


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize(
    ("signal", "profile"), [(IN_P3, P3), (LIGHT, LINEAR)], ids=["p3", "linear"]
)
@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1)])
def test_deep_colour(signal, profile, dtype, white, deep):
    values = (white * signal).astype(dtype)
    tifffile.imwrite("a.tif", values, photometric="rgb", iccprofile=profile)
    pixels = decode("a.tif", replace(RULE, deep=deep))[0]
    assert np.abs(pixels / (257 if deep else 1) - SCENE).max() <= 3
    assert error("a.tif", values, replace(RULE, measured=True)) == 0


def test_grey_is_converted_unless_it_is_a_deep_measurement():
    grey = replace(RULE, shape=(*SCENE.shape[:2], 1))
    as_image(LIGHT[..., 0]).save("a.png", icc_profile=LINEAR_GREY)
    assert error("a.png", SCENE[..., :1], grey) <= 2 and error("a.png", SCENE[..., :1]) <= 2
    counts = (65535 * LIGHT[..., :1]).astype(np.uint16)
    tifffile.imwrite("a.tif", counts[..., 0], iccprofile=LINEAR_GREY)
    assert error("a.tif", SCENE[..., :1], grey) <= 1
    assert error("a.tif", counts, replace(grey, deep=True)) == 0


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("signal", "profile"), [(IN_P3, P3), (LIGHT, LINEAR)], ids=["p3", "linear"]
)
def test_a_shrunk_picture_matches_its_twin_in_srgb(signal, profile, channels):
    rule = PictureRule((5, 5, channels), "pad", deep=False)
    as_image(SCENE / 255).save("twin.png")
    as_image(signal).save("a.png", icc_profile=profile)
    assert error("a.png", decode("twin.png", rule)[0].astype(int), rule) <= 8


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_large_picture_is_converted_band_by_band(name, monkeypatch):
    monkeypatch.setattr(rows, "MAX_WHOLE_PIXELS", 100)
    as_image(IN_P3).save(name, icc_profile=P3)
    assert np.abs(rows.PictureRows(name, RULE).rows(10, 40) - SCENE[10:40]).max() <= 2


def test_a_pil_image_keeps_its_profile():
    as_image(IN_P3).save("a.png", icc_profile=P3)
    mirrored = Image.open("a.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = decode(PictureInMemory("mirrored", mirrored), RULE)[0]
    assert np.abs(pixels - SCENE[:, ::-1]).max() <= 2


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_a_damaged_or_unfit_profile_is_ignored(name, mode):
    image = as_image(SCENE / 255).convert(mode)
    image.save(name)
    plain = decode(name, RULE)[0].astype(int)
    for profile in (b"no profile", P3[:200], P3[:-2000], P3 if mode != "RGB" else LINEAR_GREY):
        image.save(name, icc_profile=profile)
        assert error(name, plain) == 0


def test_srgb_needs_no_conversion():
    assert conversion_from(imagecodecs.cms_profile("srgb"), "RGB") is None


def test_new_models_convert_but_stored_ones_and_their_runs_do_not(load, stream):
    for name in ("set/a/0.png", "set/b/1.png"):
        Path(name).parent.mkdir(parents=True)
        as_image(IN_P3 if "a" in name else IN_P3[::-1]).save(name, icc_profile=P3)
    new = load("set", train_rate=1)
    stored = new.preprocessing.model_copy(update={"colour_profiles": False})
    assert "colour_profiles" not in stored.model_dump()
    assert "sRGB" in new.preprocessing.resize_rule and "sRGB" not in stored.resize_rule
    old = load("set", options={"resumed": ResumedRun(2, stored, np.zeros(0))}, train_rate=1)
    for dataset, expected in ((new, SCENE), (old, 255 * IN_P3)):
        assert np.abs(dataset.train.take(slice(1))[0] - expected).max() <= 2
        assert np.abs(stream(dataset, [Path("set/a/0.png")])[0][0] - expected).max() <= 2

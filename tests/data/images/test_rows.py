import errno
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnnctl.core.errors import InputError, RunError
from cnnctl.data.images import png, rows
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.pictures import PictureRule, decode
from cnnctl.data.images.rows import PictureRows

HEIGHT, WIDTH = 45, 61


@pytest.fixture(autouse=True)
def all_are_large(monkeypatch):
    monkeypatch.setattr(rows, "MAX_WHOLE_PIXELS", 0)
    monkeypatch.setattr(rows, "PIXELS_AT_ONCE", 200)


@pytest.fixture
def noise(rng):
    return rng.integers(0, 256, (HEIGHT, WIDTH, 4), np.uint8)


def check(path, channels=3, size=None, is_spooled=True, **options):
    shape = (*(size or read_header(path).size), channels)
    rule = PictureRule(shape, "stretch", **{"deep": False, **options})
    expected, level = decode(path, rule)
    picture = PictureRows(path, rule)
    assert isinstance(picture._pixels, np.ndarray) != is_spooled
    bands = [picture.rows(top, top + 7) for top in reversed(range(0, shape[0], 7))]
    pixels = np.concatenate(bands[::-1])
    assert pixels.dtype == expected.dtype
    np.testing.assert_allclose(pixels, expected, rtol=0, atol=1 if size else 0)
    assert (level and level._replace(peak=0)) == (picture.level and picture.level._replace(peak=0))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[("a.png", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("a.png", "P", {"transparency": 3}),
        *[("a.jpg", mode, {}) for mode in ("L", "RGB", "CMYK")],
        ("a.jpg", "RGB", {"progressive": True}),
        *[("a.bmp", mode, {}) for mode in ("P", "RGB")],
        *[("a.tif", mode, {}) for mode in ("1", "L", "P", "RGB", "CMYK")],
        *[("a.tif", "RGB", {"compression": name}) for name in ("tiff_lzw", "jpeg")],
    ],
)
def test_bands_are_the_rows_of_the_whole(noise, name, mode, options, channels):
    image = Image.fromarray(noise)
    (image if "A" in mode else image.convert("RGB")).convert(mode).save(name, **options)
    check(name, channels)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_turned_pictures(noise, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(noise[..., :3]).save(name, exif=exif)
    assert read_header(name)[:2] == (
        (WIDTH, HEIGHT) if orientation > 4 else (HEIGHT, WIDTH),
        orientation,
    )
    check(name)


def test_an_orientation_that_follows_the_pixels(noise):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(noise).save("a.png")
    data = Path("a.png").read_bytes()
    Path("a.png").write_bytes(data[:-12] + png.chunk(b"eXIf", exif.tobytes()[6:]) + data[-12:])
    assert read_header("a.png")[:2] == ((WIDTH, HEIGHT), 6)
    check("a.png")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("size", [(3, 5), (20, 31), (45, 20), (101, 130)])
def test_resized(noise, name, size):
    Image.fromarray(noise[..., :3]).save(name)
    check(name, size=size)


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_pngs_of_16_bits(noise, channels, colour_type, deep):
    values = (noise[..., :channels] * np.uint16(250)).astype(">u2")
    values[:10] //= 250  # which by themselves would pass for 8 bits
    data = zlib.compress(png.lines(values.reshape(HEIGHT, -1).view(np.uint8)))
    Path("a.png").write_bytes(
        png.start(WIDTH, HEIGHT, 16, colour_type) + png.chunk(b"IDAT", data) + png.chunk(b"IEND")
    )
    check("a.png", deep=deep)


def test_tiffs_of_tiles_planes_and_pages(noise):
    planes = np.moveaxis(noise, 2, 0) * np.uint16(16)
    tifffile.imwrite("tiles.tif", noise[..., :3], tile=(16, 16), compression="zlib")
    check("tiles.tif")
    tifffile.imwrite("planes.tif", planes[:3], photometric="rgb", planarconfig="separate")
    check("planes.tif", deep=True)
    check("planes.tif", deep=True, size=(20, 30))
    tifffile.imwrite("pages.tif", planes, photometric="minisblack", compression="zlib")
    check("pages.tif", 4, deep=True, bands=True)


def test_what_the_whole_picture_decides_holds_for_each_band(noise):
    measures = noise[..., 0] / np.float32(255)
    measures[40, 3], measures[:9] = 70, np.nan
    tifffile.imwrite("a.tif", measures)
    rule = PictureRule((HEIGHT, WIDTH, 1), "stretch", deep=False, measured=True)
    picture, (expected, level) = PictureRows("a.tif", rule), decode("a.tif", rule)
    assert picture.level.kind == level.kind == "measures"
    np.testing.assert_array_equal(picture.rows(9, 99), expected[9:])
    np.testing.assert_allclose(picture.rows(0, 9), expected[:9], atol=0.1)
    noise[..., 3] = np.where(np.arange(HEIGHT)[:, None] < 10, noise[..., 3], 255)
    Image.fromarray(noise).save("alpha.tif")
    check("alpha.tif")


def test_other_formats_are_decoded_whole(noise):
    Image.fromarray(noise).save("a.webp")
    check("a.webp", is_spooled=False)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_truncated_file_is_named(noise, name):
    Image.fromarray(noise[..., :3]).save(name)
    Path(name).write_bytes(Path(name).read_bytes()[:-500])
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        PictureRows(name, PictureRule((HEIGHT, WIDTH, 3), "stretch", deep=False))


def test_a_full_disk_is_not_blamed_on_the_picture(noise, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    Image.fromarray(noise).save("a.png")
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(RunError, match="No space left on device; set TMPDIR"):
        PictureRows("a.png", PictureRule((HEIGHT, WIDTH, 3), "stretch", deep=False))

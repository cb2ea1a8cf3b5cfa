"""TIFF in all its layouts, and the other files that hold more than 8 bits."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from cnnctl.core.errors import InputError
from cnnctl.data.images.pictures import PictureRule, decode, inspect

HEIGHT, WIDTH = 20, 24


def read(path="a.tif"):
    """The file's own numbers, in as many channels as it has."""
    facts = inspect(path)
    shape = (facts.height, facts.width, facts.shown or facts.bands)
    return decode(path, PictureRule(shape, "stretch", False, True, not facts.shown))[0]


def shown(path="a.tif"):
    return decode(path, PictureRule((HEIGHT, WIDTH, 3), "stretch", False))[0]


def pages(x):
    return np.moveaxis(x, 2, 0)


def write_page_by_page(x):
    for page in pages(x):
        tifffile.imwrite("a.tif", page, append=True)


def write_with_previews(x):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(x[::4, ::4, 0], metadata=None)
        for page in pages(x):
            file.write(page, subifds=1, metadata=None)
            file.write(page[::2, ::2], subfiletype=1, metadata=None)
        file.write(x[::2, ::2, 0], subfiletype=1, metadata=None)


def writer(arrange=np.asarray, photometric="minisblack", **options):
    return lambda x: tifffile.imwrite("a.tif", arrange(x), photometric=photometric, **options)


LAYOUTS = {
    "interleaved": writer(planarconfig="contig"),
    "planar": writer(pages, planarconfig="separate", compression="lzw"),
    "tiled": writer(planarconfig="contig", tile=(16, 16), compression="zstd", bigtiff=True),
    "big-endian pages": writer(pages, byteorder=">", metadata=None),
    "OME": writer(pages, ome=True),
    "an array as it is": writer(),
    "page by page": write_page_by_page,
    "with previews": write_with_previews,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("bands", "dtype"), [(2, "u1"), (3, "u2"), (5, "i4"), (13, "f4")])
def test_every_band_is_a_channel(rng, layout, bands, dtype):
    x = rng.integers(0, 256, (HEIGHT, WIDTH, bands)) * {"i4": -999, "f4": 1e-9}.get(dtype, 1)
    LAYOUTS[layout](x.astype(dtype))
    np.testing.assert_array_equal(read(), x.astype(dtype))


@pytest.mark.parametrize("extra", ["unspecified", "unassalpha", "assocalpha"])
def test_near_infrared_is_a_band_whatever_the_file_calls_it(rng, extra):
    x = rng.integers(0, 256, (HEIGHT, WIDTH, 4), np.uint8)
    tifffile.imwrite("a.tif", x, photometric="rgb", extrasamples=[extra])
    np.testing.assert_array_equal(read(), x)
    if extra == "unspecified":
        np.testing.assert_array_equal(shown(), x[..., :3])
    else:
        with pytest.raises(InputError, match=r"a\.tif: .*marked as transparency"):
            shown()


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize("extra", ["unassalpha", "assocalpha"])
def test_true_transparency_is_put_on_white(rng, dtype, white, extra):
    x = rng.integers(0, 256, (HEIGHT, WIDTH, 4))
    x[..., 3], x[:5] = 255, 0
    stored = (x * (white / 255)).astype(dtype)
    tifffile.imwrite("a.tif", stored, photometric="rgb", extrasamples=[extra])
    x[:5] = 255
    assert inspect("a.tif").shown == 3
    np.testing.assert_array_equal(shown(), x[..., :3])


def test_soft_transparency_in_a_sixteen_bit_png_is_no_band():
    x = np.zeros((HEIGHT, WIDTH, 4), np.uint16)
    x[..., 3] = 257 * np.arange(WIDTH)
    Path("a.png").write_bytes(imagecodecs.png_encode(x))
    assert shown("a.png")[0, :, 0].tolist() == list(range(255, 255 - WIDTH, -1))


def test_sixteen_bit_colour_keeps_its_depth(rng):
    x = rng.integers(0, 4096, (HEIGHT, WIDTH, 3), np.uint16)
    tifffile.imwrite("a.tif", pages(x), photometric="rgb", planarconfig="separate")
    Path("a.png").write_bytes(imagecodecs.png_encode(x))
    Path("a.ppm").write_bytes(b"P6 24 20 65535\n" + x.astype(">u2").tobytes())
    for name in ("a.tif", "a.png", "a.ppm"):
        pixels = decode(name, PictureRule(x.shape, "stretch", deep=True))[0]
        np.testing.assert_array_equal(pixels, x)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(mode, "tiff_lzw") for mode in ("1", "L", "P", "RGB", "CMYK", "YCbCr")],
        *[(mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")],
        ("1", "group4"),
        ("RGB", "packbits"),
    ],
)
def test_colour_codings_give_what_libtiff_shows(rng, mode, compression):
    image = Image.fromarray(rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)).convert(mode)
    image.save("a.tif", compression=compression)
    with Image.open("a.tif") as saved:
        np.testing.assert_array_equal(shown(), saved.convert("RGB"))


@pytest.mark.parametrize(("dtype", "white"), [("?", 1), ("u1", 255), ("u2", 65535)])
def test_white_is_zero(dtype, white):
    x = np.zeros((HEIGHT, WIDTH), dtype)
    x[0] = white
    tifffile.imwrite("a.tif", x, photometric="miniswhite")
    assert (shown()[0] == 0).all() and (shown()[1:] == 255).all()


@pytest.mark.parametrize(("gap", "tag"), [(np.nan, ""), (-3.4e38, ""), (-9999, ""), (77, "77")])
def test_pixels_without_a_value_take_the_mean_and_are_reported(load, gap, tag):
    Path("set").mkdir()
    for index in range(2):
        x = np.full((4, 4), 290 + index, np.float32)
        x[0, 0] = gap
        tifffile.imwrite(f"set/{index}.tif", x, extratags=[(42113, "s", 0, tag)] if tag else [])
    dataset = load("set", "autoencoder", train_rate=1)
    assert (dataset.preprocessing.low, dataset.preprocessing.high) == ([290], [291])
    assert any("band's mean in 2 images" in notice for notice in dataset.notices)


def test_the_limit_counts_bands_and_pages_before_decoding(monkeypatch):
    monkeypatch.setattr("cnnctl.data.images.picture_files.MAX_PIXELS", 4 * HEIGHT * WIDTH)
    monkeypatch.setattr(tifffile.TiffPageSeries, "asarray", None)
    for layout in ("interleaved", "big-endian pages"):
        LAYOUTS[layout](np.zeros((HEIGHT, WIDTH, 5), np.uint8))
        with pytest.raises(InputError, match="counting bands and pages"):
            read()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("share", [0.3, 0.6])
def test_a_truncated_file_is_refused(rng, layout, share):
    LAYOUTS[layout](rng.integers(0, 4096, (HEIGHT, WIDTH, 5), np.uint16))
    whole = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match="cannot be read"):
        read()

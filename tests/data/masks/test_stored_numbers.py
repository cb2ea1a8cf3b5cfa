"""A mask is the numbers that its file stores, and not a picture of them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.reading import read_mask
from cnnctl.program.primitives import VOID
from cnnctl.tasks.anomaly.fault_masks import _truth

CLASSES = np.repeat([0, 0, 1, 2], 4)[:, None].repeat(20, axis=1)
GAPS = np.broadcast_to(np.arange(20) < 6, CLASSES.shape)


def geotiff(values, no_data=None, name="a.tif", **options):
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data), True)]
    tifffile.imwrite(name, values, extratags=tags, **options)
    return name


@pytest.mark.parametrize(
    ("dtype", "gap", "declared"),
    [
        ("int16", -9999, -9999),
        ("int16", -9999, None),
        ("int8", -1, -1),
        ("uint8", 200, 200),
        ("uint8", 0, 0),
        ("uint16", 65535, 65535),
        ("uint32", 2**32 - 1, 2**32 - 1),
        ("float32", np.nan, None),
        ("float32", np.nan, "nan"),
        ("float32", -99.9, -99.9),
        ("float32", np.finfo("f4").min, "-3.4028234663852886e+38"),
        ("float64", np.inf, None),
    ],
)
def test_no_data_is_void(read, dtype, gap, declared):
    values = np.where(GAPS, gap, CLASSES + 1).astype(dtype)
    empty = geotiff(np.full_like(values, gap), declared, "empty.tif")
    coding, classes = read([geotiff(values, declared), empty])
    assert coding.marks == [1, 2, 3]
    np.testing.assert_array_equal(classes[0], np.where(GAPS, VOID, CLASSES))
    assert (classes[1] == VOID).all()


def test_no_data_in_a_palette_is_void(read):
    colours = np.random.default_rng(0).integers(65536, size=(3, 256), dtype=np.uint16)
    values = np.where(GAPS, 99, CLASSES).astype(np.uint8)
    coding, classes = read([geotiff(values, 99, photometric="palette", colormap=colours)])
    assert coding.marks == [0, 1, 2]
    np.testing.assert_array_equal(classes[0], np.where(GAPS, VOID, CLASSES))


def test_a_later_mask_may_declare_another_value(read):
    coding, _ = read([CLASSES.astype(np.uint8)])
    later = geotiff(np.where(GAPS, 77, CLASSES).astype(np.uint8), 77)
    np.testing.assert_array_equal(read_mask(Mask((later,)), coding), np.where(GAPS, VOID, CLASSES))


@pytest.mark.parametrize("declared", [0, 255])
def test_one_of_two_classes_is_not_void_though_it_is_declared(read, reporter, declared):
    _, classes = read([geotiff(GAPS * np.uint8(255), declared)])
    np.testing.assert_array_equal(classes[0], GAPS)
    assert f"declare {declared} as no data, but use it as a class" in reporter.lines[0]


def test_an_empty_list_of_voids_keeps_a_declared_zero_as_the_background(read):
    _, classes = read([geotiff(CLASSES.astype(np.uint8), 0)], void=[])
    np.testing.assert_array_equal(classes[0], CLASSES)


@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
def test_true_is_the_object(read, photometric):
    coding, classes = read([geotiff(GAPS, photometric=photometric)])
    assert coding.marks == [0, 255]
    np.testing.assert_array_equal(classes[0], GAPS)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_min_is_white_does_not_invert_class_numbers(read, dtype):
    coding, classes = read([geotiff(CLASSES.astype(dtype), photometric="miniswhite")])
    assert coding.marks == [0, 1, 2]
    np.testing.assert_array_equal(classes[0], CLASSES)


def test_netpbm_values_are_not_stretched_to_white(read):
    names = []
    for greatest, dtype in ((2, "u1"), (7, "u1"), (255, "u1"), (1000, ">u2"), (65535, ">u2")):
        names.append(name := f"{greatest}.pgm")
        Path(name).write_bytes(b"P5 20 16 %d\n" % greatest + CLASSES.astype(dtype).tobytes())
    coding, classes = read(names)
    assert coding.marks == [0, 1, 2]
    np.testing.assert_array_equal(classes, [CLASSES] * len(names))


def test_a_model_of_format_2_reads_masks_as_it_learnt_them():
    inverted = Mask((geotiff(GAPS, photometric="miniswhite"),))
    coding = MaskCoding(form="grey", classes=["0", "255"], marks=[0, 255])
    np.testing.assert_array_equal(read_mask(inverted, coding), ~GAPS)
    filled = Mask((geotiff(np.where(GAPS, -9999, CLASSES + 1).astype(np.int16), -9999),))
    coding = MaskCoding(form="grey", classes=["1", "2", "3"], marks=[1, 2, 3])
    np.testing.assert_array_equal(read_mask(filled, coding), np.where(GAPS, 0, CLASSES))


@pytest.mark.parametrize(("dtype", "gap"), [("float32", np.nan), ("uint8", 255)])
def test_no_data_in_the_mask_of_a_fault_is_void(dtype, gap):
    path = Path(geotiff(np.where(GAPS, gap, CLASSES == 2).astype(dtype), gap))
    truth = _truth(path, CLASSES.shape, np.arange(16), np.arange(20))
    np.testing.assert_array_equal(truth, np.where(GAPS, VOID, CLASSES == 2))


def test_fingerprints_tell_mirrored_masks_but_not_masks_that_are_saved_again(save, load):
    def fingerprints(change):
        for path in Path("set/masks").iterdir():
            change(Image.open(path)).save(path, compress_level=0)
        dataset = load("set", "segmentation", train_rate=0.5)
        return dataset.fingerprint, dataset.held_out.fingerprint

    save("images/{}.png", "masks/{}.png")
    first = fingerprints(Image.Image.copy)
    assert fingerprints(lambda mask: mask.convert("RGB")) == first
    mirrored = fingerprints(lambda mask: mask.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    assert not set(mirrored) & set(first)

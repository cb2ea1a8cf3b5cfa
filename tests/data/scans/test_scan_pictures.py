import base64
import io
import itertools
import json
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.images.cache import cached_pixels
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.in_memory import PictureInMemory
from cnnctl.data.images.pictures import PictureRule, decode_unscaled, inspect
from cnnctl.data.scans.pictures import open_volume
from cnnctl.data.scans.rows import with_slices
from tests.data.scans.files import AFFINE, dicom, save_dicom, save_nifti, save_series, volume

RAMP = np.arange(48, dtype=np.uint16).reshape(6, 8) * 80


def read(source):
    facts = inspect(source)
    return decode_unscaled(source, facts, (facts.height, facts.width)).squeeze()


def sliced(*rows):
    return with_slices(Manifest(Path(), [Row(image, mask=mask) for image, mask in rows]))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (dicom(RAMP, bits=12), RAMP),
        (dicom(RAMP, RescaleSlope=0.5, RescaleIntercept=-1024), RAMP * 0.5 - 1024),
        (dicom(RAMP, "MONOCHROME1", 12), 4095 - RAMP),
        (dicom(RAMP.astype(np.int16) - 2000, bits=13), RAMP - 2000.0),
        (dicom(colours := np.arange(144, dtype=np.uint8).reshape(6, 8, 3), "RGB"), colours),
    ],
)
def test_dicom_values_are_physical_with_black_lowest(data, expected):
    path = save_dicom("IM0001", data)
    np.testing.assert_array_equal(read(path), expected)
    np.testing.assert_array_equal(read(PictureInMemory("a", Path(path).read_bytes())), expected)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGLosslessSV1, lambda values: imagecodecs.ljpeg_encode(values, bitspersample=16)),
        (uid.JPEG2000Lossless, lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k")),
    ],
)
def test_compressed_dicom_is_decoded_or_named(syntax, encode):
    data = dicom(RAMP)
    data.file_meta.TransferSyntaxUID = syntax
    data.PixelData = encapsulate([bytes(encode(RAMP))])
    np.testing.assert_array_equal(read(save_dicom("a.dcm", data)), RAMP)
    data.PixelData = encapsulate([b"no picture"])
    with pytest.raises(InputError, match=r"stored as JPEG.*save it uncompressed"):
        read(save_dicom("a.dcm", data))


def test_each_frame_has_its_own_rescale():
    groups = [Dataset(), Dataset()]
    for slope, group in enumerate(groups, 1):
        group.PixelValueTransformationSequence = [Dataset()]
        group.PixelValueTransformationSequence[0].RescaleSlope = slope
    save_dicom("a.dcm", dicom(np.stack([RAMP, RAMP]), PerFrameFunctionalGroupsSequence=groups))
    rows = sliced(("a.dcm", None)).rows
    np.testing.assert_array_equal([read(row.image) for row in rows], [RAMP, 2 * RAMP])
    with pytest.raises(InputError, match="is a volume of 2 slices"):
        read("a.dcm")


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setattr("cnnctl.core.extras.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs nibabel; .*cnnctl\[scans\]"):
        sliced(("a.nii", None))


def test_nifti_is_scaled_and_turned_as_dicom_is():
    values, _ = volume(0)
    image = nibabel.Nifti1Image(values, AFFINE)
    image.header.set_slope_inter(2, 10)
    save_nifti("a.nii", image)
    np.testing.assert_array_equal(read("a.nii/003.tif"), 2 * values[:, ::-1, 3].T + 10)
    with pytest.raises(InputError, match="a volume is read only from"):
        read(PictureInMemory("a", Path("a.nii").read_bytes()))


@pytest.mark.parametrize(
    ("shape", "spacing", "count"),
    [((9, 10, 11), (1, 1, 1), 11), ((9, 10, 11), (4, 1, 1), 9), ((10, 3, 11), (1, 1, 1), 3)],
)
def test_slices_run_across_the_thick_or_short_axis(shape, spacing, count):
    save_nifti("a.nii", np.zeros(shape, np.int16), np.diag([*spacing, 1]))
    assert open_volume("a.nii").count == count


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("flips", [(1, 1, 1), (-1, 1, -1), (1, -1, 1)])
def test_a_mask_is_aligned_and_written_in_any_order_of_axes(order, flips):
    _, mask = volume(1)
    save_nifti("a.nii", mask.astype(np.int16) * 50)
    turned = nibabel.Nifti1Image(mask, AFFINE).as_reoriented(np.c_[order, flips])
    save_nifti("mask.nii.gz", turned)
    rows = sliced(("a.nii", "mask.nii.gz")).rows
    assert len(rows) == 4
    for row in rows:
        np.testing.assert_array_equal(read(row.image), 50 * read(row.mask))
    scan = open_volume("mask.nii.gz")
    Path("out.nii.gz").write_bytes(scan.mask_file(scan.read()[..., 0].astype(np.uint8)))
    np.testing.assert_array_equal(nibabel.load("out.nii.gz").dataobj, turned.dataobj)
    np.testing.assert_allclose(nibabel.load("out.nii.gz").affine, turned.affine, atol=1e-5)


@pytest.mark.parametrize(
    "affine", [np.eye(4), AFFINE + np.eye(4, k=3), AFFINE @ np.diag([1, 1, 2, 1])]
)
def test_a_mask_on_another_grid_is_a_fault(affine):
    values, mask = volume(0)
    save_nifti("a.nii", values)
    save_nifti("mask.nii", mask, affine)
    assert "another grid" in sliced(("a.nii", "mask.nii")).faults["a.nii"]


def test_dicom_files_find_their_slices_of_a_nifti_mask_by_position():
    _, mask = volume(2)
    save_series("case", mask.astype(np.int16) * 50, "P1")
    save_nifti("case.nii.gz", mask)
    rows = sliced(*((f"case/IM{number}.dcm", "case.nii.gz") for number in range(4))).rows
    assert len({row.mask for row in rows}) == 4
    for row in rows:
        np.testing.assert_array_equal(read(row.image), 50 * read(row.mask))


def test_channels_come_from_a_fourth_axis_or_from_numbered_files():
    (first, mask), (second, _) = volume(0), volume(1)
    save_nifti("a_0000.nii", first)
    save_nifti("a_0001.nii", second)
    save_nifti("both.nii", np.stack([first, second], -1))
    save_nifti("a.nii", mask)
    row = sliced(("a_0000.nii", "a.nii")).rows[1]
    assert read(row.image).shape == (20, 18, 2)
    np.testing.assert_array_equal(read(row.image), read("both.nii/001.tif"))
    cases = sliced(("a_0000.nii", "a.nii"), ("a_0001.nii", "a.nii")).rows
    assert {read(row.image).shape for row in cases} == {(20, 18)}


def test_the_cache_notices_a_change_in_the_file_of_a_further_channel(tmp_path):
    images = ImageFiles(Path(), ["a_0000.nii/000+1.tif"])
    rule = PictureRule((5, 5, 2), "stretch", deep=False, measured=True, bands=True)
    save_nifti("a_0000.nii", np.ones((5, 5, 5), np.int16))
    for value in (2, 3):
        save_nifti("a_0001.nii", np.full((5, 5, 5), value, np.int16))
        with cached_pixels(images, rule, tmp_path / "cache", Reporter()).file as file:
            file.seek(0)
            assert np.frombuffer(file.read(8), np.float32).tolist() == [1, value]


def test_a_changed_volume_is_read_again():
    for value in (1, 2):
        save_nifti("a.nii", np.full((5, 5, 4 + value), value, np.int16))
        assert read("a.nii/000.tif").max() == value


@pytest.mark.parametrize(
    "options",
    [{}, {"imagej": True}, {"imagej": True, "metadata": {"axes": "ZYX"}}, {"ome": True}],
)
def test_tiff_pages_are_slices_if_the_mask_has_as_many(options):
    values, mask = (each.T for each in volume(0, (18, 20, 5)))
    tifffile.imwrite("a.tif", values, **options)
    tifffile.imwrite("stack.tif", mask, **options)
    tifffile.imwrite("flat.tif", mask[0])
    rows = sliced(("a.tif", "stack.tif")).rows
    np.testing.assert_array_equal([read(row.image) for row in rows], values)
    np.testing.assert_array_equal([read(row.mask) for row in rows], mask)
    assert sliced(("a.tif", "flat.tif")).rows == [Row("a.tif", mask="flat.tif")]


def test_a_hyperstack_keeps_its_channels(rng):
    values = rng.integers(0, 999, (5, 2, 6, 8), np.uint16)
    tifffile.imwrite("a.tif", values, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(read("a.tif/004.tif"), np.moveaxis(values[4], 0, 2))


def test_pages_that_may_be_classes_are_not_guessed(rng):
    tifffile.imwrite("a.tif", rng.integers(0, 999, (5, 20, 20), np.uint16))
    one_hot = rng.integers(0, 5, (20, 20)) == np.arange(5)[:, None, None]
    tifffile.imwrite("mask.tif", one_hot.astype(np.uint8))
    with pytest.raises(InputError, match=r"a slice or a class.*manifest"):
        sliced(("a.tif", "mask.tif"))
    assert len(sliced(("a.tif/000.tif", "mask.tif/000.tif")).rows) == 1


def test_a_labelme_file_is_its_embedded_picture(load, stream):
    pixels = (RAMP // 16).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    Path("a.json").write_text(json.dumps({"imageData": base64.b64encode(file.getvalue()).decode()}))
    np.testing.assert_array_equal(read("a.json"), pixels)
    np.savez(".x.npz", x=np.stack([pixels + number for number in range(6)]), y=np.arange(6) % 2)
    for path in ("a.json", "."):
        np.testing.assert_array_equal(stream(load(".x.npz"), [Path(path)])[0].squeeze(), pixels)

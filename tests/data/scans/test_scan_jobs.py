import csv
import gzip
import io
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import cnnctl
from cnnctl.reporting.run import draw_run
from tests.data.scans.files import (
    AFFINE,
    SECRETS,
    dicom,
    save_dicom,
    save_nifti,
    save_series,
    volume,
)
from tests.project import DROPOUT_NET
from tests.scenes import SMALL_UNET, write_config

NETWORK = {"input": [16, 16, 1], "layers": [*SMALL_UNET[:-1], SMALL_UNET[-1] | {"filters": 2}]}
STACK = {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "ZYX", "spacing": 2.5}}


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def folders(split):
    return {Path(name).parent.name for name in split.names(slice(None))}


def content(path):
    """A file's bytes, unpacked if it is compressed."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def write_volumes(gains=(1,) * 6):
    for number, gain in enumerate(gains):
        values, mask = volume(number)
        save_nifti(f"set/images/case{number}.nii.gz", values * np.float32(gain))
        save_nifti(f"set/masks/case{number}.nii.gz", mask)


@pytest.fixture
def run(project):
    write_volumes()
    write_config(NETWORK, epochs=10)
    return project.train()


def test_a_volume_stays_on_one_side_and_gets_its_mask_back(project, run):
    rows = table(Path("run/held_out.csv").read_text())
    assert len(rows) == 4 and len({Path(row["input"]).parent for row in rows}) == 1
    assert project.json("evaluate", "run")["mean_iou"] == run["test"]["mean_iou"]
    values, mask = volume(9)
    turn = [[2, -1], [0, 1], [1, -1]]
    save_nifti("new.nii", scan := nibabel.Nifti1Image(values, AFFINE).as_reoriented(turn))
    for _ in range(2):
        rows = table(project.run("predict", "run", "new.nii", "-o", "out").stdout)
    assert [Path(row["mask"]) for row in rows] == [Path("out/new.nii")] * 4
    written = nibabel.load("out/new.nii")
    for name in ("dim", "pixdim", "srow_x", "srow_y", "srow_z", "sform_code", "qform_code"):
        np.testing.assert_array_equal(written.header[name], scan.header[name])
    expected = nibabel.Nifti1Image(mask, AFFINE).as_reoriented(turn)
    assert np.mean(written.get_fdata() == expected.get_fdata()) > 0.97
    assert np.shape(cnnctl.load("run").predict_masks("new.nii")) == (4, 20, 18)
    corrected = nibabel.Nifti1Image(2 - written.get_fdata(), None, written.header)
    nibabel.save(corrected, "out/new.nii")
    assert "predict did not write" in project.refusal("predict", "run", "new.nii", "-o", "out")


@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_a_dicom_series_gets_one_nifti_mask_in_its_place(project, run, suffix):
    values, mask = volume(9)
    save_series("new/case", values, "P1", suffix)
    for _ in range(2):
        project.run("predict", "run", "new", "-o", "new/out")
    written = nibabel.as_closest_canonical(nibabel.load("new/out/case.nii.gz"))
    expected = nibabel.as_closest_canonical(nibabel.Nifti1Image(mask, AFFINE))
    np.testing.assert_allclose(written.affine, expected.affine, atol=1e-3)
    assert np.mean(written.get_fdata() == expected.get_fdata()) > 0.97
    Path(f"new/case/IM1{suffix}").unlink()  # This leaves a gap, which NIfTI cannot describe.
    project.run("predict", "run", "new/case", "-o", "gap")
    assert sorted(path.name for path in Path("gap").iterdir()) == ["IM0.png", "IM2.png", "IM3.png"]


def test_a_tiff_stack_gets_a_stack_with_its_spacing(project, run):
    values, mask = (each.T for each in volume(9))
    tifffile.imwrite("new.tif", values, **STACK)
    for _ in range(2):
        project.run("predict", "run", "new.tif", "-o", "out")
    with tifffile.TiffFile("out/new.tif") as file:
        assert (file.imagej_metadata["spacing"], file.pages[0].resolution) == (2.5, (4, 4))
        assert np.mean(file.asarray() == mask) > 0.97


def test_a_scan_in_other_units_gets_one_notice(project, run):
    for gain, notices in ((1, 0), (1000, 1)):
        save_nifti("new.nii", volume(9)[0] * np.float32(gain))
        assert project.run("predict", "run", "new.nii").stderr.count("far outside") == notices


def test_scans_may_differ_in_intensity(load):
    write_volumes([0.001, 0.002, 1, 1, 900, 1000])
    dataset = load("set", "segmentation", (16, 16, 1))
    assert len(dataset.train) + len(dataset.test) == 24
    assert dataset.preprocessing.white is None


def test_a_patient_is_a_group_across_classes_and_sources(load, project):
    for number in range(20):
        folder = f"train/{('well', 'ill')[number % 2]}/{number}"
        save_series(folder, volume(number)[0], f"P{number // 2}")
    dataset = load("train")
    tested = {int(name) // 2 for name in folders(dataset.test)}
    assert tested.isdisjoint(int(name) // 2 for name in folders(dataset.train))
    save_series("test/ill/known", volume(30)[0], "P3")
    save_series("test/well/new", volume(31)[0], "P77")
    project.config(layers=DROPOUT_NET, data={"train": "train", "test": "test"}, epochs=1)
    assert project.train()["test"]["leaked"] == project.json("evaluate", "run")["leaked"] == 4


def test_volumes_take_labels_from_folders_or_from_a_table(load):
    names = [f"set/{'ab'[number % 2]}/{number}.nii" for number in range(10)]
    for number, name in enumerate(names):
        save_nifti(name, volume(number)[0])
    Path("t.csv").write_text("file,label\n" + "".join(f"{name},{name[4]}\n" for name in names))
    for source in ("set", {"inputs": "t.csv", "file": "file", "target": "label"}):
        dataset = load(source)
        assert (len(dataset.train), len(dataset.test)) == (32, 8)
        assert folders(dataset.train).isdisjoint(folders(dataset.test))


def test_no_detail_of_a_patient_is_kept(project, monkeypatch):
    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    write_config(NETWORK, epochs=1)
    Path("set/masks").mkdir(parents=True)
    for run, prefix in (("run", "Qx7"), ("other", "Another")):
        for number in range(12):
            values, mask = (each[..., 0] for each in volume(number))
            save_dicom(
                f"set/images/{number}.dcm", dicom(values, PatientID=f"{prefix}-{number // 2}")
            )
            tifffile.imwrite(f"set/masks/{number}.tif", mask)
        project.train(out=run)
    save_series("new/case", volume(1)[0], "Qx7-0")
    save_nifti("new/volume.nii.gz", volume(1)[0])
    project.run("predict", "run", "new", "-o", "run/masks")
    for path in filter(Path.is_file, [*Path("run").rglob("*"), *Path(".cache").rglob("*")]):
        for secret in ("Qx7-0", "Qx7-1", "Zwerg", *SECRETS.values()):
            assert secret.encode() not in content(path), path
    # Not even a hash of an id is kept, as other ids give the same record of the samples.
    assert content(Path("run/fingerprints.npz")) == content(Path("other/fingerprints.npz"))

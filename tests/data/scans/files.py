"""Writing small scans for the tests."""

from pathlib import Path

import nibabel
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

AFFINE = np.array([[-0.8, 0, 0, 20], [0, 0.9, 0, -14], [0, 0, 3, 5], [0, 0, 0, 1]])
SECRETS = {"PatientName": "Zwerg^Quirina", "PatientBirthDate": "19570311", "StudyDate": "20190822"}


def volume(seed, shape=(18, 20, 4)):
    """Noise with a bright block that runs through every slice, and its mask."""
    random, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for index in range(shape[2]):
        left, top = random.integers(2, 5, 2) + seed % 6
        mask[left : left + 7, top : top + 5, index] = 2
    return (random.normal(-100, 40, shape) + 200.0 * mask).astype(np.int16), mask


def save_nifti(path, values, affine=AFFINE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = values if hasattr(values, "affine") else nibabel.Nifti1Image(values, affine)
    image.header["descrip"] = SECRETS["PatientName"]
    nibabel.save(image, path)


def dicom(values, photometric="MONOCHROME2", bits=None, **tags):
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.SOPClassUID = uid.CTImageStorage
    data.set_pixel_data(np.ascontiguousarray(values), photometric, bits or 8 * values.itemsize)
    data.update(SECRETS | tags)
    return data


def save_dicom(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return str(path)


def save_series(folder, values, patient, suffix=".dcm"):
    """Save a volume on `AFFINE` as axial slices, whose file names are not in their order."""
    for index, name in enumerate(np.random.default_rng(1).permutation(values.shape[2])):
        # DICOM's rows run backwards, from the last voxel on NIfTI's second axis.
        corner = AFFINE @ (0, values.shape[1] - 1, index, 1)
        data = dicom(
            values[:, ::-1, index].T,
            PatientID=patient,
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            ImagePositionPatient=[round(each, 4) for each in corner[:3] * (-1, -1, 1)],
            PixelSpacing=[0.9, 0.8],
        )
        save_dicom(f"{folder}/IM{name}{suffix}", data)

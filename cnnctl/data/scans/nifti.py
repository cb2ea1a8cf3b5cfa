"""Reading NIfTI volumes through nibabel, and writing masks on their grids."""

import gzip
import logging
import math
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from numpy.lib.recfunctions import structured_to_unstructured

from cnnctl.core.arrays import Array
from cnnctl.data.scans.volume import Volume, stamp_of

THICK_SLICES = 1.2
"""Voxels that are this many times longer along one axis show how the scan was sliced."""
GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "dim_info", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # It prints each header it repairs.


class Nifti(Volume):
    """A NIfTI file, whose slices are turned as DICOM stores them. A fourth axis is the channels."""

    def __init__(self, path: str) -> None:
        self._image: Any = nibabel.load(path)
        self.mask_suffix = ".nii.gz" if path.lower().endswith(".gz") else ".nii"
        self.stamp = self._image.header["descrip"].item().decode("latin-1")
        self._grid = (*self._image.shape, 1, 1)[:3]
        self._turn = _turn(self._image.affine, self._grid)
        self.affine = self._image.affine @ inv_ornt_aff(self._turn, self._grid)
        self.count, height, width = (self._grid[axis] for axis in self._turn[:, 0].argsort())
        self.size = (height, width)
        self._colours = self._image.get_data_dtype().names
        self.channels = math.prod(self._image.shape[3:]) * len(self._colours or [None])

    def read(self) -> Array:
        if self._image.get_data_dtype().kind == "c":
            raise ValueError("its values are complex numbers; save their magnitude")
        if self._colours:
            values = structured_to_unstructured(self._image.dataobj.get_unscaled())
        else:  # As in ITK, a voxel without a value is 0.
            values = np.nan_to_num(np.asarray(self._image.dataobj, np.float32))
        return np.asarray(apply_orientation(values.reshape(*self._grid, -1), self._turn))

    def mask_file(self, masks: Array) -> bytes:
        flips = tuple(self._turn[self._turn[:, 1] < 0, 0])
        voxels = np.flip(masks, flips).transpose(self._turn[:, 0])
        image = type(self._image)(voxels.reshape(self._image.shape[:3]), None)
        for name in GEOMETRY_FIELDS:
            image.header[name] = self._image.header[name]
        return _as_file(image, masks, self.mask_suffix)


def series_mask_file(masks: Array, affine: Array) -> bytes:
    """Return a `.nii.gz` file of the masks of a DICOM series, given the series' `affine`."""
    affine = affine[:, [2, 1, 0, 3]]
    image: Any = nibabel.Nifti1Image(masks.T, affine)
    image.header.set_xyzt_units("mm")
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    turn = _turn(affine, image.shape)
    return _as_file(image, np.asarray(apply_orientation(masks.T, turn)), ".nii.gz")


def _as_file(image: Any, slices: Array, suffix: str) -> bytes:
    image.header["descrip"] = stamp_of(slices)
    data: bytes = image.to_bytes()
    return gzip.compress(data, 3, mtime=0) if suffix.endswith(".gz") else data


def _turn(affine: Array, grid: tuple[int, ...]) -> Array:
    """Return nibabel's orientation from a file's axes to (slice, row, column).

    Rows run towards the feet or else the back, and columns towards the patient's left or else the
    back. So a scan and its mask agree, in whatever order each stores its axes.
    """
    directions = io_orientation(affine)
    if np.isnan(directions).any():
        raise ValueError("its affine does not span three dimensions")
    across = _slice_axis(affine, grid, directions[:, 0])
    rows, columns = sorted({0, 1, 2} - {across}, key=lambda axis: -directions[axis, 0])
    turn = np.zeros((3, 2), int)
    turn[across] = 0, 1
    turn[rows] = 1, -directions[rows, 1]
    turn[columns] = 2, -directions[columns, 1]
    return turn


def _slice_axis(affine: Array, grid: tuple[int, ...], directions: Array) -> int:
    """Return the axis with thick slices, or else a much shorter one, or else the axial one."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if min(grid) > 1 and spacing.max() > THICK_SLICES * np.median(spacing):
        return int(spacing.argmax())
    if 2 * min(grid) < np.median(grid):
        return int(np.argmin(grid))
    return int(directions.argmax())

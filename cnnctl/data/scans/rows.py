"""Replacing each volume in a data set by its slices, each with its slice of the mask.

A `Manifest` has a `Row` for each picture with its label and mask. A `Collection` holds the pictures
and targets that a table lists.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import thinned
from cnnctl.core.errors import InputError
from cnnctl.data.collection import Collection
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.scans.pictures import (
    CHANNEL,
    NIFTI,
    SAMPLED_TIFFS,
    TIFF,
    channel_file,
    file_of,
    is_scan,
    readable_volume,
    slice_name,
)
from cnnctl.data.scans.volume import MaskMismatchError, Volume


def with_slices(manifest: Manifest) -> Manifest:
    """Return the manifest with a row for each slice in place of each volume's row."""
    slicer = _Slicer(manifest.root, manifest.rows)
    if not any(map(slicer.is_volume, manifest.rows)):
        return manifest
    rows: list[Row] = []
    faults = dict(manifest.faults)
    for row in manifest.rows:
        try:
            rows += [row] if row.image in manifest.faults else slicer.slices(row)
        except MaskMismatchError as error:
            rows.append(row._replace(mask=None))
            faults[row.image] = error.message
    return replace(manifest, rows=rows, faults=faults)


def sliced(collection: Collection) -> Collection:
    """Return samples that a table names, with each volume's target given to all its slices."""
    images = collection.inputs
    if not isinstance(images, ImageFiles) or not any(map(is_scan, images.paths())):
        return collection
    rows = list(map(Row, images.names))
    slices = list(map(_Slicer(images.folder, rows).slices, rows))
    repeated = collection.select(np.repeat(np.arange(len(rows)), list(map(len, slices))))
    names = [row.image for each in slices for row in each]
    return replace(repeated, inputs=replace(images, names=names))


class _Slicer:
    """Tells which of a data set's rows are volumes, and cuts them into slices."""

    def __init__(self, root: Path, rows: Sequence[Row]) -> None:
        self._root = str(root)
        self._images = {row.image for row in rows}
        tiffs = [row for row in rows if row.image.lower().endswith(TIFF)]
        self._has_stacks = self._are_stacks(thinned(tiffs, SAMPLED_TIFFS))

    def is_volume(self, row: Row) -> bool:
        if row.image.lower().endswith(TIFF):
            return self._has_stacks
        return is_scan(self._path(row.image))

    def slices(self, row: Row) -> list[Row]:
        """Return a row's slices, or raise an error that says why its mask does not fit."""
        if not (self.is_volume(row) and (volume := self._open(row.image))):
            return [row]
        further = self._further_channels(row.image)
        names = [slice_name(row.image, index, further) for index in range(volume.count)]
        if volume.count == 1 and not further:
            names = [row.image]
        if row.mask is None or (volume.count == 1 and not row.mask.lower().endswith(NIFTI)):
            return [row._replace(image=name) for name in names]
        if not (mask := self._open(row.mask)):
            message = f"has {volume.count} slices, but {row.mask} is no readable volume"
            raise MaskMismatchError(message)
        if mask.channels > 1 and row.mask.lower().endswith(NIFTI):
            raise MaskMismatchError("its mask has a fourth axis; save one volume of class numbers")
        masks = [slice_name(row.mask, index) for index in volume.matching_slices(mask)]
        return [row._replace(image=a, mask=b) for a, b in zip(names, masks, strict=True)]

    def _are_stacks(self, rows: Sequence[Row]) -> bool:
        """Return whether the pages of these TIFF files are slices, and not channels.

        They are if the masks have as many pages. Without masks, the files must declare their pages
        as slices and differ in their number.
        """
        files = [(self._open(row.image), row.mask and self._open(row.mask)) for row in rows]
        if not any(row.mask for row in rows):
            return len({each.count for each, _ in files if each and each.is_declared}) > 1
        pairs = [(a, b) for a, b in files if a and b and a.count == b.count > 1]
        if pairs and not any(a.is_declared or _has_depth(b) for a, b in pairs):
            raise InputError(
                "its masks have as many pages as its pictures, and never mark a pixel on two, so "
                "a page may be a slice or a class; for slices, list each in a manifest, as "
                f"{slice_name(rows[0].image, 0)}; for classes, save one page of class numbers",
                file=self._root,
            )
        return bool(pairs)

    def _further_channels(self, name: str) -> int:
        """Count the files that nnU-Net numbers on from this one, unless they are samples too."""
        if not CHANNEL.search(name):
            return 0
        others = (channel_file(name, channel) for channel in count(1))
        found = takewhile(lambda n: n not in self._images and Path(self._path(n)).exists(), others)
        return len(list(found))

    def _open(self, name: str) -> Volume | None:
        path = self._path(name)
        is_volume = is_scan(path) or (path.lower().endswith(TIFF) and file_of(path) == path)
        return readable_volume(path) if is_volume else None

    def _path(self, name: str) -> str:
        return os.path.join(self._root, name)  # noqa: PTH118 (a Path for each row would be slow)


def _has_depth(mask: Volume) -> bool:
    """Return whether a mask's pages cannot be one for each class, as an object spans several."""
    values = mask.read()
    return mask.is_declared or bool(np.count_nonzero(values, axis=0).max() > 1)

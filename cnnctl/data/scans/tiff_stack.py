"""Reading the pages of a TIFF file as slices, and writing masks as such a stack."""

import io
import math

import numpy as np
import tifffile

from cnnctl.core.arrays import Array
from cnnctl.data.images.tiff import full_sized, picture_axes
from cnnctl.data.scans.volume import Volume, stamp_of

IMAGEJ_GEOMETRY = ("spacing", "unit", "finterval")


class TiffStack(Volume):
    """A TIFF file seen as a stack. Whether its pages are slices or channels, its user decides."""

    def __init__(self, path: str) -> None:
        self._path = path
        with self._open() as file:
            stacks = full_sized(file.series)
            first, page = stacks[0], stacks[0].keyframe
            self.stamp = page.software
            self._resolution = page.resolution, page.resolutionunit
            metadata = file.imagej_metadata or {}
        self._geometry = {key: metadata[key] for key in IMAGEJ_GEOMETRY if key in metadata}
        self.is_declared = bool({"Z", "T"} & set(first.axes))
        down, across = picture_axes(first)
        others = [axis for axis in range(first.ndim) if axis not in (down, across)]
        names = "SC" if len(first.axes.replace("S", "")) > 3 else "S"
        bands = [axis for axis in others if first.axes[axis] in names or axis > across]
        pages = [axis for axis in others if axis not in bands]
        self._order = (*pages, down, across, *bands)
        self.size = (first.shape[down], first.shape[across])
        self.channels = math.prod(first.shape[axis] for axis in bands)
        self.count = sum(stack.size for stack in stacks) // (math.prod(self.size) * self.channels)
        self._axes, self._pages = "Z", [self.count]
        if len(stacks) == 1 and (axes := "".join(first.axes[i] for i in pages)) in ("T", "TZ"):
            self._axes, self._pages = axes, [first.shape[axis] for axis in pages]

    def read(self) -> Array:
        with self._open() as file:
            stacks = [stack.asarray().transpose(self._order) for stack in full_sized(file.series)]
        return np.concatenate([stack.reshape(-1, *self.size, self.channels) for stack in stacks])

    def mask_file(self, masks: Array) -> bytes:
        tifffile.imwrite(
            file := io.BytesIO(),
            masks.reshape(*self._pages, *self.size),
            imagej=True,
            metadata={"axes": f"{self._axes}YX", **self._geometry},
            resolution=self._resolution[0],
            resolutionunit=self._resolution[1],
            software=stamp_of(masks),
        )
        return file.getvalue()

    def _open(self) -> tifffile.TiffFile:
        # These flags keep tifffile from opening the other files that the metadata names.
        return tifffile.TiffFile(self._path, is_mmstack=False, is_ndtiff=False, _multifile=False)

"""What all formats of scans have in common: a stack of slices, which may have a place in space."""

import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError

MAX_OFFSET = 0.25
"""A mask's voxels may lie this share of a voxel away from those of its scan."""


class MaskMismatchError(InputError):
    """A mask does not fit its scan."""


class Volume(ABC):
    """A scan of which only the header has been read."""

    count: int
    """The number of slices."""
    size: tuple[int, int]
    """The height and width of a slice."""
    channels: int
    affine: Array | None = None
    """The 4 × 4 matrix from (slice, row, column) to millimetres right, anterior and superior."""
    is_declared = True
    """Whether the file says that it holds slices. A TIFF's pages may be channels instead."""
    identities = ("", "", "")
    """What identifies the patient, the study and the series. These must never be stored."""
    pixels_start = 0
    """The position in the file before which DICOM keeps the patient's details."""
    stamp = ""
    """The text in the header where `stamp_of` is written."""
    mask_suffix = ".tif"

    @abstractmethod
    def read(self) -> Array:
        """Return the values on their physical scale, as [slices, height, width, channels]."""

    def mask_file(self, masks: Array) -> bytes:
        """Return a file that holds a mask for each slice, and nothing of the patient."""
        import tifffile

        file = io.BytesIO()
        tifffile.imwrite(file, masks, photometric="minisblack", software=stamp_of(masks))
        return file.getvalue()

    def matching_slices(self, mask: "Volume") -> Sequence[int]:
        """Return the index of the mask's slice that lies on each of this scan's slices."""
        if self.affine is None or mask.affine is None:
            if mask.count != self.count:
                raise MaskMismatchError(f"has {self.count} slices, but its mask has {mask.count}")
            return range(self.count)
        bottom, right = self.size[0] - 1, self.size[1] - 1
        corners = [(0, 0), (bottom, 0), (0, right)]
        own = np.array([[(index, *corner, 1) for corner in corners] for index in range(self.count)])
        found = own @ (np.linalg.pinv(mask.affine) @ self.affine).T
        own[..., 0] = indices = np.rint(found[:, :1, 0]).astype(int).clip(0, mask.count - 1)
        if mask.size != self.size or np.abs(found - own).max() > MAX_OFFSET:
            raise MaskMismatchError(
                "its mask lies on another grid in space; resample the mask to the scan, or save "
                "it with the scan's affine"
            )
        return list(map(int, indices[:, 0]))


def stamp_of(masks: Array) -> str:
    """Return the text that marks a predicted mask. It no longer fits once the mask is edited."""
    return f"cnnctl mask {zlib.crc32(masks.astype('<i4').tobytes()):08x}"

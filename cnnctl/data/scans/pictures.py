"""Reading the pictures inside scans as if they were image files.

A volume works as a folder: `case.nii.gz/012.tif` is a slice, and `case_0000.nii.gz/012+3.tif` is
that slice with those of the next three files as further channels. A slice is handed on as a TIFF of
its values alone, so nothing else in a header can reach a model, a report or a fingerprint.
"""

import base64
import io
import json
import math
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.extras import require_extra
from cnnctl.core.files import cache_folder
from cnnctl.core.shared_files import stamp
from cnnctl.data.disk_cache import DiskCache, digest, mark_used, remove_entry
from cnnctl.data.scans.volume import Volume

DICOM = (".dcm", ".dicom", ".ima")
NIFTI = (".nii", ".nii.gz")
TIFF = (".tif", ".tiff")
SLICE = re.compile(r"(?P<file>.+)[/\\](?P<index>\d+)(?:\+(?P<further>\d+))?\.tif")
CHANNEL = re.compile(r"_0000(?=\.nii(\.gz)?$)", re.IGNORECASE)
"""nnU-Net numbers the files that hold the channels of one case."""
EXTENSION = re.compile(r"\.[^\W\d]\w*$")
START_BYTES = 132
"""A DICOM file has its signature after a preamble of 128 bytes."""
OLD_DICOM_STARTS = (b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x08\0\x16\0")
"""A DICOM file without a preamble starts with one of these tags."""
NIFTI_STARTS = (b"\x1f\x8b", (348).to_bytes(4, "little"), (540).to_bytes(4, "little"))
"""A NIfTI file starts as gzip does, or with the length of its header."""
SOFTWARE = "cnnctl slice"
"""This tag tells the TIFF reader that a picture's values are a scanner's measurements."""
SAMPLED_TIFFS = 8
"""This many of a set's TIFF files show whether it has stacks at all."""
MAX_VOXELS = 2 * 10**9

_unpacking = threading.Lock()
"""A lock, so that threads which decode slices of one volume unpack it only once."""


def is_bare_dicom(path: str) -> bool:
    """Return whether a file without an extension, such as `IM0001` or `1.2.840.7`, is DICOM."""
    if EXTENSION.search(path) or path.upper().endswith("DICOMDIR"):
        return False
    with suppress(OSError), Path(path).open("rb") as file:
        return _is_dicom(file.read(START_BYTES))
    return False


def embeds_picture(path: Path) -> bool:
    """Return whether a file is LabelMe's JSON with a copy of its picture."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:  # A table is a list, and may be huge.
        return file.read(1) == b"{" and bool(re.search(rb'"imageData":\s*"', file.read()))


def is_scan(path: str) -> bool:
    """Return whether a path is that of a DICOM or NIfTI file."""
    return path.lower().endswith(DICOM + NIFTI) or is_bare_dicom(path)


def open_volume(path: str) -> Volume:
    """Read the header of a NIfTI, TIFF or DICOM file. A damaged one raises any kind of error."""
    if path.lower().endswith(NIFTI):
        require_extra("scans", "reading NIfTI", "nibabel")
        from cnnctl.data.scans.nifti import Nifti

        return Nifti(path)
    if path.lower().endswith(TIFF):
        from cnnctl.data.scans.tiff_stack import TiffStack

        return TiffStack(path)
    return _open_dicom(path)


def readable_volume(path: str) -> Volume | None:
    """Return a file's volume, or None if it is damaged, which reading its pixels will report."""
    try:
        return open_volume(path)
    except InputError:
        raise
    except Exception:  # Each library has errors of its own.
        return None


def slice_name(path: str, index: int, further: int = 0) -> str:
    """Return the name of a volume's slice, with `further` files as its other channels."""
    return f"{path}/{index:03}{f'+{further}' if further else ''}.tif"


def file_of(path: str) -> str:
    """Return the volume that a slice's path leads into, or any other path as it is."""
    found = path.endswith(".tif") and SLICE.fullmatch(path)
    return found["file"] if found and os.path.isfile(found["file"]) else path  # noqa: PTH113


def files_of(path: str) -> list[str]:
    """Return the files that a picture is read from: its own, or a volume for each channel."""
    if (file := file_of(path)) != path and (found := SLICE.fullmatch(path)):
        return [channel_file(file, channel) for channel in range(1 + int(found["further"] or 0))]
    return [path]


def channel_file(path: str, channel: int) -> str:
    """Return the file of another channel, given that of nnU-Net's first."""
    return CHANNEL.sub(f"_{channel:04}", path)


def one_picture(path: str) -> str:
    """Return the middle slice of a scan, or any other path as it is."""
    volume = readable_volume(path) if is_scan(path) else None
    return slice_name(path, volume.count // 2) if volume and volume.count > 1 else path


def held_picture(path: str, admit: Callable[[int], None]) -> bytes | None:
    """Return as image bytes the picture in a volume's slice, a NIfTI file or LabelMe's JSON.

    Any other path gives None. `admit` may refuse a NIfTI picture by its number of values.
    """
    if (files := files_of(path)) != [path] and (found := SLICE.fullmatch(path)):
        return _as_tiff(np.concatenate([_slice(each, int(found["index"])) for each in files], 2))
    if path.lower().endswith(NIFTI):
        return _only_slice(open_volume(path), admit)
    if path.lower().endswith(".json"):
        return base64.b64decode(json.loads(Path(path).read_bytes()).get("imageData") or "")
    return None


def as_image_file(file: IO[bytes], admit: Callable[[int], None]) -> IO[bytes]:
    """Return a DICOM file's picture, whose size `admit` may refuse, or any other file as it is."""
    start = file.read(START_BYTES)
    file.seek(0)
    if _is_dicom(start):
        return io.BytesIO(_only_slice(_open_dicom(io.BytesIO(file.read())), admit))
    if start.startswith(NIFTI_STARTS):
        raise InputError("is NIfTI or gzip; a volume is read only from a .nii or .nii.gz path")
    return file


def _is_dicom(start: bytes) -> bool:
    return start.endswith(b"DICM") or start.startswith(OLD_DICOM_STARTS)


def _open_dicom(file: str | IO[bytes]) -> Volume:
    require_extra("scans", "reading DICOM", "pydicom")
    from cnnctl.data.scans.dicom import Dicom

    return Dicom(file)


def _only_slice(volume: Volume, admit: Callable[[int], None]) -> bytes:
    if volume.count > 1:
        raise InputError(
            f"is a volume of {volume.count:,} slices, and not one picture; give its path to predict"
        )
    admit(math.prod(volume.size) * volume.channels)
    return _as_tiff(volume.read()[0])


def _as_tiff(values: Array) -> bytes:
    import tifffile

    is_colour = values.shape[2] == 3 and values.dtype == np.uint8
    tifffile.imwrite(
        file := io.BytesIO(),
        values if values.shape[2] > 1 else values[..., 0],
        photometric="rgb" if is_colour else "minisblack",
        planarconfig="contig",
        software=SOFTWARE,
        metadata=None,
    )
    return file.getvalue()


def _slice(path: str, index: int) -> Array:
    with _unpacking:
        entry = _unpacked(path)
    with np.load(entry) as slices:
        if str(index) not in slices:
            raise InputError(f"there is no such slice, as the volume has {len(slices):,}")
        return np.asarray(slices[str(index)])


def _unpacked(path: str) -> Path:
    """Return an .npz in the cache with each of a volume's slices, which are read in any order."""
    from zipfile import ZIP_DEFLATED, ZipFile

    cache = DiskCache(cache_folder(None), ".slices", digest(os.fsencode(Path(path).resolve())))
    entry = cache.path(digest(str(stamp(Path(path))).encode()))
    if not entry.exists():
        volume = open_volume(path)
        if volume.count * math.prod(volume.size) * volume.channels > MAX_VOXELS:
            raise InputError(f"has more than the limit of {MAX_VOXELS:,} values; crop it")
        for outdated in set(cache.entries()) - {entry}:
            remove_entry(outdated)
        with cache.writing(entry) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as npz:
            for index, values in enumerate(volume.read()):
                with npz.open(f"{index}.npy", "w") as member:
                    np.save(member, values)
    mark_used(entry)
    return entry

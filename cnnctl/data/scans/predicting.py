"""Predicting on scans: cutting volumes into slices, and joining the slices' masks into volumes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, thinned
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.scans.pictures import (
    CHANNEL,
    EXTENSION,
    NIFTI,
    SAMPLED_TIFFS,
    SLICE,
    TIFF,
    channel_file,
    file_of,
    is_scan,
    readable_volume,
    slice_name,
)
from cnnctl.data.scans.volume import MAX_OFFSET, Volume, stamp_of


class MaskStack(NamedTuple):
    """Pictures whose masks go into one file."""

    name: str
    """The path that the file is named after, without an extension."""
    suffix: str
    pictures: list[str]
    mask_file: Callable[[Array], bytes] | None = None
    """This makes the file from a volume's masks. A lone picture's mask is a PNG instead."""


def slices_for(paths: Sequence[str], spec: InputSpec) -> dict[str, list[str]]:
    """Return the slices of each volume among the paths. A file of further channels has none."""
    tiffs = [path for path in paths if path.lower().endswith(TIFF) and file_of(path) == path]
    has_stacks = any(_is_stack(path, spec) for path in thinned(tiffs, SAMPLED_TIFFS))
    stacks = [path for path in tiffs if has_stacks and _is_stack(path, spec)]
    slices: dict[str, list[str]] = {}
    for path in (*stacks, *filter(is_scan, paths)):
        if path in slices or not (volume := readable_volume(path)):
            continue
        has_more = spec.bands and volume.channels == 1 and CHANNEL.search(path)
        further = spec.shape[-1] - 1 if has_more else 0
        slices |= {channel_file(path, channel + 1): [] for channel in range(further)}
        if volume.count > 1 or path.lower().endswith(NIFTI):
            slices[path] = [slice_name(path, index, further) for index in range(volume.count)]
    return slices


def _is_stack(path: str, spec: InputSpec) -> bool:
    """Return whether a model takes a TIFF's pages one by one, and not as its channels."""
    if not (tiff := readable_volume(path)) or tiff.count == 1:
        return False
    channels = spec.shape[-1]
    is_whole = tiff.count * tiff.channels == channels and (spec.bands or not tiff.is_declared)
    fits = tiff.channels == channels or not spec.bands
    return fits and not is_whole and (tiff.is_declared or spec.zoom is not None)


def stacks_among(paths: Sequence[str]) -> list[MaskStack]:
    """Gather slices into their volumes and DICOM series. Any other picture stays alone."""
    members: dict[object, list[tuple[str, Volume | None]]] = defaultdict(list)
    for number, path in enumerate(paths):
        dicom = readable_volume(path) if is_scan(path) else None
        if dicom and dicom.affine is not None:
            members[Path(path).parent, dicom.identities, dicom.size].append((path, dicom))
        else:
            members[file if (file := file_of(path)) != path else number].append((path, None))
    stacks: list[MaskStack] = []
    for key, files in members.items():
        pictures = [path for path, _ in files]
        whole = _volume(key, pictures) if isinstance(key, str) else _series(files)
        stacks += (
            [whole] if whole else [MaskStack(_stem(each), ".png", [each]) for each in pictures]
        )
    return stacks


def is_predicted_volume(path: str) -> bool:
    """Return whether a file is a volume's predicted mask that nobody has corrected since."""
    volume = readable_volume(path) if path.lower().endswith(NIFTI + TIFF) else None
    if not volume or not volume.stamp.startswith("cnnctl"):
        return False
    return volume.stamp == stamp_of(volume.read())


def _volume(file: str, slices: list[str]) -> MaskStack | None:
    """Return the stack for a volume file, or None unless all its slices are there in order."""
    volume = readable_volume(file)
    numbers = [int(found["index"]) for found in map(SLICE.fullmatch, slices) if found]
    if not volume or numbers != list(range(volume.count)):
        return None
    name = CHANNEL.sub("", file) if "+" in Path(slices[0]).name else file
    return MaskStack(_stem(name), volume.mask_suffix, slices, volume.mask_file)


def _series(files: list[tuple[str, Volume | None]]) -> MaskStack | None:
    """Return DICOM files in the order of their positions, if they are evenly spaced in a block."""
    affines = np.array([dicom.affine for _, dicom in files if dicom])
    if len(affines) < 2:
        return None
    order = np.argsort(affines[:, :, 3] @ affines[0, :, 0], kind="stable")
    affine = affines[order[0]].copy()
    affine[:, 0] = (affines[order[-1], :, 3] - affine[:, 3]) / (len(order) - 1)
    offsets = np.linalg.pinv(affine) @ affines[order, :, 3].T
    offsets[0] -= np.arange(len(order))
    is_parallel = np.allclose(affines[:, :, 1:3], affine[:, 1:3], atol=1e-3)
    if not is_parallel or np.abs(offsets[:3]).max() > MAX_OFFSET:
        return None
    pictures = [files[index][0] for index in order]
    name = str(Path(pictures[0]).absolute().parent)
    return MaskStack(name, ".nii.gz", pictures, partial(_series_mask_file, affine=affine))


def _series_mask_file(masks: Array, affine: Array) -> bytes:
    from cnnctl.data.scans.nifti import series_mask_file

    return series_mask_file(masks, affine)


def _stem(path: str) -> str:
    """Return a path without its extension. A DICOM file's dotted numbers are no extension."""
    return EXTENSION.sub("", path[:-3] if path.lower().endswith(".nii.gz") else path)

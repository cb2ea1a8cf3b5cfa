"""Choosing the file to which `predict` writes the mask of each picture or volume."""

import os
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials
from cnnctl.core.text import listing
from cnnctl.data.masks.writing import is_predicted
from cnnctl.data.scans.pictures import file_of
from cnnctl.data.scans.predicting import MaskStack, is_predicted_volume, stacks_among
from cnnctl.tasks.tiling.names import output_stems

FILE_SUFFIXES = (".csv", ".npy", ".png")


def plan_mask_files(paths: list[str], folder: Path) -> list[tuple[MaskStack, Path]]:
    """Pair the pictures and volumes to segment with the files in `folder` for their masks."""
    paths = _without_earlier_masks(paths, folder)
    stacks = stacks_among(paths)
    masks = _mask_paths(stacks, folder)
    _require_free(masks, paths)
    clear_partials(folder, {mask.name for mask in masks})
    return list(zip(stacks, masks, strict=True))


def _without_earlier_masks(paths: list[str], folder: Path) -> list[str]:
    """Leave out masks that an earlier run wrote, as their folder may lie among the pictures."""
    files = map(Path, set(map(file_of, paths)))
    earlier = (file for file in files if file.resolve().is_relative_to(folder.resolve()))
    masks = set(filter(_is_predicted, earlier))
    return [path for path in paths if Path(file_of(path)) not in masks] or paths


def _mask_paths(stacks: list[MaskStack], folder: Path) -> list[Path]:
    """Name each mask by its input's stem. Where stems repeat, keep folders and then whole names."""
    if folder.suffix.lower() in FILE_SUFFIXES and not folder.is_dir():
        raise InputError(f"found {folder}; name a folder for the masks", place="--output")
    firsts = [file_of(each.pictures[0]) if each.mask_file else each.pictures[0] for each in stacks]
    stems = output_stems(firsts, [stack.name for stack in stacks])
    return [folder / f"{stem}{stack.suffix}" for stem, stack in zip(stems, stacks, strict=True)]


def _require_free(masks: list[Path], paths: list[str]) -> None:
    """Refuse to overwrite an input, or any file that is not an earlier prediction."""
    inputs = {Path(file).resolve() for file in set(map(file_of, paths))}
    if taken := {each.resolve() for each in masks} & inputs:
        raise InputError(
            f"a mask would overwrite the input {min(taken)}; name another folder", place="--output"
        )
    if own := [str(each) for each in masks if os.path.lexists(each) and not _is_predicted(each)]:
        raise InputError(
            f"masks would overwrite {listing(own, 3)}, which predict did not write; name another "
            "folder",
            place="--output",
        )


def _is_predicted(path: Path) -> bool:
    return is_predicted(path) or is_predicted_volume(str(path))

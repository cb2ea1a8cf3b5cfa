"""Choosing the file to which `predict` writes the mask of each picture or volume."""

import os
from collections import Counter
from itertools import takewhile
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.files import allowed_name, clear_partials
from cnnctl.core.text import listing
from cnnctl.data.masks.writing import is_predicted
from cnnctl.data.scans.pictures import file_of
from cnnctl.data.scans.predicting import MaskStack, is_predicted_volume, stacks_among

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
    stems = [_absolute(stack.name) for stack in stacks]
    firsts = [
        _absolute(file_of(stack.pictures[0]) if stack.mask_file else stack.pictures[0])
        for stack in stacks
    ]
    names = {first: Path(stem.name) for first, stem in zip(firsts, stems, strict=True)}
    if max(_uses(names).values()) > 1:
        below = _below_shared_folder(stems + firsts)
        names = {first: below[stem] for first, stem in zip(firsts, stems, strict=True)}
        uses = _uses(names)
        names |= {first: below[first] for first, name in names.items() if uses[_key(name)] > 1}
    return [folder / f"{names[a]}{b.suffix}" for a, b in zip(firsts, stacks, strict=True)]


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


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links stay links)


def _below_shared_folder(pictures: list[Path]) -> dict[Path, Path]:
    """Return each path from the folder that all share. Several drives each become a folder."""
    levels = zip(*(each.parent.parts for each in pictures), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {each: Path(*map(allowed_name, each.parts[shared:])) for each in pictures}


def _uses(names: dict[Path, Path]) -> Counter[str]:
    return Counter(map(_key, names.values()))


def _key(name: Path) -> str:
    """Return a name as disks compare it, many of which take `A` and `a` for the same."""
    return str(name).casefold()

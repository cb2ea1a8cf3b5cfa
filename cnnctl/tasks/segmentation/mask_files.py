"""Where `predict` writes each picture's mask."""

import os
from collections import Counter
from itertools import takewhile
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.files import allowed_name, clear_partials
from cnnctl.core.text import listing
from cnnctl.data.masks.writing import is_predicted

FILE_SUFFIXES = (".csv", ".npy", ".png")


def plan_mask_files(paths: list[str], folder: Path) -> list[tuple[str, Path]]:
    """Pair the pictures to segment with the files in `folder` that their masks go to."""
    paths = _without_earlier_masks(paths, folder)
    masks = _mask_paths(paths, folder)
    clear_partials(folder, {mask.name for mask in masks})
    return list(zip(paths, masks, strict=True))


def _without_earlier_masks(paths: list[str], folder: Path) -> list[str]:
    """Leave out masks that an earlier run wrote, as their folder may lie among the pictures."""
    earlier = (
        Path(path) for path in paths if Path(path).resolve().is_relative_to(folder.resolve())
    )
    masks = set(filter(is_predicted, earlier))
    return [path for path in paths if Path(path) not in masks] or paths


def _mask_paths(paths: list[str], folder: Path) -> list[Path]:
    """Name each mask `<stem>.png`, keeping folders and then suffixes where stems repeat."""
    if folder.suffix.lower() in FILE_SUFFIXES and not folder.is_dir():
        raise InputError(f"found {folder}; name a folder for the masks", place="--output")
    pictures = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links stay links)
    names = {picture: Path(picture.stem) for picture in pictures}
    if max(_uses(names).values()) > 1:
        whole = _below_shared_folder(pictures)
        names = {each: whole[each].with_suffix("") for each in pictures}
        uses = _uses(names)
        names |= {p: whole[p] for p, name in names.items() if uses[_key(name)] > 1}
    masks = [folder / f"{names[picture]}.png" for picture in pictures]
    if taken := {each.resolve() for each in masks} & {each.resolve() for each in pictures}:
        raise InputError(
            f"a mask would overwrite the input {min(taken)}; name another folder", place="--output"
        )
    if own := [str(each) for each in masks if os.path.lexists(each) and not is_predicted(each)]:
        raise InputError(
            f"masks would overwrite {listing(own, 3)}, which predict did not write; name another "
            "folder",
            place="--output",
        )
    return masks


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

"""Sources made of image folders."""

import os
import re
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import ROLE_WORDS, Collection, SplitName, letter_words, role_of
from cnnctl.data.images.folders import (
    ImageFiles,
    class_folders,
    entries,
    find_images,
    is_image_name,
    unwrap,
)
from cnnctl.data.images.mask_detection import (
    MASK_FOLDER,
    SegmentationError,
    find_masks,
    without_masks,
)
from cnnctl.data.targets import RawTargets


def open_folders(
    folder: Path, with_targets: bool, reporter: Reporter
) -> dict[SplitName, Collection]:
    """The parts of a folder of class folders, or of `train/` with `test/` or `val/`."""
    folder = unwrap(folder)
    parts: dict[SplitName, Collection] = {}
    for role, part_folder in part_folders(folder, reporter).items():
        images, masks = without_masks(find_images(unwrap(part_folder), reporter), reporter)
        if with_targets and role == "train":
            _require_classes_beside_masks(folder, images, masks)
        if not images.names:
            held = [name for names in entries(part_folder) for name in names]
            raise InputError(
                f"holds no images or arrays (found: {listing(held, 5) or 'nothing'}); give a "
                "folder of class folders or of idx files, or any other file by its own path",
                file=part_folder,
            )
        if with_targets and any("/" in name for name in images.names):
            images, labels = class_folders(images, reporter)
            parts[role] = Collection(images, RawTargets(np.array(labels)[:, None], str(images)))
        elif with_targets and role != "train":
            reporter.notice(f"{part_folder}: not used, as its images are in no class folders")
        else:
            parts[role] = Collection(images)
    return parts


def _require_classes_beside_masks(folder: Path, images: ImageFiles, masks: list[str]) -> None:
    classes = {name.partition("/")[0] for name in images.names if "/" in name}
    if not classes and any(MASK_FOLDER.search(name.lower()) for name in entries(folder)[0]):
        masks = masks or find_masks(
            find_images(folder, Reporter())
        )  # they may lie beside the parts
    if masks and len(classes) < 2:
        raise SegmentationError(folder, masks)


def part_folders(folder: Path, reporter: Reporter) -> dict[SplitName, Path]:
    """A folder without parts is the training part."""
    names = entries(folder)[0]
    # Of `test` and `test_extra`, the shorter name is the part.
    parts = {role: name for name in sorted(names, key=len, reverse=True) if (role := role_of(name))}
    if not _are_parts(folder, parts):
        return {"train": folder}
    others = [name for name in names if name not in parts.values()]
    if (folder / parts["train"] / "good").is_dir():  # as in MVTec AD, whose masks mark the faults
        others = [name for name in others if not MASK_FOLDER.search(name.lower())]
    if others:
        reporter.notice(f"{folder}: not used, as no part is named so: {listing(others)}")
    return {role: folder / name for role, name in parts.items()}


def _are_parts(folder: Path, names: dict[SplitName, str]) -> bool:
    """`train` is a class between `bus` and `test tube`, but not if it holds classes itself."""
    if "train" not in names:
        return False
    rests = [frozenset(letter_words(name)).difference(ROLE_WORDS) for name in names.values()]
    if len(set(rests)) < len(rests):  # named alike, as `seg_train` and `seg_test` are
        return True
    folders, files = entries(unwrap(folder / names["train"]))
    return len(folders) > 1 and len(folders) > sum(map(is_image_name, files))


def by_part_folders(rows: Collection) -> dict[SplitName, Collection]:
    """Labelled images, in the parts that their folders are, if all lie in such folders."""
    assert isinstance(rows.inputs, ImageFiles)
    folder = unwrap(rows.inputs.folder)
    paths, parts = np.array(rows.inputs.paths()), part_folders(folder, Reporter())
    flags = {role: np.strings.startswith(paths, f"{part}{os.sep}") for role, part in parts.items()}
    if not flags["train"].any() or not np.any(list(flags.values()), axis=0).all():
        return {"train": rows}
    return {role: rows.select(own) for role, own in flags.items() if own.any()}


def groups_in_names(images: ImageFiles, pattern: str) -> Array:
    """What the pattern, or its first bracket, finds in each image's path."""
    matches = [re.search(pattern, name) for name in images.names]
    if unmatched := [name for name, match in zip(images.names, matches, strict=True) if not match]:
        raise InputError(
            f"the group_pattern {pattern!r} finds no group in {listing(unmatched, 5)}",
            file=images.folder,
        )
    return np.array([str(match[min(1, match.re.groups)]) for match in matches if match])

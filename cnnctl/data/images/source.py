"""Opening a folder of images as a data source, with its splits and classes."""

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
    """Open a folder of class folders, or one of `train/` with `test/` or `val/`, as its splits."""
    folder = unwrap(folder)
    splits: dict[SplitName, Collection] = {}
    for role, split_folder in part_folders(folder, reporter).items():
        images, masks = without_masks(find_images(unwrap(split_folder), reporter), reporter)
        if with_targets and role == "train":
            _require_classes_beside_masks(folder, images, masks)
        if not images.names:
            held = [name for names in entries(split_folder) for name in names]
            raise InputError(
                f"holds no images or arrays (found: {listing(held, 5) or 'nothing'}); give a "
                "folder of class folders or of idx files, or any other file by its own path",
                file=split_folder,
            )
        if with_targets and any("/" in name for name in images.names):
            images, labels = class_folders(images, reporter)
            splits[role] = Collection(images, RawTargets(np.array(labels)[:, None], str(images)))
        elif with_targets and role != "train":
            reporter.notice(f"{split_folder}: not used, as its images are in no class folders")
        else:
            splits[role] = Collection(images)
    return splits


def _require_classes_beside_masks(folder: Path, images: ImageFiles, masks: list[str]) -> None:
    """Refuse to classify pictures whose only targets are masks."""
    classes = {name.partition("/")[0] for name in images.names if "/" in name}
    if not classes and any(MASK_FOLDER.search(name.lower()) for name in entries(folder)[0]):
        # The masks may lie beside the splits.
        masks = masks or find_masks(find_images(folder, Reporter()))
    if masks and len(classes) < 2:
        raise SegmentationError(folder, masks)


def part_folders(folder: Path, reporter: Reporter) -> dict[SplitName, Path]:
    """Return the folder of each split. A folder without splits is itself the training split."""
    names = entries(folder)[0]
    # Of `test` and `test_extra`, the shorter name is the split.
    splits = {
        role: name for name in sorted(names, key=len, reverse=True) if (role := role_of(name))
    }
    if not _are_splits(folder, splits):
        return {"train": folder}
    others = [name for name in names if name not in splits.values()]
    if (folder / splits["train"] / "good").is_dir():  # MVTec AD's masks are used elsewhere.
        others = [name for name in others if not MASK_FOLDER.search(name.lower())]
    if others:
        reporter.notice(f"{folder}: not used, as no part is named so: {listing(others)}")
    return {role: folder / name for role, name in splits.items()}


def _are_splits(folder: Path, names: dict[SplitName, str]) -> bool:
    """Return whether folders with such names are splits, and not classes.

    `train` is a class between `bus` and `test tube`, unless it holds class folders itself.
    """
    if "train" not in names:
        return False
    rests = [frozenset(letter_words(name)).difference(ROLE_WORDS) for name in names.values()]
    if len(set(rests)) < len(rests):  # They are named alike, as `seg_train` and `seg_test` are.
        return True
    folders, files = entries(unwrap(folder / names["train"]))
    return len(folders) > 1 and len(folders) > sum(map(is_image_name, files))


def by_part_folders(rows: Collection) -> dict[SplitName, Collection]:
    """Split labelled images by folder, if all lie in folders such as `train/` and `test/`."""
    assert isinstance(rows.inputs, ImageFiles)
    folder = unwrap(rows.inputs.folder)
    paths, splits = np.array(rows.inputs.paths()), part_folders(folder, Reporter())
    flags = {role: np.strings.startswith(paths, f"{part}{os.sep}") for role, part in splits.items()}
    if not flags["train"].any() or not np.any(list(flags.values()), axis=0).all():
        return {"train": rows}
    return {role: rows.select(own) for role, own in flags.items() if own.any()}


def groups_in_names(images: ImageFiles, pattern: str) -> Array:
    """Return what the pattern, or its first group, matches in each image's path."""
    matches = [re.search(pattern, name) for name in images.names]
    if unmatched := [name for name, match in zip(images.names, matches, strict=True) if not match]:
        raise InputError(
            f"the group_pattern {pattern!r} finds no group in {listing(unmatched, 5)}",
            file=images.folder,
        )
    return np.array([str(match[min(1, match.re.groups)]) for match in matches if match])

"""Guessing from a folder's or file's name whether it holds masks or pictures, and its split."""

import re
from functools import lru_cache

from cnnctl.data.collection import SPLIT_WORDS, SplitName, letter_words, split_of
from cnnctl.data.discover.listing import Listing, basename

MASK_WORDS = (
    r"masks?|labels?|annot(?:ation)?s?|ground[ _-]?truths?|gts?|gtfine|segs?|segmentations?|manual"
)
MASK_FOLDER = re.compile(
    rf"(?<![a-z])(?:train|test|val)?(?:{MASK_WORDS}|segmentation\w+|trimaps?)(?:t[rs])?(?![a-z])"
)
MASK_AFFIX = re.compile(rf"[ _.-](?:{MASK_WORDS})(?:[ _-]?\d+)?$|^(?:{MASK_WORDS})[ _.-]")
PICTURE_FOLDER = re.compile(
    r"(?:train|test|val|jpeg)?[ _-]?(?:images?|imgs?)[ _-]?(?:train|test|val|t[rs])?"
)
OUTSIDE_SPLITS = "in no split's folder"


def names_masks(folder: str) -> bool:
    """Return whether a folder's name or path has a word such as `masks` or `gt`."""
    return bool(MASK_FOLDER.search(folder.lower()))


def names_pictures(folder: str) -> bool:
    """Return whether a folder's name says only that it holds pictures, as `train_images` does."""
    return bool(PICTURE_FOLDER.fullmatch(folder.lower()))


def split_named(name: str) -> SplitName | None:
    """Return the split that a name mentions, even within a joined word such as `trainannot`."""
    start = re.match("train|test|val", name.lower())
    is_joined = start and (names_masks(name) or names_pictures(name))
    return split_of(name) or (split_of(start[0]) if start and is_joined else None)


@lru_cache(maxsize=1024)
def split_in(path: str) -> SplitName | None:
    """Return the last split that a path mentions, such as validation for `images/val`."""
    return next(filter(None, map(split_named, reversed(path.split("/")))), None)


def split_folders(listing: Listing, folder: str = "") -> dict[SplitName, str]:
    """Return the folder of each split. A folder without splits is itself the training split."""
    folder = listing.unwrapped(folder)
    # Of `test` and `test_extra`, the shorter name is the split.
    longest_first = sorted(listing.subfolders(folder), key=len, reverse=True)
    splits = {split: each for each in longest_first if (split := split_of(basename(each)))}
    return splits if _are_splits(listing, splits) else {"train": folder}


def _are_splits(listing: Listing, folders: dict[SplitName, str]) -> bool:
    """Return whether folders with names such as `train` and `test` are splits, and not classes.

    Among the folders `bus`, `train` and `test tube`, `train` is a class, unless it holds class
    folders itself.
    """
    if "train" not in folders:
        return False
    words = [
        frozenset(letter_words(basename(each))) - set(SPLIT_WORDS) for each in folders.values()
    ]
    if len(set(words)) < len(words):  # They are named alike, as `seg_train` and `seg_test` are.
        return True
    training = listing.unwrapped(folders["train"])
    return len(listing.subfolders(training)) > max(1, len(listing.pictures_in(training)))

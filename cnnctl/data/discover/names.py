"""What the names of folders and files say about their role."""

import re
from functools import lru_cache

from cnnctl.data.collection import SplitName, role_of

MASK_WORDS = (
    r"masks?|labels?|annot(?:ation)?s?|ground[ _-]?truths?|gts?|gtfine|segs?|segmentations?|manual"
)
MASK_FOLDER = re.compile(
    rf"(?<![a-z])(?:train|test|val)?(?:{MASK_WORDS}|segmentation\w+|trimaps?)(?![a-z])"
)
MASK_AFFIX = re.compile(rf"[ _.-](?:{MASK_WORDS})(?:[ _-]?\d+)?$|^(?:{MASK_WORDS})[ _.-]")
PICTURE_FOLDER = re.compile(
    r"(?:train|test|val|jpeg)?[ _-]?(?:images?|imgs?)[ _-]?(?:train|test|val)?"
)


def names_masks(folder: str) -> bool:
    """Return whether a folder's name or path has a word such as `masks` or `gt`."""
    return bool(MASK_FOLDER.search(folder.lower()))


def names_pictures(folder: str) -> bool:
    """Return whether a folder's name says only that it holds pictures, as `train_images` does."""
    return bool(PICTURE_FOLDER.fullmatch(folder.lower()))


def split_named(name: str) -> SplitName | None:
    """Return the split that one name speaks of, even in a joined word such as `trainannot`."""
    start = re.match("train|test|val", name.lower())
    is_joined = start and (names_masks(name) or names_pictures(name))
    return role_of(name) or (role_of(start[0]) if start and is_joined else None)


@lru_cache(maxsize=1024)
def split_in(path: str) -> SplitName | None:
    """Return the split that the last telling name in a path speaks of, as in `images/val`."""
    return next(filter(None, map(split_named, reversed(path.split("/")))), None)

"""Telling masks, which mark regions in pictures, from the pictures themselves."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.images.folders import ImageFiles

WORDS = (
    r"masks?|labels?|annot(?:ation)?s?|ground[ _-]?truths?|gts?|gtfine|segs?|segmentations?|manual"
)
MASK_FOLDER = re.compile(
    rf"(?<![a-z])(?:train|test|val)?(?:{WORDS}|segmentation\w+|trimaps?)(?![a-z])"
)
MASK_AFFIX = re.compile(rf"[ _.-](?:{WORDS})(?:[ _-]?\d+)?$|^(?:{WORDS})[ _.-]")
PICTURE_FOLDER = re.compile(
    r"(?:train|test|val|jpeg)?[ _-]?(?:images?|imgs?)[ _-]?(?:train|test|val)?"
)
HINTS = ("mask", "label", "annot", "truth", "gt", "seg", "trimap", "manual")
SAMPLED_FILES = 8
MAX_SIDE = 512
FLAT_SHARE = 0.6
"""In a mask, at least this share of pixels equal their neighbour."""


class SegmentationError(InputError):
    """The only targets of a folder's pictures are masks."""

    def __init__(self, folder: Path, masks: Sequence[str]) -> None:
        super().__init__(
            f"holds pictures with their masks ({listing(masks, 2)}), which are not a class, and "
            "only the task segmentation learns from them; to classify, put the pictures in a "
            "folder per class",
            file=folder,
        )


def without_masks(images: ImageFiles, reporter: Reporter) -> tuple[ImageFiles, list[str]]:
    """Return the images that are not masks, and the names of those that are."""
    masks = find_masks(images)
    if not masks:
        return images, []
    reporter.notice(f"{images}: left out {counted(len(masks), 'mask')}: {listing(masks, 3)}")
    left_out = set(masks)
    return ImageFiles(images.folder, [name for name in images.names if name not in left_out]), masks


def find_masks(images: ImageFiles) -> list[str]:
    """Return the names of the masks among some images.

    A name alone proves nothing, since `mask` may be a class beside `no_mask`.
    """
    if not hint_at_masks(images.names):
        return []
    folders: dict[str, list[str]] = defaultdict(list)
    for name in images.names:
        folders[name.rpartition("/")[0]].append(name)
    suspects: dict[str, list[str]] = defaultdict(list)
    pictures: dict[str, str] = {}
    for folder, names in folders.items():
        if root := _mask_root(folder):
            suspects[root] += names
            continue
        for name in names:
            if MASK_AFFIX.search(_stem(name)):
                suspects[""].append(name)
            else:
                pictures[_stem(name)] = name
    picture_parents = {
        "/".join(parts[:depth])
        for parts in (folder.split("/") for folder in folders)
        for depth, part in enumerate(parts)
        if PICTURE_FOLDER.fullmatch(part.lower())
    }
    masks: list[str] = []
    for root, names in suspects.items():
        is_beside_pictures = root and root.rpartition("/")[0] in picture_parents
        if is_beside_pictures or _are_masks_of(images.folder, names, pictures):
            masks += names
    return masks


def hint_at_masks(names: Sequence[str]) -> bool:
    """Return whether any name might be a mask's. This spares most large sets a closer look."""
    text = "\n".join(names).lower()
    return any(hint in text for hint in HINTS)


def _mask_root(folder: str) -> str | None:
    """Return the path down to the last folder that is named as masks are, if there is one."""
    parts = folder.split("/")
    depths = [depth for depth, part in enumerate(parts, 1) if MASK_FOLDER.search(part.lower())]
    return "/".join(parts[: depths[-1]]) if depths else None


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0].lower()


def _are_masks_of(folder: Path, names: list[str], pictures: dict[str, str]) -> bool:
    """Return whether most of these files are named after a picture, and are flatter than it."""
    partners = {name: pictures.get(MASK_AFFIX.sub("", _stem(name))) for name in names}
    pairs = [(name, partner) for name, partner in partners.items() if partner]
    return 2 * len(pairs) > len(names) and are_flat([(folder / a, folder / b) for a, b in pairs])


def are_flat(pairs: Sequence[tuple[Path, Path]]) -> bool:
    """Return whether, in pairs of a mask and its picture, only the masks are flat regions."""
    some = pairs[:: math.ceil(len(pairs) / SAMPLED_FILES)]
    mask, picture = np.median([[_flatness(path) for path in pair] for pair in some], axis=0)
    return bool(mask > FLAT_SHARE and 1 - mask < (1 - picture) / 2)


def _flatness(path: Path) -> float:
    """Return the share of a picture's pixels that equal the one before them."""
    from cnnctl.data.images.pictures import decode_unscaled, inspect

    try:
        facts = inspect(str(path))
        size = (min(facts.height, MAX_SIDE), min(facts.width, MAX_SIDE))
        pixels = decode_unscaled(str(path), facts, size).reshape(size[0] * size[1], -1)
    except InputError:  # Unreadable files are listed when the whole set is decoded.
        return 0.0
    return float((pixels == np.roll(pixels, 1, axis=0)).all(axis=1).mean())

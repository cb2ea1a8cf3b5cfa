"""Telling which image files are segmentation masks and which are the pictures themselves.

The evidence is their names, and how flat they are: an image is flat if most of its pixels equal
their neighbour, which is true of masks and rarely of photos. An affix is a prefix or suffix of a
file's name, such as `_mask`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, thinned
from cnnctl.core.errors import InputError
from cnnctl.data.discover.listing import (
    Listing,
    basename,
    common_folder,
    grouped_by_folder,
    parent,
    stem,
)
from cnnctl.data.discover.names import MASK_AFFIX, MASK_FOLDER, names_masks, names_pictures
from cnnctl.data.scans.pictures import one_picture

SAMPLED_FILES = 8
MAX_SIDE = 512
MIN_FLAT_SHARE = 0.6
"""In a mask, at least this share of pixels equal their neighbour."""
MIN_REGION_SHARE = 0.005
"""A value that fills this share of a mask with flat regions is a class, and not a blurred edge."""
MAX_MASK_VALUES = 32
MIN_MASK_SHARE = 0.9
"""A mask's few values cover this share of its pixels, and blurred edges may take the rest."""
MAX_MASKS_PER_PHOTO = 3
MIN_MASK_FILE_SHARE = 1 / 3
MAX_TRIED_AFFIXES = 8


def mask_root(folder: str) -> str | None:
    """Return a path up to its last folder with a name such as `masks`, or None if it has none."""
    holds_pictures = False
    while folder and not names_masks(basename(folder)):
        holds_pictures |= names_pictures(basename(folder))
        folder = parent(folder)
    # `seg_train/images` holds no masks, but `masks/images` does.
    if holds_pictures and not MASK_FOLDER.fullmatch(basename(folder).lower()):
        return None
    return folder or None


def named_as_masks(names: Sequence[str]) -> dict[str, list[str]]:
    """Return the files in each folder such as `masks/`, and under "" those such as `a_mask.png`."""
    found: dict[str, list[str]] = defaultdict(list)
    outer = common_folder(names)  # A folder that holds everything tells nothing apart.
    for folder, files in grouped_by_folder(names).items():
        if (root := mask_root(folder)) and len(root) > len(outer):
            found[root] += files
        elif MASK_FOLDER.search("\n".join(files).lower()):  # One search rules out most folders.
            found[""] += filter(_has_mask_word, files)
    return {root: files for root, files in found.items() if files}


def _has_mask_word(name: str) -> bool:
    own = stem(name).lower()
    return bool(MASK_AFFIX.search(own) or MASK_FOLDER.fullmatch(own))


def find_masks(listing: Listing) -> list[str]:
    """Return the image files of a data folder that are surely masks.

    A name alone proves nothing, since `mask` may be a class beside `no_mask`. Files named like
    masks must lie beside a folder such as `images`, or be named after other pictures and be flatter
    than those. Files with some other affix to a picture's name must also have few distinct values.
    """
    suspects = named_as_masks(listing.pictures)
    beside_pictures = {
        folder
        for folder in {parent(root) for root in suspects if root}
        if any(names_pictures(basename(each)) for each in listing.subfolders(folder))
    }
    sure = {root for root in suspects if root and parent(root) in beside_pictures}
    masks = [name for root in suspects if root in sure for name in suspects[root]]
    if doubtful := [name for root in suspects if root not in sure for name in suspects[root]]:
        known = {*masks, *doubtful}
        photos = [name for name in listing.pictures if name not in known]
        by_stem = {f"{parent(name)}/": name for name in photos}
        by_stem |= {stem(name).lower(): name for name in photos}
        for root in suspects.keys() - sure:
            if _are_masks_of(listing.root, suspects[root], by_stem):
                masks += suspects[root]
    known = set(masks)
    return masks + _masks_by_content(listing.root, [n for n in listing.pictures if n not in known])


def _masks_by_content(root: Path, names: list[str]) -> list[str]:
    """Return flat files of few values, such as `1_outline.png` beside the photo `1.png`."""
    by_affix = defaultdict(list)
    folder_sizes = {}
    for files in grouped_by_folder(names).values():
        for affix, name, photo in _with_longer_stems(files):
            folder_sizes[name] = len(files)
            by_affix[re.sub(r"\d", "", affix)].append((name, photo))
    masks = []
    for pairs in sorted(by_affix.values(), key=len, reverse=True)[:MAX_TRIED_AFFIXES]:
        own = [name for name, _ in pairs]
        # A class of drawings may hold one photo whose name starts all of theirs.
        is_paired = len(own) <= MAX_MASKS_PER_PHOTO * len({photo for _, photo in pairs})
        # Masks are made for many of a folder's photos. A few such names are chance.
        is_usual = len(own) >= MIN_MASK_FILE_SHARE * max(folder_sizes[name] for name in own)
        if is_paired and is_usual and are_flat(root, pairs) and _have_few_values(root, own):
            masks += own
    return list(dict.fromkeys(masks))


def _with_longer_stems(files: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield `(affix, longer file, shorter file)` wherever one file's stem extends another's."""
    stems = list(map(stem, files))
    for step in (1, -1):  # In a reversed stem, a prefix is a suffix.
        by_stem = {own[::step]: name for own, name in zip(stems, files, strict=True)}
        shorter: list[str] = []
        for own in sorted(by_stem):
            while shorter and not own.startswith(shorter[-1]):
                shorter.pop()
            for start in shorter:
                if not (affix := own.removeprefix(start))[0].isdigit():
                    yield affix, by_stem[own], by_stem[start]
            shorter.append(own)


def _have_few_values(root: Path, names: list[str]) -> bool:
    """Return whether a few values cover nearly all pixels in most of these files."""
    shares = []
    for name in thinned(names, SAMPLED_FILES):
        counts = np.unique(_flat_pixels(root / name)[0], axis=0, return_counts=True)[1]
        shares.append(np.sort(counts)[-MAX_MASK_VALUES:].sum() / counts.sum())
    return bool(np.median(shares) > MIN_MASK_SHARE)


def _are_masks_of(root: Path, names: list[str], photos: dict[str, str]) -> bool:
    """Return whether most files are flatter than a photo that has their name or their folder."""
    pairs = []
    for name in names:
        own = MASK_AFFIX.sub("", stem(name).lower())
        keys = (own, basename(parent(name)).lower(), own.rpartition("_")[0], f"{parent(name)}/")
        if photo := next(filter(None, map(photos.get, keys)), None):
            pairs.append((name, photo))
    return 2 * len(pairs) > len(names) and are_flat(root, pairs)


def is_flat(path: Path) -> bool:
    """Return whether a picture consists mostly of flat regions."""
    return bool(_flat_pixels(path)[1].mean() > MIN_FLAT_SHARE)


def are_flat(root: Path, pairs: Sequence[tuple[str, str]]) -> bool:
    """Return whether, in pairs of a mask and its picture, the masks are flat and far flatter."""
    some = thinned(pairs, SAMPLED_FILES)
    shares = [[_flat_pixels(root / name)[1].mean() for name in pair] for pair in some]
    mask, picture = np.median(shares, axis=0)
    return bool(mask > MIN_FLAT_SHARE and 1 - mask < (1 - picture) / 2)


def have_one_shape(root: Path, pairs: Sequence[tuple[str, str]]) -> bool:
    """Return whether, in most pairs of pictures, both have the same ratio of width to height."""
    some = thinned(pairs, SAMPLED_FILES)
    ratios = np.array([[_aspect_ratio(root / name) for name in pair] for pair in some])
    return bool(np.isclose(ratios[:, 0], ratios[:, 1], rtol=0.02).mean() > 0.5)


def _aspect_ratio(path: Path) -> float:
    """Return the ratio of the longer side to the shorter, which turning a picture keeps."""
    from cnnctl.data.images.pictures import inspect

    try:
        facts = inspect(one_picture(str(path)))
    except InputError:
        return np.nan
    return max(facts.width / facts.height, facts.height / facts.width)


def are_binary(root: Path, masks: Sequence[str]) -> bool:
    """Return whether each mask marks only one thing against its background."""
    for name in thinned(masks, SAMPLED_FILES):
        pixels, is_flat = _flat_pixels(root / name)
        counts = np.unique(pixels[is_flat], axis=0, return_counts=True)[1]
        if np.count_nonzero(counts > MIN_REGION_SHARE * len(pixels)) > 2:
            return False
    return True


def _flat_pixels(path: Path) -> tuple[Array, Array]:
    """Return a picture's pixels as rows, and which of them equal the one before."""
    from cnnctl.data.images.pictures import decode_unscaled, inspect

    try:
        facts = inspect(picture := one_picture(str(path)))
        size = (min(facts.height, MAX_SIDE), min(facts.width, MAX_SIDE))
        pixels = decode_unscaled(picture, facts, size).reshape(size[0] * size[1], -1)
    except InputError:  # Unreadable files are listed when the whole set is decoded.
        return np.zeros((1, 1)), np.zeros(1, bool)
    return pixels, (pixels == np.roll(pixels, 1, axis=0)).all(axis=1)

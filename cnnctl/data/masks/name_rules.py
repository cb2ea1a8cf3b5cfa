"""The rules by which a mask file is named after its picture."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from cnnctl.data.images.folders import SUFFIXES, folded
from cnnctl.data.images.mask_detection import MASK_AFFIX, MASK_FOLDER, PICTURE_FOLDER

Words = tuple[str, ...]
Keys = tuple[list[Words], list[Words]]
"""What a rule compares of the pictures' names, and of the masks' names."""
COMMON_WORD_SHARE = 0.8
"""A word that starts or ends this share of a folder's names does not tell them apart."""


def match(pictures: Sequence[str], masks: Sequence[str]) -> list[list[str]]:
    """Return the masks named after each picture, under the one rule that pairs the most pictures.

    A set is named in one way, so a looser rule never makes up for a single missing mask.
    """
    stems = [_stem(name) for name in pictures], [_stem(name) for name in masks]
    folders = [_folder(name) for name in pictures], [_folder(name) for name in masks]
    best: list[list[str]] = [[] for _ in pictures]
    rules: list[Callable[[list[str], list[str]], Keys]] = [
        _same_stem,
        _without_common_words,
        _extended_stem,
    ]
    for rule in rules:
        keys = rule(*stems)
        placed = [list(map(tuple.__add__, *each)) for each in zip(folders, keys, strict=True)]
        # Folders may be arranged in another way, as long as the names alone suffice.
        are_unique = len(set(keys[0])) == len(pictures)
        for wanted, offered in [placed, keys] if are_unique else [placed]:
            by_key = defaultdict(list)
            for key, name in zip(offered, masks, strict=True):
                by_key[key].append(name)
            found = [by_key.get(key, []) for key in wanted]
            if sum(map(bool, found)) > sum(map(bool, best)):
                best = found
            if all(best):
                return best
    return best


def are_layers(masks: Sequence[str]) -> bool:
    """Return whether masks differ only by a number, as `a_mask.png` and `a_mask_1.png` do."""
    stems = {_stem(name) for name in masks}
    unnumbered = {re.sub(r"[ _-]?\d+$", "", stem) for stem in stems}
    is_by_two_people = any("manual" in stem for stem in stems)
    return len(stems) == len(masks) and len(unnumbered) == 1 and not is_by_two_people


def is_named_as_mask(name: str) -> bool:
    """Return whether a file's name or folder has a word such as `mask` or `gt`."""
    folder, stem = name.rpartition("/")[0].lower(), _stem(name)
    return bool(
        MASK_AFFIX.search(stem) or MASK_FOLDER.fullmatch(stem) or MASK_FOLDER.search(folder)
    )


def _stem(name: str) -> str:
    stem = folded(name.rpartition("/")[2].rpartition(".")[0])
    return (
        stem.rpartition(".")[0] if stem.endswith(SUFFIXES) else stem
    )  # A name may be `a.jpg.png`.


def _folder(name: str) -> Words:
    """Return the folders of a path, leaving out those such as `images` and `masks`."""
    parts = folded(name).split("/")[:-1]
    return (*(part for part in parts if not _is_generic(part)), "/")


def _is_generic(word: str) -> bool:
    return bool(MASK_FOLDER.fullmatch(word) or PICTURE_FOLDER.fullmatch(word))


def _same_stem(pictures: list[str], masks: list[str]) -> Keys:
    """Match equal stems, ignoring a word such as `_mask`."""
    known = set(pictures)
    stems = [stem if stem in known else MASK_AFFIX.sub("", stem) for stem in masks]
    return list(map(_stem_key, pictures)), list(map(_stem_key, stems))


def _stem_key(stem: str) -> Words:
    """Return an empty key for stems such as `image` and `mask`, which only folders tell apart."""
    return () if _is_generic(stem) else (stem,)


def _words(stem: str) -> Words:
    """Split a stem into words and numbers, without leading zeros."""
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", stem))


def _without_common_words(pictures: list[str], masks: list[str]) -> Keys:
    """Match `21_training` with `21_manual1`, or `img_7` with `seg_007`."""
    return _distinctive_words(pictures), _distinctive_words(
        [MASK_AFFIX.sub("", stem) for stem in masks]
    )


def _distinctive_words(stems: list[str]) -> list[Words]:
    """Return the words of each stem, without those that start or end most of them."""
    names = [_words(stem) for stem in stems]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while ends := Counter(name[end] for name in names if len(name) > 1):
            word, count = ends.most_common(1)[0]
            # A number is dropped only as part of a word at the end, such as `manual1`.
            is_number = word.isdigit() and (end == 0 or len(names) == 1)
            if count < COMMON_WORD_SHARE * len(names) or is_number:
                break
            names = [name[rest] if len(name) > 1 and name[end] == word else name for name in names]
    return names


def _extended_stem(pictures: list[str], masks: list[str]) -> Keys:
    """Match a picture's whole stem with any words before or after it, but not just a number."""
    wanted = [_words(stem) for stem in pictures]
    known = set(wanted)

    def shortened(name: Words) -> Words:
        for length in range(len(name), 0, -1):
            for kept, rest in ((name[:length], name[length:]), (name[-length:], name[:-length])):
                if kept in known and not "".join(rest).isdigit():
                    return kept
        return name

    return wanted, [shortened(_words(stem)) for stem in masks]

"""Which mask file is named after which picture."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from cnnctl.data.images.folders import SUFFIXES, folded
from cnnctl.data.images.mask_detection import MASK_AFFIX, MASK_FOLDER, PICTURE_FOLDER

Words = tuple[str, ...]
Keys = tuple[list[Words], list[Words]]
"""What is left of the names of the pictures, and of the masks."""
SHARED = 0.8
"""A word at the start or end of this share of a folder's names tells none from another."""


def match(pictures: Sequence[str], masks: Sequence[str]) -> list[list[str]]:
    """The masks named after each picture, under the one rule that serves the most pictures.

    A set is named in one way, so a missing mask is never made up for by a looser rule.
    """
    stems = [_stem(name) for name in pictures], [_stem(name) for name in masks]
    folders = [_folder(name) for name in pictures], [_folder(name) for name in masks]
    best: list[list[str]] = [[] for _ in pictures]
    rules: list[Callable[[list[str], list[str]], Keys]] = [_plain, _without_shared, _extended]
    for rule in rules:
        keys = rule(*stems)
        placed = [list(map(tuple.__add__, *each)) for each in zip(folders, keys, strict=True)]
        # Folders may be arranged in another way, as long as the names alone suffice.
        for wanted, offered in [placed, keys][: 1 + (len(set(keys[0])) == len(pictures))]:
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
    """Whether they differ only by a number, as `a_mask.png` and `a_mask_1.png` do."""
    stems = {_stem(name) for name in masks}
    unnumbered = {re.sub(r"[ _-]?\d+$", "", stem) for stem in stems}
    is_by_two_people = any("manual" in stem for stem in stems)
    return len(stems) == len(masks) and len(unnumbered) == 1 and not is_by_two_people


def is_named_as_mask(name: str) -> bool:
    folder, stem = name.rpartition("/")[0].lower(), _stem(name)
    return bool(
        MASK_AFFIX.search(stem) or MASK_FOLDER.fullmatch(stem) or MASK_FOLDER.search(folder)
    )


def _stem(name: str) -> str:
    stem = folded(name.rpartition("/")[2].rpartition(".")[0])
    return stem.rpartition(".")[0] if stem.endswith(SUFFIXES) else stem  # as in `a.jpg.png`


def _folder(name: str) -> Words:
    parts = folded(name).split("/")[:-1]
    return (*(part for part in parts if not _is_general(part)), "/")


def _is_general(word: str) -> bool:
    return bool(MASK_FOLDER.fullmatch(word) or PICTURE_FOLDER.fullmatch(word))


def _plain(pictures: list[str], masks: list[str]) -> Keys:
    """The same stem, perhaps with a word such as `_mask`."""
    known = set(pictures)
    stems = [stem if stem in known else MASK_AFFIX.sub("", stem) for stem in masks]
    return list(map(_whole, pictures)), list(map(_whole, stems))


def _whole(stem: str) -> Words:
    """Nothing of `image` and `mask`, which their folder tells apart."""
    return () if _is_general(stem) else (stem,)


def _words(stem: str) -> Words:
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", stem))


def _without_shared(pictures: list[str], masks: list[str]) -> Keys:
    """As `21_training` and `21_manual1` are alike, or `img_7` and `seg_007`."""
    return _telling(pictures), _telling([MASK_AFFIX.sub("", stem) for stem in masks])


def _telling(stems: list[str]) -> list[Words]:
    names = [_words(stem) for stem in stems]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while ends := Counter(name[end] for name in names if len(name) > 1):
            word, count = ends.most_common(1)[0]
            # A number is dropped only as part of a word at the end, such as `manual1`.
            is_number = word.isdigit() and (end == 0 or len(names) == 1)
            if count < SHARED * len(names) or is_number:
                break
            names = [name[rest] if len(name) > 1 and name[end] == word else name for name in names]
    return names


def _extended(pictures: list[str], masks: list[str]) -> Keys:
    """A picture's whole stem with any words after or before it, though not just a number."""
    wanted = [_words(stem) for stem in pictures]
    known = set(wanted)

    def shortened(name: Words) -> Words:
        for length in range(len(name), 0, -1):
            for kept, rest in ((name[:length], name[length:]), (name[-length:], name[:-length])):
                if kept in known and not "".join(rest).isdigit():
                    return kept
        return name

    return wanted, [shortened(_words(stem)) for stem in masks]

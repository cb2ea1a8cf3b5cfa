"""Matching mask files to pictures by their names.

Several naming rules are tried, such as "same stem" or "same stem plus a word". Each rule reduces
every file name to a key, and a mask belongs to the picture that has the same key.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from cnnctl.core.files import folded
from cnnctl.data.discover.listing import below, common_folder, parent, stem
from cnnctl.data.discover.names import MASK_AFFIX, MASK_FOLDER, PICTURE_FOLDER
from cnnctl.data.images.folders import SUFFIXES
from cnnctl.data.scans.pictures import NIFTI

Pairs = dict[str, list[str]]
Words = tuple[str, ...]
Keys = tuple[list[Words], list[Words]]
"""The keys of the pictures and the keys of the masks, under one rule."""
COMMON_WORD_SHARE = 0.8
"""A word that starts or ends this share of a folder's names does not tell them apart."""


def match_by_name(pictures: Sequence[str], masks: Sequence[str]) -> Pairs:
    """Return the masks of each picture. The folder that all pictures or masks share is ignored."""
    picture_folder, mask_folder = common_folder(pictures), common_folder(masks)
    full = {below(mask_folder, name): name for name in masks}
    found = _match([below(picture_folder, name) for name in pictures], list(full))
    return {name: [full[each] for each in own] for name, own in zip(pictures, found, strict=True)}


def _match(pictures: Sequence[str], masks: Sequence[str]) -> list[list[str]]:
    """Return the masks of each picture under the one rule that pairs the most pictures.

    Rules are never mixed: a data set is named in one way, and a looser rule would hide that a mask
    is missing.
    """
    best: list[list[str]] = [[] for _ in pictures]
    for wanted, offered in _keys_by_rule(pictures, masks):
        by_key = defaultdict(list)
        for key, name in zip(offered, masks, strict=True):
            by_key[key].append(name)
        found = [by_key.get(key, []) for key in wanted]
        if sum(map(bool, found)) > sum(map(bool, best)):
            best = found
        if all(best):
            break
    return best


def _keys_by_rule(pictures: Sequence[str], masks: Sequence[str]) -> Iterator[Keys]:
    """Yield the keys under each rule, from the strictest rule to the loosest."""
    stems = [_stem(name) for name in pictures], [_stem(name) for name in masks]
    folders = [_folders(parent(name)) for name in pictures], [_folders(parent(n)) for n in masks]
    for rule in (_same_stem, _without_common_words, _extended_stem, _numbered_stem):
        wanted, offered = rule(*stems)
        yield _placed(folders[0], wanted), _placed(folders[1], offered)
        # Folders may be arranged in another way, as long as the names alone suffice.
        if len(set(wanted)) == len(pictures):
            yield wanted, offered
    # A picture may have a folder of masks, whatever the files in it are called.
    yield _placed(folders[0], list(map(_stem_key, stems[0]))), folders[1]
    if all(name.lower().endswith(NIFTI) for name in masks):  # One volume marks a folder of slices.
        yield folders[0], _placed(folders[1], [(MASK_AFFIX.sub("", own),) for own in stems[1]])
    if len(set(folders[0])) == len(pictures):
        yield folders


def _placed(folders: list[Words], keys: list[Words]) -> list[Words]:
    """Put each file's folders in front of its key."""
    return [folder + key for folder, key in zip(folders, keys, strict=True)]


def extra_words(picture: str, mask: str) -> Words:
    """Return the words of a mask's path that its picture's lacks, such as the name of a class."""
    own = Counter(_words(" ".join([*_folders(parent(picture)), _stem(picture)])))
    extra = []
    for word in _words(" ".join([*_folders(parent(mask)), _stem(mask)])):
        if own[word]:
            own[word] -= 1
        else:
            extra.append(word)
    return tuple(extra)


def _stem(name: str) -> str:
    """Return a file's stem, normalised for comparing. `a.jpg.png` loses both extensions."""
    own = folded(stem(name))
    return stem(own) if own.endswith(SUFFIXES) else own


@lru_cache(maxsize=1024)
def _folders(path: str) -> Words:
    """Return the folders of a path, leaving out those such as `images` and `masks`."""
    return tuple(part for part in folded(path).split("/") if part and not _is_generic(part))


def _is_generic(word: str) -> bool:
    """Return whether a word only says what kind of file this is, as `images` or `mask` does."""
    return bool(MASK_FOLDER.fullmatch(word) or PICTURE_FOLDER.fullmatch(word))


def _same_stem(pictures: list[str], masks: list[str]) -> Keys:
    """Match equal stems, ignoring a word such as `_mask`."""
    known = set(pictures)
    stems = [own if own in known else MASK_AFFIX.sub("", own) for own in masks]
    return list(map(_stem_key, pictures)), list(map(_stem_key, stems))


def _stem_key(own: str) -> Words:
    """Return an empty key for stems such as `image` and `mask`, which only folders tell apart."""
    return () if _is_generic(own) else (own,)


def _words(text: str) -> Words:
    """Split a text into words and numbers, without leading zeros."""
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", text))


def _without_common_words(pictures: list[str], masks: list[str]) -> Keys:
    """Match `21_training` with `21_manual1`, or `img_7` with `seg_007`."""
    bare = [MASK_AFFIX.sub("", own) for own in masks]
    return _distinctive_words(pictures), _distinctive_words(bare)


def _distinctive_words(stems: list[str]) -> list[Words]:
    """Return the words of each stem, without those that start or end most of them."""
    names = [_words(own) for own in stems]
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
    wanted = [_words(own) for own in pictures]
    known = set(wanted)

    def shortened(name: Words) -> Words:
        for length in range(len(name), 0, -1):
            for kept, rest in ((name[:length], name[length:]), (name[-length:], name[:-length])):
                if kept in known and not "".join(rest).isdigit():
                    return kept
        return name

    return wanted, [shortened(_words(own)) for own in masks]


def _numbered_stem(pictures: list[str], masks: list[str]) -> Keys:
    """Match `face` with `face_1` and `face_2`, if all masks are numbered so."""
    numbered = [re.fullmatch(r"(.+)[ _-]\d+", own) for own in masks]
    return [(own,) for own in pictures], [(found[1] if found else "",) for found in numbered]

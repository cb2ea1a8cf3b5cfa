"""Deciding whether a picture's several mask files are classes, objects or alternative versions.

Masks of classes or of objects are layers: they are merged into one mask. Alternatives, such as two
annotators' masks, cannot be merged. The evidence is each mask's tag, which is the words that its
path adds to the picture's, such as `road` in `1_road.png` for `1.png`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cnnctl.data.collection import SPLIT_WORDS
from cnnctl.data.discover.listing import below, common_folder, stem
from cnnctl.data.discover.mask_detection import are_binary
from cnnctl.data.discover.names import MASK_AFFIX, MASK_WORDS
from cnnctl.data.discover.pairing import Words, extra_words
from cnnctl.data.masks.coding import MAX_CLASSES

MASK_WORD = re.compile(f"{MASK_WORDS}|ground|truth")
ANNOTATOR_WORD = re.compile("manual|(st|nd)(ho)?|annotator|expert|observer|rater|reader")
"""With such a word, as in `_manual2` or `_2ndHO`, masks are different people's opinions."""


def layer_labels(root: Path, masks: Mapping[str, Sequence[str]]) -> dict[str, str | None]:
    """Return the class of each mask that can be merged with the other masks of its picture.

    `masks` lists the mask files of each picture. A mask's class comes from its name or folder, and
    is None if these give none. Alternative versions are missing from the result.
    """
    outer = common_folder([mask for own in masks.values() for mask in own])
    tags = {
        mask: extra_words(picture, below(outer, mask))
        for picture, own in masks.items()
        for mask in own
    }
    if not (distinct := set(tags.values())):
        return {}
    shared = set.intersection(*map(set, distinct))
    by_tag = {tag: _class_name(tag, shared) for tag in distinct}
    names = {mask: by_tag[tag] for mask, tag in tags.items()}
    is_by_people = any(ANNOTATOR_WORD.fullmatch(word) for tag in distinct for word in tag)
    is_numbered_mask = all(MASK_AFFIX.search(stem(mask).lower()) for mask in tags)
    sets = [[names[mask] for mask in own] for own in masks.values()]
    are_classes = not is_by_people and _are_classes(sets, is_numbered_mask)
    are_layers = not is_by_people and len(tags) > len(masks)
    if (are_classes or are_layers) and not are_binary(root, list(tags)):
        are_classes, are_layers = False, is_numbered_mask and all(map(_is_number, names.values()))
    labels: dict[str, str | None] = {}
    for own, own_names in zip(masks.values(), sets, strict=True):
        if len(own) == 1 or (are_layers and len(set(own_names)) == len(own)):
            labels |= {mask: names[mask] if are_classes else None for mask in own}
    return labels


def _class_name(tag: Words, shared: set[str]) -> str:
    """Return a tag without the `shared` words and without words such as `mask` or `train`."""
    own = [word for word in tag if word not in shared and word not in SPLIT_WORDS]
    return " ".join(word for word in own if not MASK_WORD.fullmatch(word))


def _is_number(name: str) -> bool:
    return name.isdecimal() or not name


def _are_classes(sets: list[list[str]], is_numbered_mask: bool) -> bool:
    """Return whether the masks' tags name classes, rather than count objects.

    `sets` has the tags of each picture. `is_numbered_mask` says that all names have a mask word, as
    `a_mask.png` and `a_mask_2.png` do.
    """
    names = {name for own in sets for name in own}
    is_repeated = 2 * len(names) <= sum(map(len, sets))
    if "" in names or not is_repeated or not 1 < len(names) < MAX_CLASSES:
        return False
    if not any(character.isdigit() for name in names for character in name):
        return True
    if all(len(own) == 1 for own in sets):  # These may as well be batches, such as `day1/`.
        return all(map(_is_number, names))
    # Objects are counted from the first number up, as far as each picture needs.
    order = sorted(names, key=lambda name: (len(name), name))
    are_counted = all(set(own) == set(order[: len(own)]) for own in sets)
    return not are_counted or (not is_numbered_mask and len(set(map(len, sets))) == 1)

"""Recognising masks that give each object a number of its own, and not its class's."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cnnctl.data.masks.census import Census
from cnnctl.data.masks.coding import MAX_CLASSES
from cnnctl.data.masks.mask_files import load

MIN_OBJECTS, MANY_OBJECTS = 4, 30
NEARLY_ALL = 0.9
SAMPLED_FILES = 8


def are_counted_off(files: Sequence[Census], void: set[int]) -> bool:
    """Whether each mask runs from 1 to a number of its own, and each number is one piece."""
    held = [sorted(set(file.keys) - {0, *void}) for file in files]
    counts = {len(keys) for keys in held} - {0}
    most = max(counts, default=0)
    if most < MIN_OBJECTS or (len(counts) <= 2 and most <= MANY_OBJECTS):
        return False
    return sum(map(_is_run, held)) >= NEARLY_ALL * len(files) and _are_pieces(files)


def are_marked_at_random(files: Sequence[Census], marks: set[int]) -> bool:
    """Whether marks are too many to be classes, or hardly any is used twice."""
    if len(marks) > MAX_CLASSES:
        return True
    uses = Counter(key for file in files for key in marks.intersection(file.keys))
    is_random = len(files) > 2 and sum(n == 1 for n in uses.values()) >= NEARLY_ALL * len(uses)
    return is_random and len(marks) > MANY_OBJECTS and _are_pieces(files)


def _is_run(keys: list[int]) -> bool:
    """A border of 255 may come with it."""
    return all(key in (number, 255) for number, key in enumerate(keys, 1))


def _are_pieces(files: Sequence[Census]) -> bool:
    fullest = sorted(files, key=lambda file: -len(file.keys))[:SAMPLED_FILES]
    flags = [flag for file in fullest for flag in _are_single(file.path)]
    return sum(flags) >= NEARLY_ALL * len(flags)


def _are_single(path: str) -> list[bool]:
    """For each mark, whether no row or column without it parts it."""
    stored = load(path)
    count = len(stored.values)
    places = stored.translate(np.arange(count))
    is_single = np.ones(count, bool)
    for lines in (places, places.T):
        is_in = np.zeros((len(lines) + 1, count), bool)
        is_in[np.arange(1, len(lines) + 1)[:, None], lines] = True
        is_single &= (is_in[1:] & ~is_in[:-1]).sum(axis=0) == 1
    return list(is_single.tolist())

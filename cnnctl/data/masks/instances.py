"""Recognising masks that give each object a number of its own, and not its class's."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cnnctl.data.masks.census import Census
from cnnctl.data.masks.coding import MOST_CLASSES
from cnnctl.data.masks.stored import load

FEWEST_OBJECTS, MANY_OBJECTS = 4, 30
NEARLY_ALL = 0.9
SAMPLED_FILES = 8


def are_instances(files: Sequence[Census], marks: set[int]) -> bool:
    """Whether objects are counted off or marked at random, and each mark is one piece."""
    if len(marks) > MOST_CLASSES:
        return True
    if len(marks) <= FEWEST_OBJECTS:
        return False
    held = [sorted(marks.intersection(file.keys) - {0}) for file in files]
    counts = {len(keys) for keys in held} - {0}
    counted_off = sum(keys == list(range(1, len(keys) + 1)) for keys in held)
    is_counted = counted_off >= NEARLY_ALL * len(files)
    uses = Counter(key for keys in held for key in keys)
    is_random = len(files) > 2 and sum(n == 1 for n in uses.values()) >= NEARLY_ALL * len(uses)
    is_many = len(marks) > MANY_OBJECTS
    if not (is_counted and (len(counts) > 2 or is_many)) and not (is_random and is_many):
        return False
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

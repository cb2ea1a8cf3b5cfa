"""The pictures that are asked at random, which alone can test a model fairly.

Labelled pictures are no fair sample: some were asked because they were hard, and others confirmed
because the model was sure. So all pictures are put in a random order, and the test split is the
start of that order, as far as it has been labelled. The order comes from a hash of each name. It
thus needs no storing, and new pictures take their places in it.
"""

import hashlib
from collections.abc import Collection, Iterable
from functools import cache

from cnnctl.data.collection import TRAIN_ONLY, split_of
from cnnctl.labelling.label_file import Rows

TEST_SHARE = 0.2
MAX_TESTED = 300
"""So many pictures give a score to within a few points, and more would tire the user."""


@cache
def lot(name: str) -> float:
    """Return a picture's place in the random order, from 0 to 1."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48


def candidates(names: Iterable[str]) -> list[str]:
    """Return the pictures that may be tested on, in the order in which they are asked."""
    return sorted((name for name in names if lot(name) < TEST_SHARE), key=lot)[:MAX_TESTED]


def held_out(rows: Rows) -> list[str]:
    """Return the pictures that the file keeps out of training."""
    cells = {row.get("split", "") for row in rows.values()}
    others = {cell for cell in cells if cell and split_of(cell) != "train"}
    return [name for name, row in rows.items() if row.get("split") in others]


def has_own_split(rows: Rows) -> bool:
    """Return whether the file holds out pictures that the random order never would."""
    return any(lot(name) >= TEST_SHARE or rows[name]["split"] != "test" for name in held_out(rows))


def fair_sample(rows: Rows, order: list[str], passed: Collection[str]) -> set[str]:
    """Return the labelled start of `order`, which may have gaps where pictures were `passed` over.

    It reaches at least as far as the file's test split does.
    """
    sample = {name for name in held_out(rows) if rows[name]["label"] and lot(name) < TEST_SHARE}
    reached = max(map(lot, sample), default=0)
    for name in order:
        if name in rows and rows[name]["label"]:
            sample.add(name)
        elif name not in passed and lot(name) > reached:
            break
    return sample


def with_split(rows: Rows, sample: Collection[str]) -> Rows:
    """Return the rows with the sample as their test split, but for classes that only it has."""
    learnt = {row["label"] for name, row in rows.items() if name not in sample}
    tested = {name for name in sample if rows[name]["label"] in learnt}
    others = "train" if tested else TRAIN_ONLY
    return {
        name: row | {"split": "test" if name in tested else others} for name, row in rows.items()
    }

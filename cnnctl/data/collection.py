"""The `Collection`, which holds one split's undecoded data, and the recognition of split names.

A source is the config's entry for a data file or folder, such as `data.train`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.arrays.files import ArrayFile
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.tables.table import Table
from cnnctl.data.targets import RawTargets

SplitName = Literal["train", "validation", "test"]
Annotation = Literal["labels", "masks", "boxes", "nothing"]
"""The kind of ground truth that comes with a set of pictures."""

SPLIT_NAMES: tuple[SplitName, ...] = ("train", "validation", "test")
TRAIN_ONLY = "train only"
"""If every row has this split, none is a fair test, and `init` holds none out."""
SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class TableRows:
    """A table's rows as inputs."""

    table: Table
    lines: Array
    """The line of the table's file on which each row stands."""
    identities: Array
    """A hash of each row's input cells, by which the split keeps duplicate rows together."""
    content_hashes: Array
    """A hash of all of a row's cells but its targets, whatever use the config makes of them."""
    numbers: Array
    """The row number that `predict` shows for each row."""

    def __str__(self) -> str:
        return str(self.table)


@dataclass(frozen=True)
class Collection:
    """Inputs, with a target and a group for each if the source has them."""

    inputs: ArrayFile | ImageFiles | TableRows
    targets: RawTargets | None = None
    groups: Array | None = None
    marks: dict[str, Array] = field(default_factory=dict)
    """The cells of a table's `time` and `split_column`, where its source names them."""

    def __len__(self) -> int:
        if isinstance(self.inputs, ArrayFile):
            return self.inputs.shape[0]
        return len(self.inputs.names if isinstance(self.inputs, ImageFiles) else self.inputs.lines)

    def select(self, rows: Array) -> "Collection":
        """Return these rows, given as flags or positions. Only images may repeat or move."""
        inputs = self.inputs
        assert not isinstance(inputs, ArrayFile)
        if isinstance(inputs, ImageFiles):
            inputs = replace(inputs, names=np.array(inputs.names, object)[rows].tolist())
        else:
            table = inputs.table.without(np.delete(inputs.lines, rows))
            hashes = inputs.identities[rows], inputs.content_hashes[rows]
            inputs = TableRows(table, inputs.lines[rows], *hashes, inputs.numbers[rows])
        return Collection(
            inputs,
            self.targets and self.targets.select(rows),
            None if self.groups is None else self.groups[rows],
            {key: cells[rows] for key, cells in self.marks.items()},
        )


def words(name: str) -> list[str]:
    """Return the words and numbers of a name, in lower case."""
    return re.findall(r"[^\W_]+", name.lower())


def letter_words(name: str) -> list[str]:
    """Return the words of `TrainImages` or `val2017`, without the digits."""
    return re.findall(r"t10k|[^\W\d_]+", CAMEL_HUMP.sub(" ", name).lower())


def split_of(name: str) -> SplitName | None:
    """Return the split that a name such as `x_train`, `t10k-images` or `val2017` mentions."""
    return next((SPLIT_WORDS[word] for word in letter_words(name) if word in SPLIT_WORDS), None)


def splits_of_cells(column: str, cells: Iterable[str]) -> dict[str, SplitName | None]:
    """Return the split that each cell of a column names.

    A cell may be a name, such as `train` or `PublicTest`, or a flag in a column such as `is_test`.
    """
    flagged = split_of(column)
    flags = {True: flagged, False: flagged and ("test" if flagged == "train" else "train")}
    return {
        cell: flags[FLAGS[cell.lower()]] if cell.lower() in FLAGS else split_of(cell)
        for cell in cells
    }

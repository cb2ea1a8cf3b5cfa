"""The manifest: what a layout found, with a row for each sample or for each of its masks."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.discover.listing import joined
from cnnctl.data.images.folders import ImageFiles

BACKGROUND = "background"
"""A row with this label and no mask says that nothing is marked in its picture."""


class Row(NamedTuple):
    """A picture and what is known of it. Paths are names as a `Listing` has them."""

    image: str
    label: str | None = None
    """The picture's class, or the class of this row's mask."""
    mask: str | None = None
    """A mask picture or an annotation file. The rows of one picture are laid over each other."""
    group: str | None = None
    split: SplitName = "train"


class Samples(NamedTuple):
    """The pictures of one split, and the rows of each."""

    images: ImageFiles
    rows: list[list[Row]]


@dataclass(frozen=True)
class Manifest:
    """The samples of a source, and the role of its other files."""

    root: Path
    rows: list[Row]
    annotations: list[str] = field(default_factory=list)
    """The files that were read besides the rows' masks, such as a list of class names."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for leaving out each file, in a few words such as "named after no picture"."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why each of these pictures has no usable mask. Such a picture still has a row."""
    legend: dict[int | str, str | None] = field(default_factory=dict)
    """The class that each mask value or `#rrggbb` colour stands for. None means void."""
    folders: dict[SplitName, str] = field(default_factory=dict)
    """The folder from which the names of a split's samples count. The default is the root."""

    def splits(self) -> dict[SplitName, Samples]:
        """Return the samples of each split, in the order of their first rows."""
        found: dict[SplitName, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in self.rows:
            found[row.split][row.image].append(row)
        splits = {}
        for split in filter(found.__contains__, SPLIT_NAMES):
            folder = self.folders.get(split, "")
            names = [name.removeprefix(joined(folder, "")) for name in found[split]]
            images = ImageFiles(self.root / folder, names)
            splits[split] = Samples(images, list(found[split].values()))
        return splits

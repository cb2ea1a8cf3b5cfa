"""The manifest: a table of the pictures in a data set, with their labels, masks and splits.

It has a row for each picture, or for each mask if a picture has several. A layout (the reader of
one folder arrangement) builds it, or the user writes it as a CSV file.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.listing import below
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.targets import RawTargets


class Row(NamedTuple):
    """A picture and what is known of it. Paths are absolute, or relative to the data's root."""

    image: str
    label: str | None = None
    """The class of the picture or of its mask. `background` without a mask means an empty mask."""
    mask: str | None = None
    """A mask picture or an annotation file. The masks of one picture's rows are merged."""
    group: str | None = None
    split: SplitName = "train"
    box: tuple[float, ...] = ()
    """An object's left, top, right and bottom, in a manifest that is to be written."""
    is_difficult: bool = False


class Samples(NamedTuple):
    """The pictures of one split, and the rows of each."""

    images: ImageFiles
    rows: list[list[Row]]
    root: Path
    """The folder that the paths in the rows are relative to."""
    faults: dict[str, str]
    """Why each of these pictures has no usable mask."""

    def labels(self) -> RawTargets | None:
        """Return each picture's label with the paths of any masks, or None if none has a label."""
        labels = [rows[0].label or "" for rows in self.rows]
        if not any(labels):
            return None
        if not all(labels):
            names = [rows[0].image for rows in self.rows if not rows[0].label]
            message = f"has no label for {listing(names, 5)}; fill it in, or remove the row"
            raise InputError(message, file=self.root)
        masks = (tuple(str(self.root / row.mask) for row in own if row.mask) for own in self.rows)
        values = np.array(labels)[:, None]
        return RawTargets(values, str(self.images), masks=np.fromiter(masks, object, len(labels)))

    def groups(self) -> Array | None:
        """Return each picture's group, if any has one. The others are groups of their own."""
        firsts = [rows[0] for rows in self.rows]
        if not any(row.group for row in firsts):
            return None
        return np.array([row.group or row.image for row in firsts])


@dataclass(frozen=True)
class Manifest:
    """The samples of a data folder, and the role of its other files."""

    root: Path
    rows: list[Row]
    annotations: list[str] = field(default_factory=list)
    """The files that were read besides the rows' masks, such as a list of a split's pictures."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for leaving out each file, in a few words such as "named after no picture"."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why each of these pictures has no usable mask. Such a picture still has a row."""
    folders: dict[SplitName, str] = field(default_factory=dict)
    """The folder that each split's sample names are relative to. The default is the root."""
    tables: dict[SplitName, SourceConfig] = field(default_factory=dict)
    """The one table that labels each split, if there is one. It may hold more than the rows do,
    such as several numeric targets or dates."""
    further_inputs: list[str] = field(default_factory=list)
    """The files that are read along with a row's image, such as its other channels."""
    has_outlines: bool = False
    """Whether the annotation files outline some objects, and so hold masks as well as boxes."""

    @cached_property
    def inputs(self) -> set[str]:
        """The files that are samples."""
        return {row.image for row in self.rows}.union(self.further_inputs)

    @cached_property
    def annotation_files(self) -> set[str]:
        """The masks, label tables and other files that describe the samples."""
        return {row.mask for row in self.rows if row.mask}.union(self.annotations)

    def explains(self, name: str) -> bool:
        """Return whether a file is an input, an annotation, or left out for a reason."""
        return name in self.inputs or name in self.annotation_files or name in self.left_out

    def splits(self) -> dict[SplitName, Samples]:
        """Return the samples of each split, in the order of their first rows."""
        found: dict[SplitName, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in self.rows:
            found[row.split][row.image].append(row)
        splits = {}
        for split in filter(found.__contains__, SPLIT_NAMES):
            folder = self.folders.get(split, "")
            images = ImageFiles(self.root / folder, [below(folder, name) for name in found[split]])
            splits[split] = Samples(images, list(found[split].values()), self.root, self.faults)
        return splits

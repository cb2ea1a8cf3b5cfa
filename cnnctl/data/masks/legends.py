"""Reading the names of classes from the file that a labelling tool saves with its masks.

That file is the legend. A mark is a value or colour in a mask, and a `MaskCoding` lists the mark of
each class. Void marks are ignored in training.
"""

import csv
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.data.masks.coding import IGNORED, Mark, MaskCoding, colour_of, key_of
from cnnctl.data.masks.formats.yolo import NAME_LISTS
from cnnctl.data.masks.mask import Mask

MAX_DEPTH = 4
"""A legend lies at most this many folders above the masks."""


@dataclass(frozen=True)
class Legend:
    """The name of each value or `#rrggbb` colour in some masks. `IGNORED` names the void ones."""

    names: dict[Mark, str] = field(default_factory=dict)

    def with_void(self, void: list[Mark] | None) -> list[Mark] | None:
        """Return the config's void marks together with those of the legend."""
        own = [mark for mark, name in self.names.items() if name == IGNORED]
        return [*(void or ()), *own] if own else void

    def class_names(self, coding: MaskCoding) -> list[str]:
        """Return a name for each class. If they would not be distinct, the marks are the names."""
        if coding.form == "shapes" or coding.instances:
            return coding.classes
        by_key = {key_of(mark): name for mark, name in self.names.items()}
        has_colours = any(isinstance(mark, str) for mark in self.names)
        marks = coding.palette if has_colours and coding.palette else coding.marks
        pairs = zip(marks, coding.classes, strict=True)
        names = [by_key.get(key_of(mark), usual) for mark, usual in pairs]
        return names if len(set(names)) == len(names) else coding.classes


def find_legend(masks: Sequence[Mask]) -> Legend:
    """Return the nearest legend beside or above some mask pictures, or an empty one."""
    first = next((mask.files[0] for mask in masks if mask.shapes is None), None)
    for folder in Path(first).absolute().parents[:MAX_DEPTH] if first else ():
        for path in filter(Path.is_file, (folder / name for name in READERS)):
            try:
                if names := dict(READERS[path.name](path.read_text("utf-8-sig"))):
                    return Legend(names)
            except (OSError, ValueError, TypeError, LookupError) as error:
                raise InputError(f"has no class names to read: {error}", file=path) from error
    return Legend()


def is_legend(name: str) -> bool:
    """Return whether a file has the name under which some tool saves its class names."""
    return name.rpartition("/")[2] in (*READERS, *NAME_LISTS, "data.yaml", "dataset.yaml")


def _read_roboflow(text: str) -> Iterable[tuple[Mark, str]]:
    """Read rows of a pixel value and a class. A file of this name may also label whole pictures."""
    rows = list(filter(None, csv.reader(text.splitlines(), skipinitialspace=True)))
    is_for_masks = rows and rows[0][0].lower() == "pixel value"
    return [(int(row[0]), row[1].strip()) for row in rows[1:] if is_for_masks]


def _read_nnunet(text: str) -> Iterable[tuple[Mark, str]]:
    """Read `labels`, which maps names to values, or in the first version values to names."""
    content = json.loads(text)
    labels = content.get("labels") if isinstance(content, dict) else None
    for key, value in labels.items() if isinstance(labels, dict) else ():
        name, marks = (value, key) if key.isdigit() and isinstance(value, str) else (key, value)
        marks = marks if isinstance(marks, list) else [marks]
        if len(marks) == 1:  # A region of several values is not a class.
            yield int(marks[0]), IGNORED if name == "ignore" else name


def _read_cvat(text: str) -> Iterable[tuple[Mark, str]]:
    """Read lines of `name:red,green,blue:parts:actions`."""
    for line in text.splitlines():
        if not line.startswith("#") and line.count(":") >= 3:
            name, colour, *_ = line.rsplit(":", 3)
            if colour:
                yield colour_of(key_of(colour)), name.strip()


def _read_labelme(text: str) -> Iterable[tuple[Mark, str]]:
    """Read a name on each line, for the values from 0 on. The first is always `_background_`."""
    first, *others = text.strip().splitlines() or [""]
    return enumerate(["background", *others]) if first == "_background_" else ()


READERS: dict[str, Callable[[str], Iterable[tuple[Mark, str]]]] = {
    "_classes.csv": _read_roboflow,
    "dataset.json": _read_nnunet,
    "labelmap.txt": _read_cvat,
    "class_names.txt": _read_labelme,
}

"""Reading a table with a row for each box: a manifest, or the CSV export of a labelling tool."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.masks.mask import DrawnShape, Mask
from cnnctl.data.masks.shapes import MAX_SHARE, SHARES, box_shape, is_set
from cnnctl.data.tables.dialect import open_table
from cnnctl.data.tables.table import Table

HEAD_CHARACTERS, MAX_HEADER_LINE = 4096, 8
SIDES = ("left", "top", "right", "bottom")
HEADINGS = {
    "image": "(?:image|img|file)(?:name|path|file|id)?|input",
    "label": "(?:label|class|category)(?:name)?|name",
    "left": "left|xmin",
    "top": "top|ymin",
    "right": "right|xmax",
    "bottom": "bottom|ymax",
    "difficult": "difficult|iscrowd",
    "group": "group",
    "split": "split",
}
"""The spellings of each column's heading, in lower case and without spaces or underscores."""


def box_columns(headings: Iterable[str]) -> dict[str, int]:
    """Return the position of each known column, or nothing unless they include a picture's box."""
    plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in headings]
    found: dict[str, int] = {}
    for column, pattern in HEADINGS.items():
        if fits := [heading for heading in plain if re.fullmatch(pattern, heading)]:
            found[column] = plain.index(column if column in fits else fits[0])
    return found if found.keys() >= {"image", *SIDES} else {}


def holds_boxes(head: str) -> bool:
    """Return whether the start of a text has the headings of a table of boxes."""
    lines = head[:HEAD_CHARACTERS].splitlines()
    return any(box_columns(re.split(r"[,;|\t]", line)) for line in lines[:MAX_HEADER_LINE])


def open_box_table(path: Path) -> tuple[Table, dict[str, list[str]]]:
    """Return the table, and the cells of each column of `HEADINGS`. Those it lacks are empty."""
    table = open_table(SourceConfig(inputs=str(path)), Reporter(), hold=True)
    cells = {key: table.texts(place).tolist() for key, place in box_columns(table.names).items()}
    cells["image"] = [name.replace("\\", "/").removeprefix("./") for name in cells["image"]]
    return table, dict.fromkeys(HEADINGS, [""] * len(cells["image"])) | cells


def read_box_table(path: Path) -> dict[str, Mask]:
    """Return each picture's boxes by its name. A row with no box is a picture with no object."""
    table, cells = open_box_table(path)
    columns = box_columns(table.names)
    if "label" not in columns and len(columns) < len(table.names):
        message = 'has no column "label"; call that of the classes so, or add an empty one'
        raise InputError(message, file=path)
    positions = [columns[side] for side in SIDES]
    corners = np.concatenate([block.numbers(positions) for block in table.blocks()])
    is_box, is_empty = np.isfinite(corners).all(axis=1), np.isnan(corners).all(axis=1)
    if len(broken := np.flatnonzero(~is_box & ~is_empty)):
        line = np.concatenate([block.lines for block in table.blocks()])[broken[0]]
        message = "a box needs four numbers; for a picture with no object, leave all four empty"
        raise InputError(message, file=path, place=f"line {line}")
    frame = SHARES if corners[is_box].max(initial=0) <= MAX_SHARE else None
    shapes: dict[str, list[DrawnShape]] = defaultdict(list)
    for row, name in enumerate(cells["image"]):
        start, end = corners[row].reshape(2, 2)
        box = box_shape(cells["label"][row], start, end - start, frame)
        shapes[name] += [box._replace(is_ignored=is_set(cells["difficult"][row]))] * int(
            is_box[row]
        )
    return {name: Mask((str(path),), tuple(own), is_upright=True) for name, own in shapes.items()}

"""Reading a CSV table of run lengths, as Kaggle's competitions have them."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.mask import DrawnShape, Mask, Size
from cnnctl.data.masks.shapes import cover_runs

RUNS_COLUMN = re.compile(r"encoded.?pixels|encoding|(mask.?)?rle(.?mask)?", re.IGNORECASE)
"""Under these names, pixels are counted down the columns, from 1."""
AMBIGUOUS_COLUMN = re.compile("annotation|segmentation|mask", re.IGNORECASE)
"""Under these names, some data sets count the pixels along the rows."""
CLASS_COLUMN = re.compile("class|label|category", re.IGNORECASE)
RUNS = re.compile(r"\d+ \d+( \d+ \d+)*")
MIN_NUMBERS = 8
"""More numbers than this do not ascend as runs do by chance."""
NAME_COLUMN = re.compile("(im|file)(?!.*(height|width|size))", re.IGNORECASE)
CLASS_AFTER_NAME = re.compile(r"(.+\.[a-zA-Z]{3,4})_([^.]+)")
"""A column such as `ImageId_ClassId` holds both, as in `0a1b.jpg_3`."""


def holds_run_lengths(text: str) -> bool:
    """Return whether a CSV's text has cells of runs, by their column's name or by their order."""
    header, _, body = text.replace("\r", "").partition("\n")
    names = [name.strip(' "') for name in header.split(",")]
    cells = list(filter(RUNS.fullmatch, (cell.strip(' "') for cell in re.split("[,\n]", body))))
    if any(RUNS_COLUMN.fullmatch(name) or AMBIGUOUS_COLUMN.fullmatch(name) for name in names):
        return bool(cells)
    # The text may end in the middle of its last number.
    long = [list(map(float, cell.split()[:-1])) for cell in cells if cell.count(" ") > MIN_NUMBERS]
    return bool(long) and all((np.diff(each[::2]) >= each[1::2]).all() for each in long)


def read_run_lengths(rows: list[dict[str, str]], path: Path) -> dict[str, Mask]:
    """Return the mask of each picture, by its name. A row without runs marks nothing."""
    runs_column = next(filter(RUNS_COLUMN.fullmatch, rows[0]), None)
    if runs_column is None:
        raise ValueError("if its runs go down the columns from 1, call their column EncodedPixels")
    others = [name for name in rows[0] if name and name != runs_column]
    name_column = next(filter(NAME_COLUMN.search, others), others[0])
    others.remove(name_column)
    class_column = next(filter(CLASS_COLUMN.search, others), None)
    shapes: dict[str, list[DrawnShape]] = defaultdict(list)
    for row in rows:
        name, label = row[name_column], row[class_column] if class_column else "object"
        if not class_column and (both := CLASS_AFTER_NAME.fullmatch(name)):
            name, label = both.groups()
        own = shapes[name]
        if (runs := row[runs_column].strip()).lower() not in ("", "-1", "nan"):
            if not label.strip():
                raise ValueError(f"some runs of {name} have no class")
            own.append(DrawnShape(label.strip(), partial(_cover, runs)))
    return {name: Mask((str(path),), tuple(own)) for name, own in shapes.items()}


def _cover(runs: str, size: Size) -> Array:
    """Flag the pixels of runs that are each given as a first pixel and a length."""
    starts, lengths = np.array(runs.split(), np.int64).reshape(-1, 2).T
    bounds = np.column_stack([starts, starts + lengths]).ravel() - 1
    steps = np.diff(bounds, prepend=0, append=size[0] * size[1])
    if (steps < 0).any():
        raise ValueError(
            f"its runs must count from 1, ascend, and fit a picture of {size[1]} × {size[0]}"
        )
    return cover_runs(steps, size)

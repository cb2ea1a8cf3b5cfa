"""Boxes as the rows of a table: for a manifest to correct, and for those given in Python."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.boxes.reading import MarkedPicture, collect_boxes
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.masks.formats.box_table import SIDES

KEYS = ("label", *SIDES)


def with_box_rows(manifest: Manifest, source: SourceConfig) -> Manifest:
    """Return a manifest with a row for each box, in place of the names of annotation files.

    Pictures that nobody seems to have annotated get no row, since an empty one means background.
    """
    rows = []
    for samples in manifest.splits().values():
        found = collect_boxes(samples, source, True, Reporter())
        assert found.targets is not None
        pictures = {each.mask.picture: each for each in found.targets.values[:, 0]}
        for path, (row, *_) in zip(samples.images.paths(), samples.rows, strict=True):
            if (marked := pictures.get(path)) and marked.mask.status != "unfinished":
                rows += _box_rows(row._replace(label=None, mask=None), marked)
    return replace(manifest, rows=rows)


def _box_rows(picture: Row, marked: MarkedPicture) -> list[Row]:
    boxes = zip(marked.labels, marked.boxes.corners.tolist(), marked.boxes.ignored, strict=True)
    rows = [
        picture._replace(label=label, box=tuple(corners), is_difficult=bool(is_ignored))
        for label, corners, is_ignored in boxes
    ]
    return rows or [picture]


def save_boxes(folder: Path, count: int, targets: Sequence[Any]) -> Path:
    """Save the objects of the `count` pictures in a temporary folder, and return the table's path.

    Each object is a dictionary as `predict` returns them, or a row of a label and the four sides.
    """
    rows = []
    try:
        if len(targets) != count:
            message = f"there are {count:,} images and {len(targets):,} lists of objects"
            raise InputError(f"{message}; give one for each")
        for index, objects in enumerate(targets):
            rows += [[f"{index}.png", *cells] for cells in list(map(_cells, objects)) or [[""] * 5]]
    except (TypeError, ValueError, KeyError) as error:
        message = f"must list each image's objects, each with its {', '.join(KEYS)}"
        raise InputError(message, place="targets") from error
    path = folder.with_name("targets.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["image", *KEYS], *rows])
    return path


def _cells(entry: Any) -> list[Any]:
    cells = [entry[key] for key in KEYS] if isinstance(entry, Mapping) else entry
    label, left, top, right, bottom = cells
    return [label, *map(float, (left, top, right, bottom))]

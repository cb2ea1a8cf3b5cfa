"""Reading the polygons, run lengths and boxes of a COCO JSON file."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.mask import DrawnShape, Mask, Size, Status
from cnnctl.data.masks.shapes import (
    Frame,
    area_of,
    box_shape,
    cover_runs,
    has_inside,
    is_set,
    polygon_shape,
)

MAX_LENGTH_BITS = 60


def read_coco(content: Any, path: Path) -> dict[str, Mask]:
    """Return the mask of each picture, by the name of the picture's file."""
    labels = {_id(entry["id"]): str(entry["name"]).strip() for entry in content["categories"]}
    entries = defaultdict(list)
    for entry in content["annotations"]:
        entries[_id(entry["image_id"])].append(entry)
    names: dict[str, str] = {}
    for image in content["images"]:
        if names.setdefault(_id(image["id"]), image["file_name"]) != image["file_name"]:
            raise ValueError(f"two pictures have the id {image['id']}")
    # Label Studio also lists the tasks that nobody has done. And if some annotations name no
    # picture, the pictures without any may have lost theirs.
    is_label_studio = "Label Studio" in str(content.get("info"))
    bare: Status = "unfinished" if is_label_studio or entries.keys() - names else "empty"
    masks: dict[str, Mask] = {}
    for image in content["images"]:
        name = str(image["file_name"])
        size = (int(image.get("height") or 0), int(image.get("width") or 0))
        # Label Studio shows a photo upright, but scales its polygons by the size as stored.
        frame = size[::-1] if is_label_studio and all(size) else None
        shapes = list(masks[name].shapes or ()) if name in masks else []
        # COCO has no drawing order. Large shapes go first, so that they hide no small ones.
        for entry in sorted(entries.get(_id(image["id"]), []), key=_area, reverse=True):
            if _id(entry["category_id"]) not in labels:
                raise ValueError(f"no category has the id {entry['category_id']}")
            shapes.append(_shape(entry, labels[_id(entry["category_id"])], frame))
        status = "annotated" if shapes else bare
        masks[name] = Mask((str(path),), tuple(shapes), size, is_upright=bool(frame), status=status)
    return masks


def _id(value: Any) -> str:
    """Return an id as text, since files mix 7, 7.0 and "7"."""
    return str(value).strip().removesuffix(".0")


def _shape(entry: Any, label: str, frame: Frame) -> DrawnShape:
    """Return an annotation's outline, or else its box. A stated `bbox` is the box of either."""
    outline, box = entry.get("segmentation"), None
    if entry.get("bbox"):
        start, extent = np.array(entry["bbox"], np.float64).reshape(2, 2)
        box = box_shape(label, start, extent, frame)
    if outline and isinstance(outline, dict):
        shape = DrawnShape(label, partial(_cover_runs, outline))
    elif box and not any(map(has_inside, _polygons(outline))):
        shape = box
    else:
        shape = polygon_shape(label, _polygons(outline), frame)
    is_ignored = any(is_set(entry.get(key)) for key in ("iscrowd", "ignore"))
    bounds = box.bounds if box and extent.all() else shape.bounds
    return shape._replace(bounds=bounds, is_ignored=is_ignored)


def _area(entry: Any) -> float:
    """Return an annotation's stated area, or else compute it."""
    outline = entry.get("segmentation")
    if entry.get("area"):
        return float(entry["area"])
    if outline and isinstance(outline, dict):
        return float(_run_lengths(outline)[1::2].sum())
    return sum(map(area_of, _polygons(outline)))


def _polygons(outline: Any) -> list[Array]:
    polygons = outline if outline and isinstance(outline[0], list) else [outline]
    return [np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons if polygon]


def _cover_runs(outline: dict[str, Any], size: Size) -> Array:
    if tuple(outline["size"]) != size:
        raise ValueError(f"its runs do not fill a picture of {size[1]} × {size[0]}")
    return cover_runs(_run_lengths(outline), size)


def _run_lengths(outline: dict[str, Any]) -> Array:
    """Return the lengths of the runs outside and inside a shape in turn, down each column."""
    counts = outline["counts"]
    height, width = outline["size"]
    lengths = _decode_counts(counts) if isinstance(counts, str) else counts
    if not all(isinstance(each, int | float) and each >= 0 and each % 1 == 0 for each in lengths):
        raise ValueError("its run lengths are damaged: one is negative, or not a whole number")
    if sum(lengths) != height * width:
        raise ValueError(f"its runs do not fill a picture of {width} × {height}")
    return np.array(lengths, np.int64)


def _decode_counts(counts: str) -> list[int]:
    """Decode COCO's compressed run lengths.

    Each letter holds five bits of a signed number and a flag for more. From the fourth on, a number
    is the change from the length two before it.
    """
    lengths: list[int] = []
    number = shift = 0
    for letter in counts:
        group = ord(letter) - ord("0")
        if not 0 <= group < 64:
            raise ValueError(f"its run lengths are damaged: they hold the letter {letter!r}")
        if shift > MAX_LENGTH_BITS:
            raise ValueError("its run lengths are damaged: one is longer than any picture")
        number |= (group & 31) << shift
        shift += 5
        if not group & 32:
            number -= (group >> 4 & 1) << shift
            lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
            number = shift = 0
    if shift:
        raise ValueError("its run lengths are damaged: the last is cut short")
    return lengths

"""Reading the polygons and run-length masks of a COCO JSON file."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.masks.coding import IGNORED
from cnnctl.data.masks.mask import DrawnShape, Mask, Size

MAX_LENGTH_BITS = 60


def read_json(path: Path) -> Any:
    """Parse a JSON file, or raise an error that names it."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON in UTF-8: {error}", file=path) from error


def has_outlines(path: Path) -> bool:
    """Return whether a file is in COCO's format and has more than boxes."""
    try:
        return any(entry.get("segmentation") for entry in read_json(path)["annotations"])
    except (InputError, LookupError, TypeError, AttributeError):
        return False


def read_coco(path: Path, reporter: Reporter) -> dict[str, Mask]:
    """Return the mask of each picture, by the name of the picture's file."""
    try:
        return _masks(read_json(path), path, reporter)
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"is not a COCO file of images, annotations and categories: {fault}", file=path
        ) from error


def _masks(content: Any, path: Path, reporter: Reporter) -> dict[str, Mask]:
    labels = {entry["id"]: str(entry["name"]).strip() for entry in content["categories"]}
    outlined = [entry for entry in content["annotations"] if entry.get("segmentation")]
    if not outlined:
        raise InputError("outlines nothing; boxes alone cannot teach segmentation", file=path)
    if boxes := [entry for entry in content["annotations"] if not entry.get("segmentation")]:
        reporter.notice(f"{path}: left out {counted(len(boxes), 'annotation')} without an outline")
    shapes: dict[Any, list[DrawnShape]] = defaultdict(list)
    # If others of its category are outlined, an object with only a box is void, not background.
    categories = {entry["category_id"] for entry in outlined}
    for entry in boxes:
        if entry.get("bbox") and entry.get("category_id") in categories:
            cover = partial(_cover_box, entry["bbox"])
            shapes[entry["image_id"]].append(DrawnShape(IGNORED, cover, is_box=True))
    # COCO has no drawing order. Large shapes go first, so that they hide no small ones.
    for entry in sorted(outlined, key=lambda entry: -_area(entry, path)):
        cover = partial(_cover, entry["segmentation"])
        shapes[entry["image_id"]].append(DrawnShape(labels[entry["category_id"]], cover))
    masks: dict[str, Mask] = {}
    for image in content["images"]:
        name = str(image["file_name"])
        size = (int(image.get("height") or 0), int(image.get("width") or 0))
        earlier = masks[name].shapes or () if name in masks else ()
        masks[name] = Mask((str(path),), (*earlier, *shapes[image["id"]]), size)
    return masks


def _area(entry: Any, path: Path) -> float:
    """Return an annotation's stated area, or else compute it."""
    outline = entry["segmentation"]
    if entry.get("area"):
        return float(entry["area"])
    if isinstance(outline, dict):
        try:
            return float(_run_lengths(outline)[1::2].sum())
        except ValueError as error:
            place = f"an annotation of image {entry['image_id']}"
            raise InputError(str(error), file=path, place=place) from error
    corners = [polygon.T for polygon in _polygons(outline)]
    return float(sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in corners))


def _polygons(outline: Any) -> list[Array]:
    polygons = outline if isinstance(outline[0], list) else [outline]
    return [np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons if polygon]


def _cover(outline: Any, size: Size) -> Array:
    """Flag the pixels that an annotation's polygons or run lengths cover."""
    if isinstance(outline, dict):
        lengths = _run_lengths(outline)
        if tuple(outline["size"]) != size:
            raise ValueError(f"its runs do not fill a picture of {size[1]} × {size[0]}")
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(size, order="F")
    flags = np.zeros(size, bool)
    for corners in _polygons(outline):
        _fill_polygon(flags, corners)
    return flags


def _cover_box(box: Any, size: Size) -> Array:
    left, top, width, height = map(float, box)
    right, bottom = left + width, top + height
    return _cover([left, top, right, top, right, bottom, left, bottom], size)


def _fill_polygon(flags: Array, corners: Array) -> None:
    """Flag the pixels whose centres lie inside a polygon, by the even-odd rule.

    Pillow would add the pixels that the outline touches.
    """
    if not np.isfinite(corners).all():
        raise ValueError("a corner is not a number")
    x, y = (corners - 0.5).T
    next_x, next_y = np.roll(x, -1), np.roll(y, -1)
    top, bottom = np.ceil([y.min(), y.max()]).clip(0, len(flags)).astype(int)
    levels = np.arange(top, bottom)[:, None]
    rows, sides = np.nonzero((y <= levels) != (next_y <= levels))
    shares = (rows + top - y[sides]) / (next_y - y)[sides]
    columns = np.ceil(x[sides] + shares * (next_x - x)[sides]).clip(0, flags.shape[1]).astype(int)
    crossings = np.zeros((bottom - top, flags.shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    flags[top:bottom] |= np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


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

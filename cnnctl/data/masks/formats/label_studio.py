"""Reading the polygons, ellipses, brush strokes and boxes in Label Studio's JSON exports.

A task is one picture to label, and a region is one shape on it. Void pixels are ignored in
training.
"""

import base64
import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.discover.name_matching import names_picture
from cnnctl.data.masks.mask import Cover, DrawnShape, Mask, Size
from cnnctl.data.masks.shapes import cover_polygons, polygon_shape
from cnnctl.data.tables.formats.label_studio import annotation_rows, chosen_annotations, is_done

Region = dict[str, Any]

FRAME = (100.0, 100.0)
"""Coordinates are percentages of the upright picture's width and height."""
GEOMETRY_KEYS = ("points", "vertices", "rle", "imageDataURL", "x", "y", "radiusX", "width")
ELLIPSE_CORNERS = 90


def read_label_studio(tasks: Any, path: Path) -> dict[str, Mask]:
    """Return the mask of each task's picture, by the picture's name or URL."""
    masks = {}
    for number, row in chosen_annotations(annotation_rows(tasks), path, Reporter()):
        names = [cell for cell in row.values() if isinstance(cell, str) and names_picture(cell)]
        if not names:
            raise ValueError(f"task {number} names no picture")
        answers = [each for cell in row.values() if isinstance(cell, list) for each in cell]
        regions = [each for each in answers if isinstance(each, dict) and _geometry(each)]
        # Each control that describes a region repeats its geometry, and one of them has its label.
        labelled = {_geometry(region) for region in regions if _label(region)}
        shapes = [
            _shape(each) for each in regions if _label(each) or _geometry(each) not in labelled
        ]
        if is_done(row):
            masks[names[0]] = Mask((str(path),), tuple(shapes), is_upright=True)
        else:
            masks.setdefault(names[0], Mask((str(path),), (), status="unfinished"))
    return masks


def _geometry(region: Region) -> str:
    """Return text that tells a region from all others. It is empty for an answer with no place."""
    return "".join(f"{key}{region[key]}" for key in GEOMETRY_KEYS if key in region)


def _label(region: Region) -> str:
    labels = [label for key in region if key.endswith("labels") for label in region[key]]
    return str(labels[0]).strip() if labels else ""


def _shape(region: Region) -> DrawnShape:
    """Return a region's shape. A rectangle, a key point and a region without a label are void."""
    label = _label(region)
    if "points" in region or "vertices" in region:
        points = region.get("points") or [[each["x"], each["y"]] for each in region["vertices"]]
        shape = polygon_shape(label, [np.array(points, np.float64).reshape(-1, 2)], FRAME)
        is_open = region.get("closed") is False and "vertices" in region
        return shape._replace(is_box=shape.is_box or is_open or not label)
    cover: Cover
    if "rle" in region:
        cover = partial(_cover_brush, region["rle"])
    elif "imageDataURL" in region:
        cover = partial(_cover_bitmask, region["imageDataURL"])
    elif "radiusX" in region:
        angles = np.linspace(0, 2 * np.pi, ELLIPSE_CORNERS, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        cover = partial(_cover_turned, region, circle * (region["radiusX"], region["radiusY"]))
    else:
        extent = (region["width"], region.get("height", region["width"]))
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * extent
        bounds = partial(_turned, region, corners if "height" in region else corners[:0])
        return DrawnShape(label, partial(_cover_turned, region, corners), True, bounds)
    return DrawnShape(label, cover, is_box=not label)


def _cover_turned(region: Region, offsets: Array, size: Size) -> Array:
    return cover_polygons([_turned(region, offsets, size)], None, size)


def _turned(region: Region, offsets: Array, size: Size) -> Array:
    """Return the corners that lie at offsets from a region's x and y, turned about that point."""
    scale = np.divide(size[::-1], FRAME)
    angle = np.radians(region.get("rotation") or 0)
    clockwise = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.asarray(scale * (region["x"], region["y"]) + (scale * offsets) @ clockwise)


def _cover_bitmask(url: str, size: Size) -> Array:
    from PIL import Image

    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])), formats=["PNG"])
    if image.size != size[::-1]:
        raise ValueError(f"it was not painted on a picture of {size[1]} × {size[0]}")
    return _painted(np.asarray(image.convert("RGBA").getchannel("A")))


def _cover_brush(code: list[int], size: Size) -> Array:
    """Flag the pixels of a brush stroke, which is a run-length code of RGBA values, row by row.

    The code is a stream of bits. Its header gives the number of values, the bits in each, and four
    widths for a run's length. A run then says whether it repeats one value or lists them all,
    which width its length has, its length, and its values.
    """
    bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(code)))

    def read(width: int) -> int:
        if len(digits := bits.read(width)) < width:
            raise ValueError("its run lengths are cut short")
        return int(digits, 2)

    if (count := read(32)) != 4 * size[0] * size[1]:
        raise ValueError(f"it was not painted on a picture of {size[1]} × {size[0]}")
    value_width = read(5) + 1
    length_widths = [read(4) + 1 for _ in range(4)]
    values = np.zeros(count, np.uint8)
    start = 0
    while start < count:
        is_repeated = read(1)
        length = read(length_widths[read(2)]) + 1
        run = [read(value_width) for _ in range(1 if is_repeated else length)]
        values[start : start + length] = run
        start += length
    return _painted(values[3::4].reshape(size))


def _painted(alpha: Array) -> Array:
    """Flag the pixels that have over half the opacity of the paint, whose edges are soft."""
    return np.asarray(alpha > alpha.max() // 2)

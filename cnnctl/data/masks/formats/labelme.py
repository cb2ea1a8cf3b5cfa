"""Reading the shapes in the JSON file that LabelMe saves for each picture."""

import base64
import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.coding import BACKGROUND
from cnnctl.data.masks.mask import DrawnShape, Mask, Size
from cnnctl.data.masks.shapes import is_set

STROKE = 10
"""The width of lines and points in the masks that LabelMe exports."""


def read_labelme(content: Any, path: Path) -> Mask:
    """Return the mask that a LabelMe file describes."""
    shapes = list(map(_shape, content["shapes"]))
    size = (int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0))
    return Mask((str(path),), tuple(shapes), size)


def _shape(entry: Any) -> DrawnShape:
    label = str(entry["label"]).strip()
    return DrawnShape(
        BACKGROUND if label == "_background_" else label,
        partial(_cover, entry),
        bounds=lambda _: _bounds(entry),
        is_ignored=is_set(entry.get("difficult")),
        is_rectangle=entry.get("shape_type") == "rectangle",
    )


def _bounds(entry: Any) -> Array:
    """Return the points that span a shape. A line and LabelMe's own labels mark no object."""
    points, kind = np.array(entry["points"], np.float64).reshape(-1, 2), entry.get("shape_type")
    if kind in ("line", "linestrip", "points") or entry["label"] in ("_background_", "__ignore__"):
        return points[:0]
    return points[0] + np.array([[-1], [1]]) * math.dist(*points) if kind == "circle" else points


def _cover(entry: Any, size: Size) -> Array:
    """Flag the pixels that one shape covers, as LabelMe's own export draws it."""
    from PIL import Image, ImageDraw

    canvas = Image.new("1", (size[1], size[0]))
    pen = ImageDraw.Draw(canvas)
    points = [(float(x), float(y)) for x, y in entry["points"]]
    across, down = zip(*points, strict=True)
    kind = entry.get("shape_type") or "polygon"
    if kind in ("polygon", "rotation", "oriented_rectangle"):
        pen.polygon(points, fill=1, outline=1)
    elif kind == "rectangle":
        pen.rectangle((min(across), min(down), max(across), max(down)), fill=1)
    elif kind == "circle":
        pen.circle(points[0], math.dist(*points), fill=1)
    elif kind in ("line", "linestrip"):
        pen.line(points, fill=1, width=STROKE)
    elif kind in ("point", "points"):
        for point in points:
            pen.circle(point, STROKE / 2, fill=1)
    elif kind == "mask":
        patch = Image.open(io.BytesIO(base64.b64decode(entry["mask"])), formats=["PNG"])
        flags = Image.fromarray(np.asarray(patch.convert("L")) > 0)
        canvas.paste(flags, (int(min(across)), int(min(down))))
    else:
        raise ValueError(f"its type {kind!r} is not known")
    return np.asarray(canvas)

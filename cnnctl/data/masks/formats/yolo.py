"""Reading YOLO's text file for each picture, and the class names of its data set."""

from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.data.masks.formats.text import read_text
from cnnctl.data.masks.mask import DrawnShape, Mask
from cnnctl.data.masks.shapes import MAX_SHARE, SHARES, area_of, box_shape, polygon_shape

MAX_DEPTH = 4
"""The class names lie at most this many folders above the label files."""
NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")


def read_yolo(path: Path, names: dict[int, str]) -> Mask:
    """Return the mask of a file with a class and then a polygon or a box on each line."""
    text = read_text(path)
    # Commas are decimal marks, unless the numbers have points.
    lines = [line.split() for line in text.replace(",", " " if "." in text else ".").splitlines()]
    # A sixth number is the confidence of the model that proposed a box.
    rows = [np.array(line[:5] if len(line) == 6 else line, np.float64) for line in lines if line]
    if any(len(row) < 5 or len(row) % 2 == 0 or row[0] % 1 for row in rows):
        raise ValueError("each line must hold a class number, and a box or a polygon's corners")
    # The format has no drawing order. Large shapes go first, so that they hide no small ones.
    rows.sort(key=lambda row: -area_of(row[1:].reshape(-1, 2)))
    shapes = [_shape(int(row[0]), row[1:].tolist(), names) for row in rows]
    return Mask((str(path),), tuple(shapes), is_upright=True)


def _shape(number: int, coordinates: list[float], names: dict[int, str]) -> DrawnShape:
    if names and number not in names:
        raise ValueError(f"the data set has no name for its class {number}")
    points = np.reshape(coordinates, (-1, 2))
    if np.abs(points).max() > MAX_SHARE:
        raise ValueError("its coordinates must be shares of the picture's size, from 0 to 1")
    label = names.get(number, str(number))
    if len(points) > 2:
        return polygon_shape(label, [points], SHARES)
    centre, extent = points
    return box_shape(label, centre - extent / 2, extent, SHARES)


def find_description(folder: Path) -> tuple[Path | None, dict[str, Any]]:
    """Return the nearest `data.yaml` or list of names above some label files, and what it says."""
    for place in (folder, *folder.absolute().parents[:MAX_DEPTH]):
        files = sorted(place.glob("*.y*ml"), key=lambda path: (path.stem != "data", path))
        for path in filter(Path.is_file, [*files, *(place / name for name in NAME_LISTS)]):
            if content := read_description(path):
                return path, content
    return None, {}


def is_description(path: str | Path | None) -> bool:
    """Return whether a path is that of a file like `data.yaml`."""
    return str(path).lower().endswith((".yaml", ".yml"))


def read_description(path: Path) -> dict[str, Any]:
    """Return what a `data.yaml` or a list of names says, or nothing if it names no classes."""
    import yaml

    text = read_text(path)
    if not is_description(path):
        return {"names": text.strip().splitlines()}
    try:
        # This loader keeps all values as text, so that a class `no` is not False.
        content = yaml.load(text, yaml.BaseLoader) if "names" in text else None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"cannot be read: {error}", file=path) from error
    if isinstance(content, dict) and isinstance(content.get("names"), list | dict):
        return content
    return {}


def class_names(folder: Path, given: Path | None = None) -> dict[int, str]:
    """Return the name of each class number, from a `given` description or that of the folder."""
    names = (read_description(given) if given else find_description(folder)[1]).get("names", [])
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(number): str(name).strip() for number, name in pairs}

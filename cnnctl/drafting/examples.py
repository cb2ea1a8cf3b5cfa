"""Data to try cnnctl on, made on the spot so that the package need not carry any."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.randomness import stream_key, uniform
from cnnctl.core.text import listing
from cnnctl.data import synthetic

SHAPE_CORNERS = {"triangle": 3, "square": 4, "circle": 40}
SHAPES_PER_CLASS = 400
SHAPE_SIDE = 24

Files = Iterator[tuple[str, bytes]]
"""Each file's path inside the example, which is empty for a lone file, and its content."""


@dataclass(frozen=True)
class Example:
    """An example data set: its file or folder name, a generator of its files, and its targets."""

    path: str
    files: Callable[[], Files]
    targets: tuple[str, ...] = ()


def _shapes() -> Files:
    """Yield small colour pictures of shapes, in a folder for each class."""
    from PIL import Image, ImageDraw

    side = 4 * SHAPE_SIDE  # drawn large, for smooth edges
    for name, corners in SHAPE_CORNERS.items():
        for index in range(SHAPES_PER_CLASS):
            x, y, size, turn, *tints = uniform(stream_key(0, name), index, 10).tolist()
            dark = tuple(int(110 * tint) for tint in tints[:3])
            light = tuple(int(145 + 110 * tint) for tint in tints[3:])
            image = Image.new("RGB", (side, side), light)
            circle = (side * (0.4 + x / 5), side * (0.4 + y / 5), side * (0.25 + size / 7))
            ImageDraw.Draw(image).regular_polygon(circle, corners, 360 * turn, fill=dark)
            image.reduce(4).save(file := io.BytesIO(), "PNG")
            yield f"{name}/{index}.png", file.getvalue()


def _spirals() -> Files:
    points, labels = synthetic.spirals(arms=7, classes=7, sweep=4)
    np.savez(file := io.BytesIO(), x=points, y=labels)
    yield "", file.getvalue()


def _throws() -> Files:
    yield "", synthetic.throws().encode()


EXAMPLES = {
    "shapes": Example("shapes", _shapes),
    "spirals": Example("spirals.npz", _spirals),
    "throws": Example("throws.csv", _throws, ("distance",)),
}


def write_example(name: str, folder: Path) -> tuple[Path, list[str]]:
    """Write an example's data into `folder`, and give its path and target columns."""
    if name not in EXAMPLES:
        raise InputError(f"found {name!r}; there are {listing(list(EXAMPLES))}", place="--example")
    example = EXAMPLES[name]
    path = folder / example.path
    if path.exists() or path.is_symlink():
        raise InputError("exists already; move it, or name another folder with -o", file=path)
    for inner, content in example.files():
        (path / inner).parent.mkdir(parents=True, exist_ok=True)
        (path / inner).write_bytes(content)
    return path, list(example.targets)

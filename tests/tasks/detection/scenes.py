"""Tiny pictures of coloured shapes with their boxes, saved as a YOLO data set."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cnnctl.data.boxes.boxes import Boxes

NAMES = ["ball", "brick"]
"""A ball is a red ellipse and a brick a blue rectangle. A model has its classes in this order."""
COLOURS = [(230, 50, 40), (40, 90, 230)]


def scene(seed: int, size: tuple[int, int] = (64, 96), cell: int = 32) -> tuple[Image.Image, Boxes]:
    """Return a picture of this height and width, with objects in half of the cells of a grid."""
    random = np.random.default_rng(seed)
    ground = Image.fromarray(random.integers(90, 150, (6, 6, 3), np.uint8))
    picture = ground.resize(size[::-1], Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(picture)
    cells = np.argwhere(np.ones((size[1] // cell, size[0] // cell))) * cell
    cells = random.permutation(cells)[: random.integers(1, len(cells) // 2 + 2)]
    extents = random.integers(cell * 3 // 8, cell * 7 // 8, cells.shape)
    starts = cells + random.integers(0, cell - extents)
    boxes = Boxes.of(np.hstack([starts, starts + extents]), random.integers(2, size=len(cells)))
    for (left, top, right, bottom), index in zip(boxes.corners, boxes.classes, strict=True):
        draw = pen.rectangle if index else pen.ellipse
        draw((left, top, right - 1, bottom - 1), fill=COLOURS[index])
    return picture, boxes


def yolo_text(boxes: Boxes, size: tuple[int, int]) -> str:
    """Return the label file of a picture of this height and width."""
    starts, ends = (boxes.corners.reshape(-1, 2, 2) / size[::-1]).transpose(1, 0, 2)
    rows = zip(boxes.classes, np.hstack([(starts + ends) / 2, ends - starts]), strict=True)
    return "".join(f"{index} {' '.join(f'{x:.7f}' for x in row)}\n" for index, row in rows)


def write_yolo(
    root: Path, train: int = 16, test: int = 4, size: tuple[int, int] = (64, 96), cell: int = 32
) -> dict[Path, Boxes]:
    """Write `train/images/`, `train/labels/` and so on, and return each picture's boxes."""
    truth = {}
    for seed in range(train + test):
        folder = root / ("train" if seed < train else "test")
        for kind in ("images", "labels"):
            (folder / kind).mkdir(parents=True, exist_ok=True)
        path = folder / "images" / f"{seed}.png"
        picture, truth[path] = scene(seed, size, cell)
        picture.save(path)
        (folder / "labels" / f"{seed}.txt").write_text(yolo_text(truth[path], size))
    (root / "data.yaml").write_text(f"names: {NAMES}\n")
    return truth

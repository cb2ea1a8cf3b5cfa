"""Data to try cnnctl on, made on the spot so that the package need not carry any."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from cnnctl.core.errors import InputError
from cnnctl.core.randomness import stream_key, uniform
from cnnctl.core.text import listing
from cnnctl.data import synthetic
from cnnctl.drafting import drawing

SHAPE_CORNERS = {"triangle": 3, "square": 4, "circle": 40}
SHAPES_PER_CLASS = 400
SHAPE_SIDE = 24
SIGNAL_LENGTH = 128
TREES = ("birch", "oak", "willow")
UNLABELLED = "leaves"
"""This example is for `label`, and no config can be written for it."""

Files = Iterator[tuple[str, bytes | Image.Image]]
"""Each file's path and its content."""


@dataclass(frozen=True)
class Example:
    """An example: the path that `init` reads, a generator of all its files, and its targets."""

    path: str
    files: Callable[[Random], Files]
    targets: tuple[str, ...] = ()


def _shapes(_: Random) -> Files:
    """Yield small colour pictures of shapes, in a folder for each class."""
    side = 4 * SHAPE_SIDE  # drawn large, for smooth edges
    for name, corners in SHAPE_CORNERS.items():
        for index in range(SHAPES_PER_CLASS):
            x, y, size, turn, *tints = uniform(stream_key(0, name), index, 10).tolist()
            dark = tuple(int(110 * tint) for tint in tints[:3])
            light = tuple(int(145 + 110 * tint) for tint in tints[3:])
            image = Image.new("RGB", (side, side), light)
            circle = (side * (0.4 + x / 5), side * (0.4 + y / 5), side * (0.25 + size / 7))
            ImageDraw.Draw(image).regular_polygon(circle, corners, 360 * turn, fill=dark)
            yield f"shapes/{name}/{index}.png", image.reduce(4)


def _spirals(_: Random) -> Files:
    points, labels = synthetic.spirals(arms=7, classes=7, sweep=4)
    np.savez(file := io.BytesIO(), x=points, y=labels)
    yield "spirals.npz", file.getvalue()


def _throws(_: Random) -> Files:
    yield "throws.csv", synthetic.throws().encode()


def _leaves(random: Random) -> Files:
    """Yield photos of leaves without labels, and further ones to predict on."""
    for folder, count in {"leaves": 90, "new-leaves": 6}.items():
        for index in range(count):
            yield f"{folder}/{index}.jpg", drawing.leaf(random, TREES[index % len(TREES)])


def _trees(random: Random) -> Files:
    """Yield leaves in a folder for each tree, and a later batch that has one more tree."""
    for index in range(20):
        for tree in TREES:
            yield f"trees/{tree}/{index}.jpg", drawing.leaf(random, tree)
    for index in range(20, 45):
        for tree in drawing.LEAVES:
            yield f"autumn/{tree}/{index}.jpg", drawing.leaf(random, tree, autumn=True)


def _blight(random: Random) -> Files:
    """Yield healthy leaves and spotted ones. Some spots are too faint to be sure of."""
    for index in range(100):
        yield f"blight/healthy/{index}.jpg", drawing.leaf(random, "birch")
        yield f"blight/spotted/{index}.jpg", drawing.leaf(random, "birch", random.randint(1, 3))
    yield "leaf.jpg", drawing.leaf(random, "birch", spots=4)


def _washers(random: Random) -> Files:
    """Yield good parts to train on, good and faulty ones to test on, and new ones."""
    counts = {"train/good": 40, "test/good": 20, "test/chip": 8, "test/scratch": 8}
    for folder, count in counts.items():
        for index in range(count):
            yield f"washers/{folder}/{index}.jpg", drawing.washer(random, Path(folder).name)
    for index, fault in enumerate(["good", "chip", "good", "scratch"]):
        yield f"new-washers/{index}.jpg", drawing.washer(random, fault)


def _pills(random: Random) -> Files:
    """Yield trays of pills, with their boxes in YOLO's format."""
    yield "pills/classes.txt", "\n".join(drawing.PILLS).encode()
    for index in range(50):
        photo, objects = drawing.pills(random)
        lines = []
        for label, covered in objects:
            places = np.argwhere(covered)[:, ::-1]
            start, end = places.min(axis=0) / drawing.SIDE, (places.max(axis=0) + 1) / drawing.SIDE
            box = [*(start + end) / 2, *(end - start)]
            lines.append("{} {:.4f} {:.4f} {:.4f} {:.4f}\n".format(label, *box))
        yield f"pills/images/{index}.jpg", photo
        yield f"pills/labels/{index}.txt", "".join(lines).encode()
    for index in range(3):
        yield f"new-pills/{index}.jpg", drawing.pills(random)[0].resize((320, 320))


def _cells(random: Random) -> Files:
    """Yield pictures of cells, with masks that number them."""
    for index in range(50):
        photo, mask = drawing.cells(random)
        yield f"cells/images/{index}.png", photo
        yield f"cells/masks/{index}.png", mask
    for index in range(3):
        yield f"new-cells/{index}.png", drawing.cells(random)[0]


def _motors(random: Random) -> Files:
    """Yield a table with a motor's vibration in each row, and a table of new recordings."""
    heading = ",".join(["state", *(f"t{step}" for step in range(SIGNAL_LENGTH))])
    for name, count in {"motors.csv": 50, "new-motors.csv": 1}.items():
        lines = [heading]
        for state in ["fine", "loose", "worn"] * count:
            turns = random.random() + random.uniform(3, 5) * np.linspace(0, 1, SIGNAL_LENGTH)
            wobble, knocks = np.sin(4 * np.pi * turns), np.exp(-12 * (2.4 * turns % 1))
            fault = {"fine": 0 * turns, "loose": wobble / 2, "worn": 2 * knocks}[state]
            values = np.sin(2 * np.pi * turns) + random.uniform(0.3, 1) * fault
            lines.append(",".join([state, *(f"{random.gauss(each, 0.1):.2f}" for each in values)]))
        yield name, "\n".join(lines).encode()


EXAMPLES = {
    "shapes": Example("shapes", _shapes),
    "spirals": Example("spirals.npz", _spirals),
    "throws": Example("throws.csv", _throws, ("distance",)),
    UNLABELLED: Example("leaves", _leaves),
    "trees": Example("trees", _trees),
    "blight": Example("blight", _blight),
    "washers": Example("washers", _washers),
    "pills": Example("pills", _pills),
    "cells": Example("cells", _cells),
    "motors": Example("motors.csv", _motors, ("state",)),
}


def write_example(name: str, folder: Path) -> tuple[Path, list[str]]:
    """Write an example's data into `folder`, and give its path and target columns."""
    if name not in EXAMPLES:
        raise InputError(f"found {name!r}; there are {listing(list(EXAMPLES))}", place="--example")
    example = EXAMPLES[name]
    files = dict(example.files(Random(name)))
    for path in dict.fromkeys(folder / Path(inner).parts[0] for inner in files):
        if path.exists() or path.is_symlink():
            raise InputError("exists already; move it, or name another folder with -o", file=path)
    for inner, content in files.items():
        (path := folder / inner).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            content.save(path, quality=90)
    return folder / example.path, list(example.targets)

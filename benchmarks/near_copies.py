"""How many near copies are found, how many look-alikes are joined, and how long that takes.

    python -m benchmarks.near_copies recall FOLDER SIDE  # copies made of up to 200 of its pictures
    python -m benchmarks.near_copies joins FOLDER SIDE   # what is joined as it is, and the time
    python -m benchmarks.near_copies drawn               # look-alikes among which none is a copy

Pictures are stretched to SIDE × SIDE. Set OPENBLAS_NUM_THREADS=1, as the command line does.
"""

import io
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from cnnctl.core.arrays import Array
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.leaks.near_copies import find_matches, pairs_of
from cnnctl.data.leaks.thumbnails import make_thumbnails
from cnnctl.data.splits.splitter import link_groups

Picture = Image.Image
Random = np.random.Generator


def recompress(picture: Picture, quality: int) -> Picture:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def crop(picture: Picture, shares: Array, places: Array) -> Picture:
    """Cut off shares of the width and the height; `places` says how much of each at the start."""
    size = np.array(picture.size)
    start = np.rint(size * shares * places)
    return picture.crop((*start, *np.minimum(size, start + np.rint(size * (1 - shares)))))


def combine(picture: Picture, rng: Random) -> Picture:
    for name in rng.choice(["resized", "brighter", "gamma", "grey", "mirrored"], 2, replace=False):
        picture = CHANGES[name](picture, rng)
    return recompress(CHANGES["cropped 0-10%"](picture, rng), 75)


CHANGES: dict[str, Callable[[Picture, Random], Picture]] = {
    "resized": lambda picture, rng: ImageOps.scale(picture, rng.uniform(0.6, 1.5)),
    "JPEG 75": lambda picture, _: recompress(picture, 75),
    "JPEG 50": lambda picture, _: recompress(picture, 50),
    "brighter": lambda picture, _: ImageEnhance.Brightness(picture).enhance(1.25),
    "contrast": lambda picture, rng: ImageEnhance.Contrast(picture).enhance(rng.choice([0.7, 1.3])),
    "gamma": lambda picture, _: picture.point(lambda value: 255 * (value / 255) ** 0.7),
    "grey": lambda picture, _: picture.convert("L"),
    "mirrored": lambda picture, _: ImageOps.mirror(picture),
    "turned": lambda picture, rng: picture.transpose(Image.Transpose(rng.integers(1, 7))),
    "cropped 0-10%": lambda picture, rng: crop(picture, rng.uniform(0, 0.1, 2), rng.random(2)),
    "corner 10%": lambda picture, rng: crop(picture, np.full(2, 0.1), rng.integers(0, 2, 2)),
    "combined": combine,
}


def digit(rng: Random) -> Picture:
    picture = Image.new("L", (112, 112))
    font, width = ImageFont.load_default(int(rng.integers(70, 100))), int(rng.integers(4))
    place, text = tuple(rng.uniform(48, 64, 2)), str(rng.integers(10))
    ImageDraw.Draw(picture).text(place, text, 255, font, "mm", stroke_width=width)
    return picture.rotate(rng.uniform(-12, 12)).reduce(4)


def shape(rng: Random) -> Picture:
    picture = Image.new("L", (128, 128), int(rng.integers(145, 256)))
    circle, corners = (*rng.uniform(51, 77, 2), rng.uniform(32, 50)), int(rng.choice([3, 4, 40]))
    ImageDraw.Draw(picture).regular_polygon(circle, corners, rng.uniform(0, 360), fill=50)
    return picture.reduce(4)


def stripe(rng: Random) -> Picture:
    values, start = rng.integers(0, 30, (16, 16), np.uint8), rng.integers(2, 12)
    values[start : start + 2] += 200
    return Image.fromarray(np.rot90(values, rng.integers(2)))


def grating(rng: Random) -> Picture:
    waves = np.sin(np.arange(32) * rng.choice([0.5, 0.8]) + rng.uniform(0, 7))
    return Image.fromarray((128 + 80 * waves + rng.normal(0, 8, (32, 32))).astype(np.uint8))


def posed_part(rng: Random) -> Picture:
    """Always the same patterned thing, a little moved, with a blemish and the camera's noise."""
    pattern = Image.fromarray(np.random.default_rng(0).integers(40, 200, (20, 20), np.uint8))
    x, y = rng.uniform(0.7, 1.3, 2)
    picture = pattern.resize((96, 96), Image.Resampling.BICUBIC, (x, y, x + 18, y + 18))
    ImageDraw.Draw(picture).circle(tuple(rng.uniform(0, 96, 2)), rng.uniform(1, 5), 30)
    return Image.fromarray((picture + rng.normal(0, 3, (96, 96))).clip(0, 255).astype(np.uint8))


LOOK_ALIKES = (digit, shape, stripe, grating, posed_part)


def shrink(pictures: list[Picture], side: int) -> Array:
    fitted = (
        one.convert("RGB").resize((side, side), Image.Resampling.BILINEAR) for one in pictures
    )
    return make_thumbnails(np.asarray(picture)[None] for picture in fitted)


def clusters(thumbnails: Array) -> Array:
    """Return a number for each thumbnail, which near copies share."""
    return link_groups(len(thumbnails), [], pairs_of(find_matches(thumbnails)))


def describe_joins(labels: Array) -> str:
    sizes = np.bincount(labels)
    return f"{sizes[sizes > 1].sum()} of {len(labels)} joined, largest cluster {sizes.max()}"


def read(folder: str) -> list[Picture]:
    paths = sorted(path for path in Path(folder).rglob("*") if is_image_name(path.name))
    return [Image.open(path).convert("RGB") for path in paths]


def measure_recall(folder: str, side: str) -> None:
    pictures, rng = read(folder), np.random.default_rng(0)
    thumbnails, chosen = shrink(pictures, int(side)), rng.permutation(len(pictures))[:200]
    for name, change in CHANGES.items():
        copies = shrink([change(pictures[index], rng) for index in chosen], int(side))
        labels = clusters(np.concatenate([thumbnails, copies]))
        print(f"{name:14} {np.mean(labels[chosen] == labels[len(thumbnails) :]):6.1%}")


def measure_joins(folder: str, side: str) -> None:
    size = (int(side), int(side))
    pictures = np.stack([one.resize(size, Image.Resampling.BILINEAR) for one in read(folder)])
    for part in (pictures[::10], pictures):
        start = time.process_time()
        thumbnails = make_thumbnails([part])
        middle = time.process_time()
        labels = clusters(thumbnails)
        seconds = f"sketching {middle - start:.3f} s, pairing {time.process_time() - middle:.3f} s"
        print(f"{describe_joins(labels)}; {seconds}")


def measure_drawn() -> None:
    rng = np.random.default_rng(0)
    for draw in LOOK_ALIKES:
        for count in (60, 300, 3000):
            thumbnails = make_thumbnails(np.atleast_3d(draw(rng))[None] for _ in range(count))
            print(f"{draw.__name__:10} {describe_joins(clusters(thumbnails))}")


if __name__ == "__main__":
    commands = {"recall": measure_recall, "joins": measure_joins, "drawn": measure_drawn}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])

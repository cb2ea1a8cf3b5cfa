"""Masks drawn over their pictures."""

import colorsys
from collections.abc import Callable

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array
from cnnctl.data.masks.mask import resized_mask
from cnnctl.data.splits.split import Split
from cnnctl.program.primitives import VOID
from cnnctl.reporting.heat import original
from cnnctl.reporting.report.thumbnails import Thumbnail, as_thumbnail
from cnnctl.tasks.segmentation.targets import masks_of

SIDE = 400
OPACITY = 0.55
GOLDEN_TURN = 0.381966
WRONG = (255, 30, 30)


def class_colours(classes: int) -> Array:
    """uint8 [256, 3]: black for void, and hues far from their neighbours'."""
    colours = np.zeros((VOID + 1, 3), np.uint8)
    for index in range(classes):
        hue, light = (0.6 + index * GOLDEN_TURN) % 1, (0.5, 0.65, 0.35)[index // 5 % 3]
        colours[index] = 255 * np.array(colorsys.hls_to_rgb(hue, light, 0.9))
    return colours


def tinted(picture: Image.Image, mask: Array, classes: int) -> Image.Image:
    return Image.blend(picture, Image.fromarray(class_colours(classes)[mask]), OPACITY)


def overlays(
    part: Split, position: int, classes: int, segment: Callable[[str], Array]
) -> list[Thumbnail]:
    """The picture under its true mask, under the model's, and with the wrong pixels marked."""
    row = int(part.rows[position])
    path = str(part.all_names[row])
    picture = original(path)
    picture.thumbnail((SIDE, SIDE))
    true, chosen = (
        resized_mask(mask, picture.size[::-1])
        for mask in (masks_of(part).read(position), segment(path))
    )
    masked = [tinted(picture, mask, classes) for mask in (true, chosen)]
    picture.paste(WRONG, mask=Image.fromarray((true != chosen) & (true != VOID)))
    return [as_thumbnail(each) for each in (*masked, picture)]

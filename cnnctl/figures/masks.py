"""Masks of classes, drawn in colour over their pictures."""

import colorsys

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array
from cnnctl.program.primitives import VOID

OPACITY = 0.55
GOLDEN_ANGLE = 0.381966
"""Hues that follow each other by this share of the colour wheel never repeat."""


def class_colours(classes: int) -> Array:
    """Return a uint8 RGB colour for each mask value: black for void, and a hue for each class."""
    colours = np.zeros((VOID + 1, 3), np.uint8)
    for index in range(classes):
        hue = (0.6 + index * GOLDEN_ANGLE) % 1
        lightness = (0.5, 0.65, 0.35)[index // 5 % 3]
        colours[index] = 255 * np.array(colorsys.hls_to_rgb(hue, lightness, 0.9))
    return colours


def tinted(picture: Image.Image, mask: Array, classes: int) -> Image.Image:
    """Return the picture with each pixel tinted by the colour of its class."""
    return Image.blend(picture, Image.fromarray(class_colours(classes)[mask]), OPACITY)

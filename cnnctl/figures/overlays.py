"""Heat maps and masks of classes, drawn over the pictures that they explain."""

import colorsys

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.config import Resize
from cnnctl.data.images.in_memory import PictureSource
from cnnctl.data.images.pictures import preview
from cnnctl.program.primitives import VOID

SMALLEST_SIDE, LARGEST_SIDE = 128, 2000
"""The longer side is kept between these, so that an icon is visible and a photo quick to write."""
HEAT_STOPS = (0, 0.25, 0.5, 0.75, 1)
# Red, green, blue and opacity at each stop: cold parts are dimmed, hot ones glow yellow.
COLOURS = (
    (0, 0, 40, 0.45),
    (70, 20, 130, 0.45),
    (210, 40, 70, 0.5),
    (255, 130, 0, 0.55),
    (255, 240, 60, 0.6),
)
COLDEST, HOTTEST = 0.5, 1.3
"""The colours of an anomaly map span at least these multiples of the threshold."""
UNSEEN = (0, 0, 0, 200)
"""This colour covers what a crop cut off."""
MASK_OPACITY = 0.55
GOLDEN_ANGLE = 0.381966
"""Hues that follow each other by this share of the colour wheel never repeat."""


def original(path: PictureSource) -> Image.Image:
    """Return the picture upright and in colour, at a size that suits a viewer."""
    pixels = preview(path, LARGEST_SIDE)
    times = -(-SMALLEST_SIDE // max(pixels.shape[:2]))
    return Image.fromarray(pixels.repeat(times, axis=0).repeat(times, axis=1))


def overlay(picture: Image.Image, heat: Array, input_shape: Shape, resize: Resize) -> Image.Image:
    """Draw a map from 0 to 1 over a picture. It spans the input that `resize` made of that."""
    width, height = picture.size
    rows, columns = heat.shape
    # These are the picture's pixels per pixel of the input, across and down.
    across, down = width / input_shape[1], height / input_shape[0]
    if resize != "stretch":
        across = down = (min if resize == "crop" else max)(across, down)
    span_x, span_y = across * input_shape[1], down * input_shape[0]
    seen = (max(1, round(min(span_x, width))), max(1, round(min(span_y, height))))
    # Only the part of the heat map that lies on the picture is used, and not its padding.
    left, top = columns * max(0, 1 - width / span_x) / 2, rows * max(0, 1 - height / span_y) / 2
    smooth = Image.fromarray((heat * 255).astype(np.float32)).resize(
        seen, Image.Resampling.BILINEAR, (left, top, columns - left, rows - top)
    )
    layer = Image.new("RGBA", picture.size, UNSEEN)
    coloured = Image.fromarray(_palette()[np.asarray(smooth).round().astype(np.uint8)])
    layer.paste(coloured, ((width - seen[0]) // 2, (height - seen[1]) // 2))
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def oddness(distances: Array, threshold: float) -> Array:
    """Turn distances into heat, on the scale of the threshold so that a good picture stays cold."""
    coldest, hottest = COLDEST * threshold, max(HOTTEST * threshold, float(distances.max()))
    return np.asarray(np.clip((distances - coldest) / (hottest - coldest), 0, 1))


def _palette() -> Array:
    levels, channels = np.linspace(0, 1, 256), (np.array(COLOURS) * (1, 1, 1, 255)).T
    return np.stack([np.interp(levels, HEAT_STOPS, each) for each in channels], 1).astype(np.uint8)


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
    return Image.blend(picture, Image.fromarray(class_colours(classes)[mask]), MASK_OPACITY)

"""Heat maps and masks of classes, drawn over the pictures that they explain."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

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
    (190, 40, 170, 0.5),
    (255, 225, 0, 0.6),
    (255, 255, 170, 0.7),
)
ALARM_HEAT = 0.75
"""An anomaly map jumps to this heat at the threshold, so that every alarm has a yellow spot."""
SCALE_STEPS = 32
RIGHT, WRONG = (0, 114, 178), (213, 94, 0)
"""On a page these colours mean right and wrong, and nothing else."""
UNSEEN = (0, 0, 0, 200)
"""This colour covers what a crop cut off."""
MASK_OPACITY = 0.55
GOLDEN_ANGLE = 0.381966
"""Hues that follow each other by this share of the colour wheel never repeat."""
FIRST_HUE, LAST_HUE = 0.14, 0.92
"""Classes leave out the reds and oranges, which mark mistakes."""


class ColourScale(NamedTuple):
    """The key to a heat map."""

    colours: list[str]
    """The CSS colours of equal steps from left to right, as they look over a grey picture."""
    ticks: Sequence[tuple[float, str]]
    """The place from 0 to 1, and the text, of each mark."""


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
    """Turn distances into heat. The scale is the same for all pictures, and has no upper end."""
    ratios = np.nan_to_num(distances / threshold)
    beyond = 1 - (1 - ALARM_HEAT) / np.maximum(ratios, 1)
    return np.where(ratios > 1, beyond, np.maximum(ratios - 0.5, 0))


def oddness_scale(threshold: float) -> ColourScale:
    """Return the key to `oddness`, which has the threshold in its middle."""
    places = (np.arange(SCALE_STEPS) + 0.5) / SCALE_STEPS
    ratios = np.where(places < 0.5, places + 0.5, 0.5 / (1 - places))
    ticks = [
        (0.0, f"≤ {threshold / 2:.2g}"),
        (0.5, f"threshold {threshold:.3g}"),
        (0.75, f"{2 * threshold:.2g}"),
        (1.0, "odder"),
    ]
    return heat_scale(oddness(ratios, 1), ticks)


def heat_scale(heat: Array, ticks: Sequence[tuple[float, str]]) -> ColourScale:
    """Return a key with these steps of heat, by drawing them as any heat map is drawn."""
    strip = overlay(Image.new("L", (len(heat), 1), "grey"), heat[None], (1, len(heat)), "stretch")
    return ColourScale([css_colour(pixel) for pixel in np.asarray(strip)[0]], ticks)


def css_colour(colour: Array) -> str:
    return f"#{colour.tobytes().hex()}"


def _palette() -> Array:
    levels, channels = np.linspace(0, 1, 256), (np.array(COLOURS) * (1, 1, 1, 255)).T
    return np.stack([np.interp(levels, HEAT_STOPS, each) for each in channels], 1).astype(np.uint8)


def class_colours(classes: int) -> Array:
    """Return a uint8 RGB colour for each mask value: black for void, and a hue for each class."""
    colours = np.zeros((VOID + 1, 3), np.uint8)
    for index in range(classes):
        hue = FIRST_HUE + (LAST_HUE - FIRST_HUE) * ((0.6 + index * GOLDEN_ANGLE) % 1)
        lightness = (0.5, 0.65, 0.35)[index // 5 % 3]
        colours[index] = 255 * np.array(colorsys.hls_to_rgb(hue, lightness, 0.9))
    return colours


def tinted(picture: Image.Image, mask: Array, classes: int) -> Image.Image:
    """Return the picture with each pixel tinted by the colour of its class."""
    return Image.blend(picture, Image.fromarray(class_colours(classes)[mask]), MASK_OPACITY)

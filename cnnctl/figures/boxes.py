"""Bounding boxes, drawn over their picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.boxes.boxes import Boxes, intersections
from cnnctl.figures.overlays import class_colours

MAX_CAPTIONS = 50
"""In a crowd, more captions would hide the objects."""
MIN_FONT_SIZE, FONT_SIZES_PER_SIDE = 11, 55
LUMA = (0.299, 0.587, 0.114)


def draw_boxes(
    picture: Image.Image, corners: Array, colours: Sequence[str], captions: Sequence[str]
) -> Image.Image:
    """Return a copy of a picture with a box in a CSS colour for each row of `corners`.

    A caption is left out if it is empty or would cover an earlier one.
    """
    picture = picture.convert("RGB")
    size = max(MIN_FONT_SIZE, round(np.sqrt(picture.width * picture.height) / FONT_SIZES_PER_SIDE))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(size)
    for box, colour in zip(corners[::-1].tolist(), colours[::-1], strict=True):
        shorter_side = min(box[2] - box[0], box[3] - box[1])
        pen.rectangle(box, outline=colour, width=max(1, round(min(size / 6, shorter_side / 12))))
    taken, height = np.empty((0, 4)), 1.3 * size
    for box, colour, caption in zip(corners[:MAX_CAPTIONS], colours, captions, strict=False):
        caption = " ".join(caption.split())
        width = pen.textlength(caption, font) + size / 2
        left, top = max(0, min(box[0], picture.width - width)), max(0, box[1] - height)
        place = np.array([[left, top, left + width, top + height]])
        if caption and not intersections(place, taken).any():
            taken = np.concatenate([taken, place])
            ink = "black" if np.dot(ImageColor.getrgb(colour)[:3], LUMA) > 128 else "white"
            pen.rectangle(place[0].tolist(), colour)
            pen.text((left + size / 4, top + height / 2), caption, ink, font, anchor="lm")
    return picture


def draw_found(picture: Image.Image, boxes: Boxes, size: Shape, names: list[str]) -> Image.Image:
    """Draw a detector's objects, whose corners are for the picture at this height and width."""
    corners = boxes.moved(np.divide(picture.size, size[::-1])).corners
    palette, found = css_colours(len(names)), zip(boxes.classes, boxes.confidences, strict=True)
    captions = [f"{names[index]} {confidence:.2f}" for index, confidence in found]
    return draw_boxes(picture, corners, [palette[index] for index in boxes.classes], captions)


def css_colours(classes: int) -> list[str]:
    """Return the colour of each class. They repeat after as many classes as a mask can have."""
    colours = class_colours(255)
    return [f"#{colours[index % 255].tobytes().hex()}" for index in range(classes)]

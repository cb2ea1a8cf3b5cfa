"""The mask coding: which value, colour or shape label stands for each class in a set's masks.

Such a value or colour is called a mark. Void marks have no class, and are ignored in training.
"""

import operator
import re
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from cnnctl.core.strict import StrictModel

MAX_CLASSES = 255
BACKGROUND = "background"
IGNORED = "__ignore__"
"""LabelMe's label for void."""
WHITES = (1, 255, 65535)
"""The values that programs write for the object in a mask of two classes."""

Mark = int | str
"""What a mask holds for a class: a value, a colour as `#rrggbb`, or `transparent`."""
Form = Literal["bit", "grey", "palette", "colour", "shapes"]

# For speed, arrays hold each mark as one number, called its key. The key of a value or a grey is
# that value, that of a colour is `COLOUR | 0xRRGGBB`, and that of transparency is `CLEAR`.
COLOUR = 1 << 40
CLEAR = 1 << 41
GREY_STEP = 0x010101


class MaskCoding(StrictModel):
    """The classes of the training masks, in the order of their indices."""

    form: Form
    """How the masks were saved, and so how new ones are written."""
    classes: list[str] = Field(min_length=2, max_length=MAX_CLASSES)
    """The classes' names: the labels of shapes, or else the marks as text."""
    marks: list[Mark]
    """Each class's value, colour or index in the palette."""
    palette: list[Mark] = Field(default=[])
    """Each class's colour, if the marks are indices in a palette."""
    void: list[Mark] = Field(default=[])
    """The marks, or the names of shapes, that are neither learnt nor scored."""
    instances: bool = False
    """Whether the masks number their objects, so that all but the first mark is the last class."""
    read_as_numbers: bool = Field(default=False, exclude_if=operator.not_)
    """Whether masks are read as the numbers that they store. Formats 1 and 2 read them as pictures,
    with gaps filled and white as the greatest value, and fingerprinted only their histograms."""
    boxes_are_void: bool = Field(default=False, exclude_if=operator.not_)
    """Whether an object that has a box but no outline is void, and not background."""
    min_areas: list[PositiveInt | None] = Field(default=[], exclude_if=operator.not_)
    """The fewest pixels of an object of each class, or None for the background. Models in formats
    1 and 2 have none."""
    borders: list[int] = Field(default=[], exclude_if=operator.not_)
    """The classes that have a second channel in the network, for where their objects touch."""

    @property
    def channel_classes(self) -> list[int]:
        """The class of each of the network's channels. Those of the borders come last."""
        return [*range(len(self.classes)), *self.borders]

    @model_validator(mode="after")
    def _check(self) -> Self:
        has_palette = self.form in ("palette", "shapes")
        count = len(self.classes)
        if len(self.marks) != count or len(self.palette) != count * has_palette:
            raise ValueError("each class needs one mark, and one colour if there is a palette")
        if len(self.min_areas) not in (0, count) or not set(self.borders) <= set(range(count)):
            raise ValueError("`min_areas` and `borders` must fit the classes")
        keys = [key_of(mark) for mark in self.marks + self.palette]
        most = 255 if has_palette else WHITES[-1]
        if self.form != "colour" and not all(0 <= key <= most for key in keys[:count]):
            raise ValueError(f"the marks must be values of 0 to {most}")
        return self


def key_of(mark: Mark) -> int:
    """Return the key of a mark such as 255, "255", "#e0e0c0", "224,224,192" or "transparent"."""
    text = str(mark).strip().lower()
    if re.fullmatch(r"-?\d{1,10}", text):
        return int(text)
    if text == "transparent":
        return CLEAR
    if re.fullmatch("#[0-9a-f]{6}", text):
        return colour_key(int(text[1:], 16))
    parts = re.fullmatch(r"[(\[]?(\d+)[, ]+(\d+)[, ]+(\d+)[)\]]?", text)
    if parts and max(channels := [int(part) for part in parts.groups()]) <= 255:
        return colour_key(int.from_bytes(bytes(channels)))
    raise ValueError(f'found {mark!r}; write a value such as 255, or a colour such as "#e0e0c0"')


def colour_key(colour: int) -> int:
    """Return the key of 0xRRGGBB. A grey is its value, however it was saved."""
    return COLOUR | colour if colour % GREY_STEP else colour // GREY_STEP


def mark_of(key: int) -> Mark:
    """Return the mark that a key stands for."""
    if key == CLEAR:
        return "transparent"
    return f"#{key - COLOUR:06x}" if key >= COLOUR else key


def colour_of(key: int) -> Mark:
    """Return a key as a colour even if it is grey, so that it is not taken for a palette index."""
    return mark_of(key if key >= COLOUR else COLOUR | key * GREY_STEP)


def rgba_of(mark: Mark) -> tuple[int, ...]:
    """Return the red, green, blue and alpha in which a mark is painted."""
    key = key_of(mark)
    if key == CLEAR:
        return (0, 0, 0, 0)
    colour = key - COLOUR if key >= COLOUR else min(max(key, 0), 255) * GREY_STEP
    return (*colour.to_bytes(3), 255)


def distinct_colour(index: int) -> Mark:
    """Return an index's colour in Pascal VOC's palette, which spreads its bits over R, G and B."""
    colour = 0
    for bit in range(8):
        colour |= (index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3)
    return f"#{colour:06x}"

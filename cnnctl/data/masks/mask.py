"""The mask of one picture before it is read: some image files, or some drawn shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.data.images.raster import turned_size

Size = tuple[int, int]
"""A height and a width."""
Cover = Callable[[Size], Array]
"""A function that flags the pixels which a shape covers in a mask of a given size."""
Bounds = Callable[[Size], Array]
"""A function that gives points, as x and y in a picture of a given size, that span an object."""
Status = Literal["annotated", "empty", "unfinished"]
"""A picture without annotations is "empty" if it probably shows nothing, and "unfinished" if
probably nobody has looked at it."""


class DrawnShape(NamedTuple):
    """One annotation: a labelled polygon, brush stroke, box or other region."""

    label: str
    cover: Cover
    is_box: bool = False
    """Whether the shape only bounds an object whose outline is unknown, so it is not learnt."""
    bounds: Bounds | None = None
    """What detection takes the object's box from. Without it, the box is that of `cover`."""
    is_ignored: bool = False
    """Whether the object is marked `iscrowd` or `difficult`."""
    is_rectangle: bool = False
    """Whether the shape is a box that segmentation may also learn, as LabelMe's own export does."""


@dataclass(frozen=True)
class Mask:
    """Where the mask of one picture comes from."""

    files: tuple[str, ...]
    """The images that are laid over each other, or the files that hold the shapes."""
    shapes: tuple[DrawnShape, ...] | None = None
    """The shapes from the bottom to the top, or None if the mask is an image."""
    size: Size = (0, 0)
    """The size of the upright picture. Until `fit_masks`, it is the size that the file states."""
    turn: int = 1
    """The EXIF orientation that sets the mask upright, if its picture has one that it lacks."""
    is_upright: bool = False
    """Whether the shapes are known to be given as shares of the upright picture's size."""
    status: Status = "annotated"
    picture: str = ""
    """The path of the picture, which `fit_masks` fills in."""

    def draw(self, values: Callable[[DrawnShape], int | None]) -> Array:
        """Draw the shapes as uint8 pixels, before any EXIF rotation.

        `values` gives each shape's pixel value, or None to skip the shape.
        """
        size = turned_size(self.size, self.turn)
        pixels = np.zeros(size, np.uint8)
        # Boxes lie beneath all outlines, so that they hide nothing that is known.
        for shape in sorted(self.shapes or (), key=lambda shape: not shape.is_box):
            if (value := values(shape)) is None:
                continue
            try:
                pixels[shape.cover(size)] = value
            except (ValueError, TypeError, LookupError, OSError, OverflowError) as error:
                raise InputError(
                    f"a shape of {shape.label!r} cannot be drawn: {error}", file=self.files[0]
                ) from error
        return pixels


def resized_mask(mask: Array, size: Shape) -> Array:
    """Resize a mask by nearest neighbour, since classes cannot be blended."""
    for axis, (old, new) in enumerate(zip(mask.shape, size, strict=True)):
        if old != new:
            mask = mask.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return mask

"""One picture's mask before it is read: some files, or some shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cnnctl.core.arrays import Array

Size = tuple[int, int]
"""(height, width)."""


class Shape(NamedTuple):
    label: str
    cover: Callable[[Size], Array]
    """Flags the pixels that it covers in a mask of that size."""
    is_box: bool = False
    """Whether it only bounds an object whose outline is not known."""


@dataclass(frozen=True)
class Mask:
    files: tuple[str, ...]
    """Images that are laid over each other, or the JSON file that holds the shapes."""
    shapes: tuple[Shape, ...] | None = None
    """From the bottom to the top."""
    size: Size = (0, 0)
    """As it is read, which is that of its upright picture."""
    turn: int = 1
    """The EXIF orientation that sets it upright, if its picture has one that it lacks."""

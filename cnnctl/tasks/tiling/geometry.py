"""The size of tiles, and their places in a picture."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.config import Zoom

WIDEST_FADE = 64
USUAL_SIDE, SIDE_STEP = 256, 16


def usual_tile(size: Shape, side: int = USUAL_SIDE) -> Shape:
    """Return a tile near a square of this side, in whole steps. Narrow pictures get a long one."""
    longest = max(side, min(2 * side, side * side // min(size[:2])))
    return tuple(-(-min(each, longest) // SIDE_STEP) * SIDE_STEP for each in size[:2])


def zoomed_size(size: Shape, zoom: Zoom | None, tile: Shape) -> Shape:
    """Return the height and width at which the network sees a picture of this size."""
    if zoom == "fit":
        return tile[:2]
    return tuple(max(1, round(side * (zoom or 1))) for side in size[:2])


def starts(length: int, tile: int, overlap: int = 0) -> list[int]:
    """Return the even starts of the fewest tiles that cover a length with at least this overlap."""
    spare = max(0, length - tile)
    gaps = -(-spare // (tile - overlap))
    return [spare * index // max(gaps, 1) for index in range(gaps + 1)]


def fade_of(tile: int) -> int:
    """Return the number of pixels over which one tile's answer gives way to the next one's."""
    return min(tile // 4, WIDEST_FADE)


class Span(NamedTuple):
    """The stretch that one tile predicts along one axis, in pixels of the zoomed picture."""

    start: int
    """The tile's first pixel."""
    first: int
    """The pixel at which this tile begins to fade in."""
    last: int
    """The pixel at which the next tile begins to fade in."""
    end: int
    """The pixel at which this tile has faded out."""


def spans(length: int, tile: int) -> list[Span]:
    """Return the tiles along one axis. Each fade lies in the middle of an overlap."""
    fade = fade_of(tile)
    places = starts(length, tile, fade)
    fades = [(before + after + tile - fade) // 2 for before, after in pairwise(places)]
    ends = [*(first + fade for first in fades), length]
    return list(map(Span, places, [0, *fades], [*fades, length], ends))


def cut(pixels: Array, top: int, left: int, tile: Shape, fill: int | None = None) -> Array:
    """Cut a tile, which beyond the picture holds `fill` or else the picture's mirror image."""
    piece = pixels[top : top + tile[0], left : left + tile[1]]
    if piece.shape[:2] == tile[:2]:
        return piece
    widths = [(0, tile[0] - piece.shape[0]), (0, tile[1] - piece.shape[1]), (0, 0)][: piece.ndim]
    if fill is None:
        return np.pad(piece, widths, "symmetric")
    return np.pad(piece, widths, constant_values=fill)

"""Training tiles for a detector: parts of pictures, rescaled, mirrored and set side by side.

This is YOLOv4's mosaic augmentation (Bochkovskiy et al., 2020), except that one picture stays as
whole as the tile allows, and the others only fill what it leaves. Large objects then stay whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.boxes.boxes import Boxes, areas
from cnnctl.data.images.pictures import PictureRule, resize_pixels
from cnnctl.tasks.tiling.zoomed import ZoomedPictures

GREY = 114
MIN_VISIBLE = 0.3
"""An object with less than this share inside a tile is neither to be found nor background."""
AIMED_SHARE = 0.8
"""The share of crops that are put around an object, which chance seldom meets in large pictures."""
MAX_STRETCH = 1.25
"""The height and the width are rescaled by factors that differ by at most this much."""
MIN_PIECE = 8


class Piece(NamedTuple):
    """A rectangle of a picture, and the rectangle of a tile that shows it. Pairs are (y, x)."""

    picture: int
    start: Array
    size: Array
    tile_start: Array
    tile_size: Array
    mirror: tuple[int, int] = (1, 1)
    """Each is -1 if the piece is mirrored along that axis."""


@dataclass(frozen=True)
class Mosaics:
    """Plans and renders the tiles of some pictures."""

    pictures: ZoomedPictures
    boxes: Sequence[Boxes]
    """Each picture's objects, at its zoom."""

    @property
    def rule(self) -> PictureRule:
        """The shape and the type of a tile."""
        return self.pictures.rule

    def plan(
        self,
        picture: int,
        mirror: tuple[int, int],
        jitter: float,
        random: np.random.Generator,
    ) -> list[Piece]:
        """Return a tile of this picture, rescaled by up to `jitter` either way, among others."""
        tile = np.array(self.rule.shape[:2])
        scale = random_scale(jitter, random)
        seam = np.minimum(self.pictures.sizes[picture] * scale, tile).astype(int).clip(1)
        pieces: list[Piece] = []
        for quarter in product((False, True), repeat=2):
            start, size = np.where(quarter, seam, 0), np.where(quarter, tile - seam, seam)
            if pieces and size.min() < MIN_PIECE:
                continue
            source = int(random.integers(len(self.boxes))) if pieces else picture
            pieces.append(self._piece(source, start, size, scale, random)._replace(mirror=mirror))
        # The first picture may be in any corner.
        turned = random.random(2) < 0.5
        starts = (np.where(turned, tile - p.tile_start - p.tile_size, p.tile_start) for p in pieces)
        return [p._replace(tile_start=start) for p, start in zip(pieces, starts, strict=True)]

    def _piece(
        self,
        picture: int,
        tile_start: Array,
        tile_size: Array,
        scale: Array,
        random: np.random.Generator,
    ) -> Piece:
        """Return a random crop of a picture that fills a rectangle of the tile at this scale."""
        whole, corners = np.array(self.pictures.sizes[picture]), self.boxes[picture].corners
        scale = scale * max(1, *(tile_size / (whole * scale)))
        size = np.minimum(np.rint(tile_size / scale).astype(int).clip(1), whole)
        start = random.random(2) * (whole - size)
        if len(corners) and random.random() < AIMED_SHARE:
            near, far = random.choice(corners).reshape(2, 2)[:, ::-1]
            start = near + random.random(2) * (far - size - near)
        return Piece(picture, start.clip(0, whole - size).astype(int), size, tile_start, tile_size)

    def render(self, pieces: Sequence[Piece]) -> Array:
        """Return a tile's pixels."""
        tile = np.full(self.rule.shape, GREY, self.rule.dtype)
        for piece in pieces:
            pixels = self.pictures[piece.picture][_slices(piece.start, piece.size)]
            if (piece.size != piece.tile_size).any():
                shape = (*piece.tile_size.tolist(), self.rule.shape[2])
                pixels = resize_pixels(pixels, replace(self.rule, shape=shape))
            down, across = piece.mirror
            tile[_slices(piece.tile_start, piece.tile_size)] = pixels[::down, ::across]
        return tile

    def objects(self, pieces: Sequence[Piece]) -> Boxes:
        """Return the boxes in a tile, cut at the edges of their pieces."""
        return Boxes.joined([self._objects_in(piece) for piece in pieces])

    def _objects_in(self, piece: Piece) -> Boxes:
        cut = visible_part(self.boxes[piece.picture].moved(shift=-piece.start[::-1]), piece.size)
        scale = piece.tile_size / piece.size * piece.mirror
        shift = piece.tile_start + piece.tile_size * (scale < 0)
        return cut.moved(scale[::-1], shift[::-1])


def random_scale(jitter: float, random: np.random.Generator) -> Array:
    """Return a factor for the height and a like one for the width, of up to `jitter` either way."""
    stretch = min(jitter, MAX_STRETCH) ** random.uniform(-0.5, 0.5, 2)
    return np.asarray(jitter ** random.uniform(-1, 1) * stretch)


def visible_part(boxes: Boxes, size: Array) -> Boxes:
    """Return the boxes cut to a picture of this height and width, ignoring those mostly outside."""
    cut = boxes.clipped(*size)
    visible = areas(cut.corners) / np.maximum(areas(boxes.corners), 1e-9)
    return replace(cut, ignored=cut.ignored | (visible < MIN_VISIBLE)).select(visible > 0)


def _slices(start: Array, size: Array) -> tuple[slice, ...]:
    return tuple(map(slice, start, start + size))

"""Segmenting a picture of any size, in overlapping tiles that fade into each other.

Only the rows beneath one row of tiles are held, and of probabilities only the strip in which the
next row fades in. How many tiles run at once changes no answer but by rounding.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.augment import mirrors
from cnnctl.data.tiles.geometry import Span, cut, fade_of, spans
from cnnctl.data.tiles.pictures import Picture
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, Predictor
from cnnctl.inference.spec import Model

MAX_TILES = 16
VALUES_AT_ONCE = 1 << 20

Observer = Callable[[tuple[slice, slice], Array, Array], None]
"""Is given a block's place in the picture, its probabilities, and its classes."""


class Axis(NamedTuple):
    """How the picture's own pixels along one axis read the zoomed ones that a tile finishes."""

    own: slice
    below: Array
    share: Array | None
    """Of the pixel after that; None where the picture is not zoomed."""

    def read(self, values: Array, axis: int, some: slice = slice(None)) -> Array:
        below = self.below[some]
        if self.share is None:
            return values[(slice(None),) * axis + (slice(below[0], below[-1] + 1),)]
        before, after = values.take(below, axis), values.take(below + 1, axis, mode="clip")
        return _blend(before, after, self.share[some], axis)


class Tiler:
    def __init__(
        self, model: Model, backend: Backend, tta: bool = False, memory: int = DEFAULT_MAX_MEMORY
    ) -> None:
        self.model, self.memory, self._predictor = model, memory, Predictor(model, backend)
        self._shape = model.spec.network.output_shape
        self._mirrors = mirrors(model.spec.augment) if tta else [(1, 1)]
        if tta and len(self._mirrors) == 1:
            raise InputError(
                "the model records no flips to average over; remove it, or train with `flip` in "
                "data.augment",
                place="--tta",
            )

    def mask(self, picture: Picture, observe: Observer | None = None) -> Array:
        """The uint8 index of each pixel's class, at the picture's own size."""
        return np.concatenate(list(self.bands(picture, observe)))

    def probabilities(self, picture: Picture) -> Array:
        """Float32 [height, width, classes]."""
        whole = np.empty((*picture.size, self._shape[2]), np.float32)
        self.mask(picture, lambda place, values, _: whole.__setitem__(place, values))
        return whole

    def bands(self, picture: Picture, observe: Observer | None = None) -> Iterator[Array]:
        """The mask, some rows at a time from the top."""
        downs, acrosses = map(spans, picture.zoomed, self._shape)
        rows = _axes(downs, picture.size[0], picture.zoomed[0])
        columns = _axes(acrosses, picture.size[1], picture.zoomed[1])
        fade, classes = fade_of(self._shape[0]), self._shape[2]
        strip = np.empty((fade if downs[1:] else 0, picture.zoomed[1], classes), np.float32)
        for down, row in zip(downs, rows, strict=True):
            band = np.empty((len(row.below), picture.size[1]), np.uint8)
            blocks = self._finished(picture, down, acrosses, strip)
            for column, block in zip(columns, blocks, strict=True):
                for some, values in _at_own_size(block, row, column):
                    chosen = band[some, column.own] = values.argmax(axis=2)
                    if observe:
                        top = row.own.start + some.start
                        observe((slice(top, top + len(values)), column.own), values, chosen)
            if len(band):
                yield band

    def _finished(
        self, picture: Picture, down: Span, acrosses: list[Span], strip: Array
    ) -> Iterator[Array]:
        """For each tile of a row, the probabilities from its `first` to its `last`, inclusive.

        A fade starts from nothing, so that pixel is final too, and resizing can read it.
        """
        rising_down, rising_across = (_rising(fade_of(side)) for side in self._shape[:2])
        height, tiles = down.last - down.first, self._tiles(picture, down, acrosses, strip.nbytes)
        fading = np.empty(0)
        for across, tile in zip(acrosses, tiles, strict=True):
            width = across.last - across.first
            block = tile[down.first - down.start : down.end - down.start]
            block = block[:, across.first - across.start : across.end - across.start]
            if across is not acrosses[0]:
                _blend(fading, block[:, : len(rising_across)], rising_across, 1)
            fading, block = block[:, width:].copy(), block[:, : width + 1]
            above = strip[:, across.first : across.last + 1]
            if down.start:
                _blend(above, block[: len(rising_down)], rising_down, 0)
            if len(block) > height:
                above[:, :width] = block[height:, :width]
            yield block[: height + 1]

    def _tiles(
        self, picture: Picture, down: Span, acrosses: list[Span], held: int
    ) -> Iterator[Array]:
        """The network's probabilities for each tile of a row."""
        pixels = picture.rows(down.start, down.start + self._shape[0])
        tile_bytes = 2 * pixels.itemsize * self._shape[0] * self._shape[1] * pixels.shape[2]
        # Half is for reading and writing, and a step of budgets spares planning for each picture.
        budget = max(0, self.memory // 2 - held) >> 24 << 24
        count = min(MAX_TILES, self._predictor.rows_within(budget, tile_bytes, len(acrosses)))
        for first in range(0, len(acrosses), count):
            some = acrosses[first : first + count]
            tiles = np.stack([cut(pixels, 0, each.start, self._shape) for each in some])
            total, *others = (self._run(tiles, *way) for way in self._mirrors)
            if others:
                total = (total + sum(others)) / len(self._mirrors)
            if not np.isfinite(total.max()):
                raise InputError(
                    "has values so large that the model's outputs overflow; check its units",
                    file=picture.name,
                )
            yield from total

    def _run(self, tiles: Array, down: int, across: int) -> Array:
        outputs = self._predictor.run(tiles[:, ::down, ::across])
        return outputs.reshape(len(tiles), *self._shape)[:, ::down, ::across]


def _rising(length: int) -> Array:
    """From 0 towards 1, gently at both ends, where one of two tiles sees least."""
    return np.square(np.sin(np.pi / 2 * np.arange(length, dtype=np.float32) / max(length, 1)))


def _blend(before: Array, after: Array, share: Array, axis: int) -> Array:
    """Overwrites `after`, of which the blend has this `share` along an axis."""
    after -= before
    after *= share.reshape(-1, *[1] * (2 - axis))
    after += before
    return after


def _axes(tiles: list[Span], own: int, zoomed: int) -> list[Axis]:
    places = ((np.arange(own) + 0.5) * zoomed / own - 0.5).clip(0, zoomed - 1)
    axes = []
    for tile in tiles:
        some = slice(*places.searchsorted([tile.first, tile.last]).tolist())
        below, share = np.divmod(places[some] - tile.first, 1)
        axes.append(
            Axis(some, below.astype(int), None if own == zoomed else share.astype(np.float32))
        )
    return axes


def _at_own_size(block: Array, row: Axis, column: Axis) -> Iterator[tuple[slice, Array]]:
    """A few rows at a time, since a picture can be far larger than the network sees it."""
    if len(column.below):
        step = max(1, VALUES_AT_ONCE // (len(column.below) * block.shape[2]))
        for top in range(0, len(row.below), step):
            some = slice(top, top + step)
            yield some, column.read(row.read(block, 0, some), 1)

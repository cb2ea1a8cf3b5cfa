"""Segmenting a picture of any size, in overlapping tiles that fade into each other.

The picture is first resized by the model's zoom factor, and the result is resized back. Memory
holds only the pixels under one row of tiles, and the probabilities that the next row blends with.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.augment import mirrors_to_average
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.predictor import BYTES_PER_OUTPUT, DEFAULT_MAX_MEMORY, OVERFLOW
from cnnctl.inference.spec import Model
from cnnctl.network.network import OUTPUT
from cnnctl.tasks.tiling.geometry import Span, cut, fade_of, spans
from cnnctl.tasks.tiling.pictures import Picture

MAX_TILES = 16
VALUES_AT_ONCE = 1 << 20

Observer = Callable[[tuple[slice, slice], Array, Array], None]
"""A function that is given each block's place in the picture, its probabilities and classes."""


class Resampling(NamedTuple):
    """How the picture's own pixels along one axis read the zoomed ones that a tile finishes."""

    own: slice
    below: Array
    """The zoomed pixel at or before the centre of each of those pixels."""
    share: Array | None
    """The weight of the zoomed pixel after that one; None where the picture is not zoomed."""

    def read(self, values: Array, axis: int, some: slice = slice(None)) -> Array:
        below = self.below[some]
        if self.share is None:
            return values[(slice(None),) * axis + (slice(below[0], below[-1] + 1),)]
        before, after = values.take(below, axis), values.take(below + 1, axis, mode="clip")
        return _blend(before, after, self.share[some], axis)


class Tiler:
    """Runs a model over the tiles of a picture, and blends their probabilities."""

    def __init__(self, model: Model, backend: Backend, tta: bool = False) -> None:
        self.forward = ForwardPass(
            model, backend, bytes_per_output=BYTES_PER_OUTPUT, shares_weights=True
        )
        self.memory = DEFAULT_MAX_MEMORY
        self._shape = model.spec.network.output_shape
        coding = model.spec.targets.masks
        self._borders = coding.borders if coding else []
        self._classes = np.array(coding.channel_classes if coding else [], np.uint8)
        self._mirrors = mirrors_to_average(model.spec.augment) if tta else [(1, 1)]

    def bands(self, picture: Picture, observe: Observer | None = None) -> Iterator[Array]:
        """Yield the mask at the picture's own size, some rows at a time.

        Each pixel has a uint8 channel: its class, or that class's border. `classes` tells which.
        """
        downs, acrosses = map(spans, picture.zoomed, self._shape)
        rows = _resamplings(downs, picture.size[0], picture.zoomed[0])
        columns = _resamplings(acrosses, picture.size[1], picture.zoomed[1])
        fade, classes = fade_of(self._shape[0]), self._shape[2]
        strip = np.empty((fade if downs[1:] else 0, picture.zoomed[1], classes), np.float32)
        for down, row in zip(downs, rows, strict=True):
            band = np.empty((len(row.below), picture.size[1]), np.uint8)
            blocks = self._finished(picture, down, acrosses, strip)
            for column, block in zip(columns, blocks, strict=True):
                for some, values in _at_own_size(block, row, column):
                    probabilities, chosen, band[some, column.own] = self._decide(values)
                    if observe:
                        top = row.own.start + some.start
                        observe((slice(top, top + len(values)), column.own), probabilities, chosen)
            if len(band):
                yield band

    def classes(self, band: Array) -> Array:
        """Return the class of each pixel of a band."""
        return self._classes[band] if self._borders else band

    def _decide(self, values: Array) -> tuple[Array, Array, Array]:
        """Return each pixel's class probabilities, in which borders count, class and channel."""
        if not self._borders:
            chosen = values.argmax(axis=2)
            return values, chosen, chosen
        count = len(self._classes) - len(self._borders)
        probabilities = values[..., :count].copy()
        probabilities[..., self._borders] += values[..., count:]
        chosen = probabilities.argmax(axis=2)
        channels = chosen.copy()
        for channel, label in enumerate(self._borders, count):
            channels[(chosen == label) & (values[..., channel] > values[..., label])] = channel
        return probabilities, chosen, channels

    def _finished(
        self, picture: Picture, down: Span, acrosses: list[Span], strip: Array
    ) -> Iterator[Array]:
        """Yield for each tile of a row its blended probabilities, from `first` to `last` inclusive.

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
        """Yield the network's probabilities for each tile of a row."""
        pixels = picture.rows(down.start, down.start + self._shape[0])
        tile_bytes = 2 * pixels.itemsize * self._shape[0] * self._shape[1] * pixels.shape[2]
        # Half is for reading and writing. Rounding to 16 MB spares a new plan for each picture.
        budget = max(0, self.memory // 2 - held) >> 24 << 24
        count = min(MAX_TILES, self.forward.rows_within(budget, tile_bytes)) if acrosses[1:] else 1
        for first in range(0, len(acrosses), count):
            some = acrosses[first : first + count]
            tiles = np.stack([cut(pixels, 0, each.start, self._shape) for each in some])
            total, *others = (self._run(tiles, *way) for way in self._mirrors)
            if others:
                total = (total + sum(others)) / len(self._mirrors)
            if not np.isfinite(total.max()):
                raise InputError(OVERFLOW, file=picture.name)
            yield from total

    def _run(self, tiles: Array, down: int, across: int) -> Array:
        """Return the probabilities for tiles that the network sees mirrored by ±1 each way."""
        outputs = self.forward.run(tiles[:, ::down, ::across])[OUTPUT].copy()
        return outputs.reshape(len(tiles), *self._shape)[:, ::down, ::across]


def _rising(length: int) -> Array:
    """Return weights that rise from 0 to 1, gently at the ends, where one tile sees least."""
    return np.square(np.sin(np.pi / 2 * np.arange(length, dtype=np.float32) / max(length, 1)))


def _blend(before: Array, after: Array, share: Array, axis: int) -> Array:
    """Blend `before` into `after`, which keeps this `share` at each place along an axis."""
    after -= before
    after *= share.reshape(-1, *[1] * (2 - axis))
    after += before
    return after


def _resamplings(tiles: list[Span], own: int, zoomed: int) -> list[Resampling]:
    """Return how each tile along one axis is resized from the zoomed length to the own one."""
    places = ((np.arange(own) + 0.5) * zoomed / own - 0.5).clip(0, zoomed - 1)
    found = []
    for tile in tiles:
        some = slice(*places.searchsorted([tile.first, tile.last]).tolist())
        below, share = np.divmod(places[some] - tile.first, 1)
        weights = None if own == zoomed else share.astype(np.float32)
        found.append(Resampling(some, below.astype(int), weights))
    return found


def _at_own_size(
    block: Array, row: Resampling, column: Resampling
) -> Iterator[tuple[slice, Array]]:
    """Resize a block a few rows at a time, as a picture can be far larger than when zoomed."""
    if len(column.below):
        step = max(1, VALUES_AT_ONCE // (len(column.below) * block.shape[2]))
        for top in range(0, len(row.below), step):
            some = slice(top, top + step)
            yield some, column.read(row.read(block, 0, some), 1)

"""Reading a picture of any size a few rows at a time, in little memory.

A `PictureRule` gives the size and channels to decode to. A large picture is first spooled, which
means decoded into memory-mapped temporary files. Gaps are pixels without a value, such as NaN.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.images.in_memory import PictureSource
from cnnctl.data.images.picture_files import read_header, reading
from cnnctl.data.images.pictures import (
    PictureRule,
    decode,
    image_pixels,
    raster_pixels,
    wanted_bands,
)
from cnnctl.data.images.raster import FIRST_SIDEWAYS, Level, Raster, find_gaps, upright
from cnnctl.data.images.spooling import SpooledPicture, spool

MAX_WHOLE_PIXELS = 1 << 22
"""A picture with more pixels than this is decoded into temporary files."""
PIXELS_AT_ONCE = 1 << 20
SAMPLED_PIXELS = 1 << 19


class PictureRows:
    """A picture that is stretched to a rule's shape, and whose rows can be read in any order.

    `rows(top, bottom)` equals `decode(source, rule)[0][top:bottom]`. For a large picture, resized
    values may differ from that by one, and gaps take the mean of a sample of its pixels.
    """

    def __init__(self, source: PictureSource, rule: PictureRule) -> None:
        assert rule.resize == "stretch"
        self.rule = rule
        self.level: Level | None
        """The picture's value range, if it has more than 8 bits."""
        self._pixels: Array | _LargePicture
        header = read_header(source)
        if max(math.prod(header.size), math.prod(rule.shape[:2])) > MAX_WHOLE_PIXELS:
            with reading(source) as file:
                if spooled := spool(file, rule):
                    self._pixels = _LargePicture(spooled, header.orientation, rule)
                    self.level = self._pixels.level
                    return
        self._pixels, self.level = decode(source, rule)

    def rows(self, top: int, bottom: int) -> Array:
        """Return [rows, width, channels]. As in a slice, `bottom` may lie beyond the picture."""
        if isinstance(self._pixels, _LargePicture):
            return self._pixels.rows(top, min(bottom, self.rule.shape[0]))
        return self._pixels[top:bottom]


class _LargePicture:
    """Converts and resizes a spooled picture a band of rows at a time."""

    def __init__(self, spooled: SpooledPicture, orientation: int, rule: PictureRule) -> None:
        self._spooled = spooled
        self._rule = rule
        self._planes = [upright(plane, orientation) for plane in spooled.planes]
        self._is_sideways = orientation >= FIRST_SIDEWAYS
        self._height, self._width = self._planes[0].shape[:2]
        self.level: Level | None = None
        # What depends on the whole picture is settled once, so that all bands are treated alike.
        whole = spooled.assemble(self._cut(0, 1))
        if not isinstance(whole, Raster):
            # Converting one row raises any error now, and not halfway through the picture.
            image_pixels(whole, replace(rule, shape=(1, 1, rule.shape[2])))
            return
        if whole.values.dtype != np.uint8 or whole.bands > whole.shown:
            whole = replace(whole, values=np.concatenate(list(self._sample()))[None])
        self._gaps = find_gaps(whole.values, whole.no_data)
        self._whole = wanted_bands(self._gaps.fill(whole) if self._gaps else whole, rule)
        self.level = self._whole.level()

    def rows(self, top: int, bottom: int) -> Array:
        rule = self._rule
        pixels = np.empty((max(0, bottom - top), *rule.shape[1:]), rule.dtype)
        scale = self._height / rule.shape[0]
        margin = 0 if scale == 1 else math.ceil(scale) + 1  # The filter reads this far.
        step = max(1, int(PIXELS_AT_ONCE / max(self._width * scale, rule.shape[1])))
        for first in range(top, bottom, step):
            last = min(first + step, bottom)
            start = max(0, math.floor(first * scale) - margin)
            end = min(self._height, math.ceil(last * scale) + margin)
            window = (first * scale - start, min(last * scale, end) - start)
            band = replace(rule, shape=(last - first, *rule.shape[1:]), window=window)
            pixels[first - top : last - top] = self._converted(self._cut(start, end), band)
        return pixels

    def _converted(self, planes: list[Array], rule: PictureRule) -> Array:
        piece = self._spooled.assemble(planes)
        if not isinstance(piece, Raster):
            return image_pixels(piece, rule)
        values = (self._gaps.fill(piece) if self._gaps else piece).values
        piece = replace(self._whole, values=values[..., : self._whole.bands])
        return raster_pixels(piece, self.level, self._whole.opaque, rule)

    def _cut(self, top: int, bottom: int) -> list[Array]:
        """Copy some rows of each plane out of the mapped files."""
        pieces = [np.empty(each[top:bottom].shape, each.dtype) for each in self._planes]
        # The rows of a sideways picture cross the whole file, so they are gathered bit by bit.
        step = max(1, 4 * PIXELS_AT_ONCE // self._height) if self._is_sideways else self._width
        for left in range(0, self._width, step):
            for piece, plane in zip(pieces, self._planes, strict=True):
                piece[:, left : left + step] = plane[top:bottom, left : left + step]
            self._spooled.files.drop_pages()
        return pieces

    def _sample(self) -> Iterator[Array]:
        """Yield [pixels, bands] from all over the picture, including its extremes and any NaN."""
        planes = self._spooled.planes
        height, width = planes[0].shape[:2]
        step = max(1, PIXELS_AT_ONCE // width)
        stride = height * width // SAMPLED_PIXELS | 1  # An odd stride avoids regular patterns.
        for top in range(0, height, step):
            piece = self._spooled.assemble([plane[top : top + step].copy() for plane in planes])
            self._spooled.files.drop_pages()
            assert isinstance(piece, Raster)
            pixels = piece.values.reshape(-1, piece.bands)
            yield pixels[::stride].copy()
            extremes = (np.fmin, np.fmax, np.minimum)
            yield np.array([[each.reduce(band) for band in pixels.T] for each in extremes])

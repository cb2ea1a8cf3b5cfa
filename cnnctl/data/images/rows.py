"""A picture of any size as bands of rows, in little memory."""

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
from cnnctl.data.images.raster import FIRST_SIDEWAYS, Level, Raster, find_gaps, level_of, upright
from cnnctl.data.images.scratch import Scratch
from cnnctl.data.images.spooling import Spooled, spool

MAX_WHOLE_PIXELS = 1 << 22
PIXELS_AT_ONCE = 1 << 20
SAMPLED_PIXELS = 1 << 19


class PictureRows:
    """`rows(top, bottom)` is `pictures.decode(path, rule)[0][top:bottom]`, in any order.

    The rule's shape is the size to stretch the picture to: its own, which `headers.read_header`
    tells without decoding, or any other. A large picture is decoded once, into a temporary file
    that lasts as long as this object. Its resized values may differ from `decode`'s by one, and
    its gaps take the mean of a sample of its pixels.
    """

    level: Level | None
    """As `decode` gives it."""

    def __init__(self, path: PictureSource, rule: PictureRule) -> None:
        assert rule.resize == "stretch"
        self.rule, header = rule, read_header(path)
        self._pixels: Array | _Spool
        if max(math.prod(header.size), math.prod(rule.shape[:2])) > MAX_WHOLE_PIXELS:
            scratch = Scratch()
            with reading(path) as file:
                if spooled := spool(file, rule, scratch):
                    self._pixels = _Spool(spooled, header.orientation, rule, scratch)
                    self.level = self._pixels.level
                    return
        self._pixels, self.level = decode(path, rule)

    def rows(self, top: int, bottom: int) -> Array:
        """[rows, width, channels]; as in a slice, `bottom` may lie beyond the picture."""
        if isinstance(self._pixels, _Spool):
            return self._pixels.rows(top, min(bottom, self.rule.shape[0]))
        return self._pixels[top:bottom]


class _Spool:
    def __init__(
        self, spooled: Spooled, orientation: int, rule: PictureRule, scratch: Scratch
    ) -> None:
        self._planes = [upright(plane, orientation) for plane in spooled.planes]
        self._picture, self._rule, self._scratch = spooled.picture, rule, scratch
        self._is_sideways = orientation >= FIRST_SIDEWAYS
        self._height, self._width = self._planes[0].shape[:2]
        self.level: Level | None = None
        # What depends on the whole picture is settled once, so that all bands are treated alike.
        whole = self._picture(self._cut(0, 1))
        if not isinstance(whole, Raster):
            image_pixels(whole, replace(rule, shape=(1, 1, rule.shape[2])))  # to fail early
            return
        if whole.values.dtype != np.uint8 or whole.bands > whole.shown:
            whole = replace(whole, values=np.concatenate(list(self._sample(spooled)))[None])
        self._gaps = find_gaps(whole.values, whole.no_data)
        self._whole = wanted_bands(self._gaps.fill(whole) if self._gaps else whole, rule)
        self.level = level_of(self._whole.values[..., : self._whole.shown or None], self._whole)

    def rows(self, top: int, bottom: int) -> Array:
        rule = self._rule
        pixels = np.empty((max(0, bottom - top), *rule.shape[1:]), rule.dtype)
        scale = self._height / rule.shape[0]
        reach = 0 if scale == 1 else math.ceil(scale) + 1
        step = max(1, int(PIXELS_AT_ONCE / max(self._width * scale, rule.shape[1])))
        for first in range(top, bottom, step):
            last = min(first + step, bottom)
            start = max(0, math.floor(first * scale) - reach)
            end = min(self._height, math.ceil(last * scale) + reach)
            window = (first * scale - start, min(last * scale, end) - start)
            band = replace(rule, shape=(last - first, *rule.shape[1:]), window=window)
            pixels[first - top : last - top] = self._converted(self._cut(start, end), band)
        return pixels

    def _converted(self, planes: list[Array], rule: PictureRule) -> Array:
        piece = self._picture(planes)
        if not isinstance(piece, Raster):
            return image_pixels(piece, rule)
        values = (self._gaps.fill(piece) if self._gaps else piece).values
        piece = replace(self._whole, values=values[..., : self._whole.bands])
        return raster_pixels(piece, self.level, self._whole.opaque, rule)

    def _cut(self, top: int, bottom: int) -> list[Array]:
        pieces = [np.empty(each[top:bottom].shape, each.dtype) for each in self._planes]
        # The rows of a sideways picture cross the whole file, so they are gathered bit by bit.
        step = max(1, 4 * PIXELS_AT_ONCE // self._height) if self._is_sideways else self._width
        for left in range(0, self._width, step):
            for piece, plane in zip(pieces, self._planes, strict=True):
                piece[:, left : left + step] = plane[top:bottom, left : left + step]
            self._scratch.drop_pages()
        return pieces

    def _sample(self, spooled: Spooled) -> Iterator[Array]:
        """[pixels, bands] from all over the picture, with its extremes and any NaN."""
        height, width = spooled.planes[0].shape[:2]
        step, stride = max(1, PIXELS_AT_ONCE // width), height * width // SAMPLED_PIXELS | 1
        for top in range(0, height, step):
            piece = self._picture([plane[top : top + step].copy() for plane in spooled.planes])
            self._scratch.drop_pages()
            assert isinstance(piece, Raster)
            pixels = piece.values.reshape(-1, piece.bands)
            yield pixels[::stride].copy()
            extremes = (np.fmin, np.fmax, np.minimum)
            yield np.array([[each.reduce(band) for band in pixels.T] for each in extremes])

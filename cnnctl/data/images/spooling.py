"""Decoding a very large picture into temporary files, from which bands of rows can be cut."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array
from cnnctl.data.images import png
from cnnctl.data.images.picture_files import deep_raster, is_tiff, open_image
from cnnctl.data.images.pictures import PictureRule, draft
from cnnctl.data.images.raster import Raster
from cnnctl.data.images.scratch import Scratch

SPOOLED_FORMATS = ("JPEG", "MPO", "PNG", "BMP")
HELD_AS = {
    "1": "L",
    "L": "L",
    "P": "P",
    "LA": "RGBA",
    "RGB": "RGBX",
    "RGBA": "RGBA",
    "CMYK": "CMYK",
}
"""For each of Pillow's modes, one with as many bytes to a pixel that can lie in a buffer."""


@dataclass(frozen=True)
class Spooled:
    planes: list[Array]
    """Each is [height, width, ...], lying as the file does."""
    picture: Callable[[list[Array]], Image.Image | Raster]
    """Of the same piece of each plane. A raster's gaps are not yet filled."""


def spool(file: IO[bytes], rule: PictureRule, scratch: Scratch) -> Spooled | None:
    """None for a file whose decoder keeps the whole picture to itself."""
    if is_tiff(file):
        return _spool_tiff(file, scratch)
    image = open_image(file)
    if image.format == "PNG" and png.depth_of(file) == 16:
        return _spool_deep_png(file, image, scratch)
    if image.format not in SPOOLED_FORMATS or image.mode not in HELD_AS:
        return None
    draft(image, rule)
    mode = HELD_AS[image.mode]
    pixels = scratch.array((image.height, image.width, len(mode)), np.uint8)
    # Pillow decodes into the memory that an image already has.
    image.im = Image.frombuffer(mode, image.size, pixels, "raw", mode, 0, 1).im
    scratch.fill(image.load)
    return Spooled([pixels], partial(_piece_of, image))


def _piece_of(image: Image.Image, planes: list[Array]) -> Image.Image:
    pixels = planes[0][..., ::3] if image.mode == "LA" else planes[0]
    layout = {"1": "1;8", "RGB": "RGBX"}.get(image.mode, image.mode)
    piece = Image.frombytes(image.mode, pixels.shape[1::-1], pixels.tobytes(), "raw", layout)
    if image.mode == "P":
        piece.putpalette(image.getpalette() or [])
    piece.info = dict(image.info)
    return piece


def _spool_deep_png(file: IO[bytes], image: Image.Image, scratch: Scratch) -> Spooled:
    if image.mode == "I;16":
        values = scratch.array((image.height, image.width, 1), "<u2")
        image.im = Image.frombuffer("I;16", image.size, values, "raw", "I;16", 0, 1).im
        scratch.fill(image.load)
    else:
        from imagecodecs import png_decode

        channels = png.channels_of(file) + ("transparency" in image.info)
        values = scratch.array((image.height, image.width, channels), np.uint16)
        data = file.getvalue() if isinstance(file, io.BytesIO) else scratch.map(file)
        scratch.fill(partial(png_decode, data, out=values))
    return Spooled([values], lambda planes: deep_raster(planes[0], image))


def _spool_tiff(file: IO[bytes], scratch: Scratch) -> Spooled | None:
    from cnnctl.data.images.tiff import Tiff

    tiff = Tiff(file)
    if tiff.needs_libtiff:
        return None
    planes: list[Array] = []
    scratch.fill(lambda: planes.extend(tiff.planes(scratch.array)))
    return Spooled(planes, tiff.picture)

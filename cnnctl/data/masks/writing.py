"""Writing class indices as a PNG that looks as the user's own masks do.

A `MaskCoding` says how those were saved, and lists the value or colour (the mark) of each class.
"""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.files import replace_atomically
from cnnctl.data.images import png
from cnnctl.data.masks.coding import MaskCoding, key_of, rgba_of
from cnnctl.data.masks.mask import Size

ROWS_AT_ONCE = 64
STAMP = png.chunk(b"prED")
"""This chunk marks a predicted mask. Its last capital tells editors to drop it on saving."""


def is_predicted(path: Path) -> bool:
    """Return whether a file is a predicted mask that nobody has corrected since."""
    try:
        with path.open("rb") as file:
            file.seek(len(png.start(1, 1, 8, png.GREY)))
            return file.read(len(STAMP)) == STAMP
    except OSError:
        return False


def write_mask_bands(path: Path, size: Size, bands: Iterable[Array], coding: MaskCoding) -> None:
    """Write a mask's PNG file from bands of rows, as `mask_png` takes them."""
    with replace_atomically(path) as file:
        file.writelines(mask_png(size, bands, coding))


def mask_png(size: Size, bands: Iterable[Array], coding: MaskCoding) -> Iterator[bytes]:
    """Yield the bytes of a PNG, given bands of whole rows of class indices from the top down."""
    table, depth, colour_type = _pixels_of(coding)
    # Pillow cannot be used, since it holds the whole picture at 4 bytes for a pixel of colour.
    packer = zlib.compressobj(3)
    done = 0
    yield png.start(size[1], size[0], depth, colour_type) + STAMP + _palette_chunks(coding)
    for band in bands:
        assert band.shape[1] == size[1]
        done += len(band)
        for top in range(0, len(band), ROWS_AT_ONCE):
            pixels = table.take(band[top : top + ROWS_AT_ONCE], axis=0)
            rows = pixels.reshape(len(pixels), -1).view(np.uint8)
            if data := packer.compress(png.lines(np.packbits(rows, 1) if depth == 1 else rows)):
                yield png.chunk(b"IDAT", data)
    assert done == size[0]
    yield png.chunk(b"IDAT", packer.flush()) + png.chunk(b"IEND")


def _pixels_of(coding: MaskCoding) -> tuple[Array, int, int]:
    """Return the pixel value of each class, with the PNG's bit depth and colour type."""
    if coding.form == "colour":
        colours = np.array([rgba_of(mark) for mark in coding.marks], np.uint8)
        return (colours[:, :3], 8, png.RGB) if colours[:, 3].all() else (colours, 8, png.RGBA)
    values = np.array([key_of(mark) for mark in coding.marks])
    if values.max() > 255:
        return values.astype(">u2"), 16, png.GREY
    depth = 1 if coding.form == "bit" else 8
    return values.astype(np.uint8), depth, png.PALETTE if coding.palette else png.GREY


def _palette_chunks(coding: MaskCoding) -> bytes:
    if not coding.palette:
        return b""
    colours = np.full((256, 4), (0, 0, 0, 255), np.uint8)
    colours[[key_of(mark) for mark in coding.marks]] = [rgba_of(each) for each in coding.palette]
    alpha = b"" if colours[:, 3].all() else png.chunk(b"tRNS", colours[:, 3].tobytes())
    return png.chunk(b"PLTE", colours[:, :3].tobytes()) + alpha

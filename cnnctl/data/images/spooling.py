"""Decoding a very large picture into temporary files, from which bands of rows can be cut."""

import io
import math
import mmap
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import RunError
from cnnctl.data.images import png
from cnnctl.data.images.picture_files import deep_raster, is_tiff, open_image
from cnnctl.data.images.pictures import PictureRule, draft
from cnnctl.data.images.raster import Raster

SPOOLED_FORMATS = ("JPEG", "MPO", "PNG", "BMP")
BUFFER_MODES = {"1": "L", "LA": "RGBA", "RGB": "RGBX"} | {m: m for m in ("L", "P", "RGBA", "CMYK")}
"""This maps each Pillow mode to one of the same pixel size that can use an outside buffer."""
WRITE_BYTES = 1 << 20
DROP_INTERVAL_SECONDS = 0.005


class MappedFiles:
    """Arrays that are mapped from nameless temporary files.

    A mapped page counts as resident memory until it is dropped, which leaves it in its file.
    """

    def __init__(self) -> None:
        self._maps: list[mmap.mmap] = []

    def array(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Return a new array of zeros, whose file vanishes with it."""
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        try:
            with tempfile.TemporaryFile() as file:
                # The file is written out, since a disk that fills up under a map kills the process.
                for _ in range(0, size, WRITE_BYTES):
                    file.write(bytes(WRITE_BYTES))
                file.flush()
                return np.frombuffer(self.map(file, mmap.ACCESS_WRITE), dtype, count).reshape(shape)
        except OSError as error:
            raise RunError(
                f"cannot hold a decoded picture of {size / 1e6:,.0f} MB: {error.strerror}; set "
                "TMPDIR to a folder with room",
                file=tempfile.gettempdir(),
            ) from error

    def map(self, file: IO[bytes], access: int = mmap.ACCESS_READ) -> mmap.mmap:
        """Map a whole file, so that its pages are dropped with the others."""
        self._maps.append(mmap.mmap(file.fileno(), 0, access=access))
        return self._maps[-1]

    def drop_pages(self) -> None:
        """Give the mapped pages back to the system. They are read again when next used."""
        if sys.platform != "win32":  # Windows drops them by itself once memory is short.
            for each in list(self._maps):
                each.madvise(mmap.MADV_DONTNEED)

    def fill(self, decode: Callable[[], object]) -> None:
        """Run a decoder in a thread, and keep dropping the pages that it has written."""
        with ThreadPoolExecutor(1) as pool:
            decoding = pool.submit(decode)
            while not wait([decoding], DROP_INTERVAL_SECONDS).done:
                self.drop_pages()
        self.drop_pages()
        decoding.result()


@dataclass(frozen=True)
class SpooledPicture:
    """A picture's stored values in mapped files."""

    planes: list[Array]
    """Arrays of [height, width, ...], not yet turned upright. Only a TIFF can have several."""
    assemble: Callable[[list[Array]], Image.Image | Raster]
    """This makes a picture of the same piece of each plane, without filling any gaps."""
    files: MappedFiles


def spool(file: IO[bytes], rule: PictureRule) -> SpooledPicture | None:
    """Decode a picture into mapped files, or return None if its decoder cannot write to those."""
    files = MappedFiles()
    if is_tiff(file):
        from cnnctl.data.images.tiff import Tiff

        tiff = Tiff(file)
        if tiff.needs_libtiff:
            return None
        planes: list[Array] = []
        files.fill(lambda: planes.extend(tiff.planes(files.array)))
        return SpooledPicture(planes, tiff.picture, files)
    image = open_image(file)
    if image.format == "PNG" and png.depth_of(file) == 16:
        values = _spool_deep_png(file, image, files)
        return SpooledPicture([values], lambda planes: deep_raster(planes[0], image), files)
    if image.format not in SPOOLED_FORMATS or image.mode not in BUFFER_MODES:
        return None
    draft(image, rule)
    mode = BUFFER_MODES[image.mode]
    pixels = files.array((image.height, image.width, len(mode)), np.uint8)
    _load_into(pixels, image, mode, files)
    return SpooledPicture([pixels], partial(_piece_as_image, image), files)


def _load_into(buffer: Array, image: Image.Image, mode: str, files: MappedFiles) -> None:
    # Pillow decodes into the memory that an image already has.
    image.im = Image.frombuffer(mode, image.size, buffer, "raw", mode, 0, 1).im
    files.fill(image.load)


def _spool_deep_png(file: IO[bytes], image: Image.Image, files: MappedFiles) -> Array:
    """Decode a 16-bit PNG into a mapped file."""
    if image.mode == "I;16":
        values = files.array((image.height, image.width, 1), "<u2")
        _load_into(values, image, "I;16", files)
        return values
    from imagecodecs import png_decode

    channels = png.channels_of(file) + ("transparency" in image.info)
    values = files.array((image.height, image.width, channels), np.uint16)
    data = file.getvalue() if isinstance(file, io.BytesIO) else files.map(file)
    files.fill(partial(png_decode, data, out=values))
    return values


def _piece_as_image(whole: Image.Image, planes: list[Array]) -> Image.Image:
    """Return a piece of Pillow's buffer as an image with the mode and metadata of the whole."""
    pixels = planes[0][..., ::3] if whole.mode == "LA" else planes[0]
    layout = {"1": "1;8", "RGB": "RGBX"}.get(whole.mode, whole.mode)
    piece = Image.frombytes(whole.mode, pixels.shape[1::-1], pixels.tobytes(), "raw", layout)
    if whole.mode == "P":
        piece.putpalette(whole.getpalette() or [])
    piece.info = dict(whole.info)
    return piece

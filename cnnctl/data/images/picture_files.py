"""Opening an image file of any format, from the disk or from memory.

A deep picture has more than 8 bits per value. It is returned as a `Raster`, an array of bands (the
channels as stored). Gaps are pixels without a value, such as NaN.
"""

import io
import logging
import struct
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.data.images import png
from cnnctl.data.images.colour_spaces import add_colour_info, profile_of
from cnnctl.data.images.in_memory import PictureInMemory, PictureSource
from cnnctl.data.images.raster import DEEP_WHITE, Raster, turned_size, upright, with_gaps_filled
from cnnctl.data.scans.pictures import as_image_file, held_picture

MAX_PIXELS = 150_000_000
PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
"""Pillow's modes of more than 8 bits."""

# Pillow and libpng warn of odd metadata and of sizes below our own limit, which is only noise.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

_encoding = threading.Lock()
"""A lock, since a PIL image is not thread-safe and a caller may give the same one twice."""


class PictureHeader(NamedTuple):
    """What is known of a picture without decoding it."""

    size: tuple[int, int]
    """The height and width of the upright picture."""
    orientation: int
    """The EXIF orientation, from 1 (upright) to 8."""
    format: str
    """The format of the file's content, whatever its extension says."""


@contextmanager
def reading(source: PictureSource, name: str | None = None) -> Iterator[IO[bytes]]:
    """Yield a picture's file, and turn any failure to read it into an error that names it."""
    name = name or str(source)
    try:
        admit = partial(_check_size, source=source)
        with _open(source, admit) as file:
            yield as_image_file(file, admit)
    except InputError as error:
        error.file = name
        raise
    except (MemoryError, RunError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(
            f"has more than the limit of {MAX_PIXELS:,} pixels, counting bands and pages; "
            "shrink it",
            file=name,
        ) from error
    except UnidentifiedImageError as error:
        raise InputError(
            "is not a JPEG, PNG, TIFF, BMP, WebP, GIF, AVIF, HEIC, Netpbm or DICOM image", file=name
        ) from error
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot be read: {reason}", file=name) from error


@contextmanager
def opened(
    source: PictureSource, indexed: bool = False, as_numbers: bool = False
) -> Iterator[Image.Image | Raster]:
    """Yield 8-bit grey or colour as a PIL image, and anything else as an upright raster.

    A PIL image may be neither decoded nor upright yet. With `indexed`, a TIFF keeps its palette.
    With `as_numbers`, a raster has the stored values: none is inverted, and no gap is filled.
    """
    with reading(source) as file:
        picture: Image.Image | Raster
        if is_tiff(file):
            from cnnctl.data.images.tiff import Tiff

            tiff = Tiff(file, as_numbers)
            _check_size(tiff.pixels, source)
            if tiff.needs_libtiff or (indexed and tiff.has_palette):
                picture = Image.open(file, formats=["TIFF"])
                picture.info["no_data"] = tiff.no_data
            else:
                picture = tiff.read()
        else:
            picture = image = open_image(file)
            _check_size(image.width * image.height, source)
            if (values := _deep_values(image, file, as_numbers)) is not None:
                picture = deep_raster(upright(values, orientation_of(image)), image)
        if isinstance(picture, Raster) and not as_numbers:
            picture = with_gaps_filled(picture)
        yield picture


def read_header(source: PictureSource) -> PictureHeader:
    """Return a picture's size, orientation and format without decoding its pixels."""
    with reading(source) as file:
        if is_tiff(file):
            from cnnctl.data.images.tiff import Tiff

            tiff = Tiff(file)
            _check_size(tiff.pixels, source)
            return PictureHeader(turned_size(tiff.size, tiff.orientation), tiff.orientation, "TIFF")
        image = open_image(file)
        _check_size(image.width * image.height, source)
        is_png = image.format == "PNG"
        orientation = _png_orientation(image, file) if is_png else orientation_of(image)
        size = turned_size((image.height, image.width), orientation)
        return PictureHeader(size, orientation, str(image.format))


def is_tiff(file: IO[bytes]) -> bool:
    """Return whether a file starts as a TIFF or BigTIFF does, and rewind it."""
    return _first_bytes(file).startswith(TIFF_SIGNATURES)


def open_image(file: IO[bytes]) -> ImageFile:
    """Open a file of any format but TIFF, without decoding it."""
    try:
        image = Image.open(file, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        start = _first_bytes(file)
        if start[4:8] != b"ftyp" or start[8:] not in HEIF_BRANDS:
            raise
        # No plugin is registered, because that would change how the caller's own Pillow behaves.
        if sys.version_info >= (3, 15):
            from pillow_heif import HeifImageFile
        else:  # This is the same reader without an encoder. Its last release is for Python 3.14.
            from pi_heif import HeifImageFile
        image = HeifImageFile(file)
    add_colour_info(image, file)
    return image


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation that is still to be applied to an opened image."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    if image.format == "PNG":  # EXIF may follow the pixels, and damage to those must be reported.
        image.load()
    elif not image.info.keys() & {"exif", "xmp"}:
        return 1
    return _exif_orientation(image)


def deep_raster(values: Array, image: Image.Image) -> Raster:
    """Return values of more than 8 bits as a raster with the colour profile of their `image`."""
    colour_bands = 1 if values.shape[2] < 3 else 3
    return Raster(values, colour_bands, "sure alpha", profile=profile_of(image))


def _first_bytes(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(12)
    file.seek(0)
    return start


def _check_size(pixels: int, source: PictureSource) -> None:
    if isinstance(source, PictureInMemory) and source.admit:
        source.admit(pixels)
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError


def _exif_orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, struct.error):  # Viewers ignore damaged EXIF too.
        return 1
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def _png_orientation(image: Image.Image, file: IO[bytes]) -> int:
    """Find a PNG's orientation. Pillow would decode the pixels to reach EXIF that follows them."""
    metadata = Image.new("1", (1, 1))
    metadata.info = image.info
    for name, length in png.chunks(file):
        if name == b"eXIf":
            metadata.info["exif"] = file.read(length)
    return _exif_orientation(metadata)


def _deep_values(image: ImageFile, file: IO[bytes], as_numbers: bool) -> Array | None:
    """Return [height, width, bands] of a file whose values an 8-bit PIL image would change."""
    if image.format == "PPM" and image.mode in ("L", "I", "RGB"):
        tile = image.tile[0]
        white = int(tile.args[-1]) if isinstance(tile.args, tuple) else 255
        if as_numbers and image.mode != "RGB":
            # Pillow stretches the values so that the file's white becomes its own. Undo that.
            values = np.asarray(image)[..., None]
            factor = white / (255 if image.mode == "L" else DEEP_WHITE)
            return values if tile.codec_name == "raw" else np.rint(values * factor).astype("u2")
        if white > 255 and _first_bytes(file).startswith(b"P6"):
            file.seek(tile.offset)
            stored = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
            values = np.rint(np.minimum(stored, white) * (DEEP_WHITE / white)).astype(np.uint16)
            return np.reshape(values, (image.height, image.width, 3))
    if image.mode in DEEP_MODES:
        return np.asarray(image)[..., None]
    if image.format == "PNG" and png.depth_of(file) == 16:
        from imagecodecs import png_decode

        file.seek(0)
        return np.asarray(png_decode(file.read()))
    return None


def _open(picture: PictureSource, admit: Callable[[int], None]) -> IO[bytes]:
    if isinstance(picture, str):
        held = held_picture(picture, admit)
        # Making a Path for each file would slow the reading of small pictures.
        return open(picture, "rb") if held is None else io.BytesIO(held)  # noqa: PTH123
    if isinstance(picture.content, bytes):
        return io.BytesIO(picture.content)
    with _encoding:
        return io.BytesIO(_original_file(picture.content) or _lossless_file(picture.content))


def _original_file(image: Image.Image) -> bytes | None:
    """Return the file of an image that is unchanged since it was opened.

    The file may hold more than Pillow keeps, such as 16-bit colour or further bands.
    """
    with suppress(OSError, ValueError, AttributeError):
        if file := getattr(image, "fp", None):
            position = file.tell()
            file.seek(0)
            data: bytes = file.read()
            file.seek(position)
        else:
            data = Path(getattr(image, "filename", "")).read_bytes()
        fresh = Image.open(io.BytesIO(data))
        if (image.size, image.mode, image.tell()) == (fresh.size, fresh.mode, fresh.tell()):
            is_undecoded = bool(getattr(image, "tile", None))
            return data if is_undecoded or _content(image) == _content(fresh) else None
    return None


def _content(image: Image.Image) -> tuple[object, ...]:
    return image.tobytes(), image.getpalette(), dict(image.getexif())


def _lossless_file(image: Image.Image) -> bytes:
    """Save an image without compression, keeping its orientation and its colour profile."""
    image.load()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = _exif_orientation(image)
    file = io.BytesIO()
    if image.mode in ("CMYK", "F", "I", "I;16B"):
        image.copy().save(file, "TIFF", exif=exif, compression="raw")
    else:
        profile = profile_of(image)
        if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.save(file, "PNG", exif=exif, icc_profile=profile, compress_level=0)
    return file.getvalue()

"""Opening an image file with the library that reads it whole."""

import hashlib
import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.data.images import heif, png
from cnnctl.data.images.colour_spaces import add_colour_info, profile_of
from cnnctl.data.images.held import HeldFile, HeldStream
from cnnctl.data.images.raster import DEEP_WHITE, Raster, upright, with_gaps_filled

MAX_PIXELS = 150_000_000
HASHED_BYTES = 1 << 16
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF")
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels, counting bands and pages; shrink it"

# Pillow and libpng warn of odd metadata and of sizes below our own limit; not for our users.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@contextmanager
def opened(
    path: str, indexed: bool = False, as_numbers: bool = False
) -> Iterator[Image.Image | Raster]:
    """A picture of 8-bit grey or colour, perhaps not yet decoded or upright; or else a raster.

    With `indexed`, a TIFF keeps its palette, as other files do. With `as_numbers`, a raster has the
    values that its file stores: none is inverted, and no gap is filled.
    """
    with reading(path) as file:
        picture = (
            _open_tiff(file, indexed, as_numbers)
            if is_tiff(file)
            else _open_other(file, as_numbers)
        )
        yield (
            with_gaps_filled(picture) if isinstance(picture, Raster) and not as_numbers else picture
        )


def is_tiff(file: IO[bytes]) -> bool:
    start = file.read(len(TIFF_MARKS[0]))
    file.seek(0)
    return start in TIFF_MARKS


@contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    """An image file, such that whatever goes wrong with it is told as its fault."""
    try:
        # A Path for each file would slow small pictures.
        with HeldStream(path) if isinstance(path, HeldFile) else open(path, "rb") as file:  # noqa: PTH123
            yield file
    except InputError as error:
        error.file = path
        raise
    except (MemoryError, RunError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(TOO_LARGE, file=path) from error
    except UnidentifiedImageError as error:
        raise InputError(
            "is not a JPEG, PNG, TIFF, BMP, WebP, GIF, AVIF, HEIC or Netpbm image", file=path
        ) from error
    except Exception as error:  # decoders raise many kinds on a damaged file
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot be read: {reason}", file=path) from error


def file_hash(path: str) -> int:
    """A 64-bit hash of an image file's bytes."""
    digest = hashlib.sha256()
    with reading(path) as file:
        while piece := file.read(HASHED_BYTES):
            digest.update(piece)
    return int.from_bytes(digest.digest()[:8], "little")


def orientation_of(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    if image.format == "PNG":  # its EXIF can follow the pixels, whose damage must not be hidden
        image.load()
    elif not image.info.keys() & {"exif", "xmp"}:
        return 1
    return exif_orientation(image)


def exif_orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, struct.error):  # viewers ignore damaged EXIF too
        return 1
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def check_size(pixels: int, file: IO[bytes]) -> None:
    if isinstance(file, HeldStream):
        file.admit(pixels)
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError


def _open_tiff(file: IO[bytes], indexed: bool, as_numbers: bool) -> Image.Image | Raster:
    from cnnctl.data.images.tiff import Tiff

    tiff = Tiff(file, as_numbers)
    check_size(tiff.pixels, file)
    if tiff.needs_libtiff or (indexed and tiff.has_palette):
        image = Image.open(file, formats=["TIFF"])
        image.info["no_data"] = tiff.no_data
        return image
    return tiff.read()


def open_image(file: IO[bytes]) -> ImageFile:
    """Of any format but TIFF, and not yet decoded."""
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if not heif.is_heif(file):
            raise
        return heif.open_heif(file)
    add_colour_info(image, file)
    return image


def _open_other(file: IO[bytes], as_numbers: bool) -> Image.Image | Raster:
    image = open_image(file)
    check_size(image.width * image.height, file)
    if as_numbers and image.format == "PPM" and image.mode in ("L", "I"):
        values = _netpbm_numbers(image)[..., None]
    elif image.mode in DEEP_MODES:
        values = np.asarray(image)[..., None]
    elif image.format == "PNG" and png.depth_of(file) == 16:  # Pillow would keep 8 bits
        file.seek(0)
        values = deep_png(file.read())
    elif _is_binary_ppm(file) and (white := _netpbm_white(image)) > 255:
        values = _deep_netpbm(file, image, white)
    else:
        return image
    return deep_raster(upright(values, orientation_of(image)), image)


def deep_png(data: bytes | mmap, out: Array | None = None) -> Array:
    from imagecodecs import png_decode

    return png_decode(data, out=out)


def deep_raster(values: Array, image: Image.Image) -> Raster:
    """Of values from the file that `image` was opened from."""
    shown = 1 if values.shape[2] < 3 else 3
    return Raster(values, shown, "sure alpha", profile=profile_of(image))


def _is_binary_ppm(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(2) == b"P6"


def _netpbm_white(image: ImageFile) -> int:
    arguments = image.tile[0].args
    return int(arguments[-1]) if isinstance(arguments, tuple) else 255


def _netpbm_numbers(image: ImageFile) -> Array:
    """Pillow stretches grey values, so that the file's greatest possible one becomes white."""
    if image.tile[0].codec_name == "raw":
        return np.asarray(image)
    factor = _netpbm_white(image) / (255 if image.mode == "L" else DEEP_WHITE)
    return np.asarray(np.rint(np.asarray(image) * factor), np.uint16)


def _deep_netpbm(file: IO[bytes], image: ImageFile, white: int) -> Array:
    file.seek(image.tile[0].offset)
    stored = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
    values: Array = np.rint(np.minimum(stored, white) * (DEEP_WHITE / white)).astype(np.uint16)
    return values.reshape(image.height, image.width, 3)

"""A picture's size and orientation, without decoding it."""

from typing import IO, NamedTuple

from PIL import Image

from cnnctl.data.images import png
from cnnctl.data.images.picture_files import (
    check_size,
    exif_orientation,
    is_tiff,
    open_image,
    orientation_of,
    reading,
)
from cnnctl.data.images.raster import FIRST_SIDEWAYS


class Header(NamedTuple):
    size: tuple[int, int]
    """(height, width) of the upright picture."""
    orientation: int


def read_header(path: str) -> Header:
    with reading(path) as file:
        if is_tiff(file):
            from cnnctl.data.images.tiff import Tiff

            tiff = Tiff(file)
            (height, width), orientation, pixels = tiff.size, tiff.orientation, tiff.pixels
        else:
            image = open_image(file)
            (width, height), pixels = image.size, image.width * image.height
            is_png = image.format == "PNG"
            orientation = _png_orientation(image, file) if is_png else orientation_of(image)
        check_size(pixels, file)
    return Header(
        (width, height) if orientation >= FIRST_SIDEWAYS else (height, width), orientation
    )


def _png_orientation(image: Image.Image, file: IO[bytes]) -> int:
    """Pillow would decode the pixels to reach what follows them."""
    metadata = Image.new("1", (1, 1))
    metadata.info = image.info
    for name, length in png.chunks(file):
        if name == b"eXIf":
            metadata.info["exif"] = file.read(length)
    return exif_orientation(metadata)

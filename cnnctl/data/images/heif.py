"""HEIC, as phones save photos. libheif turns them upright, and brings 10 bits down to 8."""

import sys
from typing import IO

from PIL.ImageFile import ImageFile

BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def is_heif(file: IO[bytes]) -> bool:
    file.seek(0)
    start = file.read(12)
    file.seek(0)
    return start[4:8] == b"ftyp" and start[8:] in BRANDS


def open_heif(file: IO[bytes]) -> ImageFile:
    """Its main picture. No plugin is registered, which would change a caller's own Pillow."""
    if sys.version_info >= (3, 15):
        from pillow_heif import HeifImageFile
    else:  # the same reader without an encoder, whose last release is for Python 3.14
        from pi_heif import HeifImageFile

    image: ImageFile = HeifImageFile(file)
    return image

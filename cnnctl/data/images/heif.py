"""HEIC, as phones save photos. libheif turns them upright, and brings 10 bits down to 8."""

import io
from contextlib import suppress
from typing import IO

from PIL import Image
from PIL.ImageFile import ImageFile

BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def is_heif(file: IO[bytes]) -> bool:
    file.seek(0)
    start = file.read(12)
    file.seek(0)
    return start[4:8] == b"ftyp" and start[8:] in BRANDS


def open_heif(file: IO[bytes]) -> ImageFile:
    """Its main picture. No plugin is registered, which would change a caller's own Pillow."""
    from pi_heif import HeifImageFile

    image: ImageFile = HeifImageFile(file)
    return image


def in_srgb(image: Image.Image) -> Image.Image:
    """Phones use a wider gamut, in whose numbers the same colours are paler."""
    if image.mode not in ("RGB", "RGBA") or not image.info.get("icc_profile"):
        return image
    from PIL import ImageCms

    image.load()
    own, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    with suppress(ImageCms.PyCMSError):  # viewers ignore a damaged profile too
        ImageCms.profileToProfile(image, own, screen, inPlace=True)
    return image

"""Finding the colour space that an image file declares, and converting the picture to sRGB.

Each declaration becomes an ICC profile, which Little CMS applies. A profile that is damaged, or
that is for other channels than the picture has, is ignored, as viewers ignore it.
"""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from cnnctl.core.arrays import Array
from cnnctl.data.images import png

Chromaticities = tuple[float, ...]
"""The x and y of white, red, green and blue."""

D65 = (0.3127, 0.3290)
SRGB = (*D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
ADOBE_RGB = (*D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
USUAL_GAMMA = 2.2
PRIMARIES = {
    5: (*D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),  # PAL
    6: (*D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),  # NTSC
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # DCI-P3
    12: (*D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
"""Primaries by their ITU-T H.273 codes, which HEIC, AVIF and PNG use. Others count as sRGB."""
TRANSFERS: dict[int, float | str] = {4: 2.2, 5: 2.8, 8: 1.0, 16: "pq", 18: "hlg"}
"""A gamma or a name in `CURVES` for each H.273 transfer code. Others count as sRGB."""
HEADER_BYTES = 1 << 16
GIF_PROFILE = b"!\xff\x0bICCRGBG1012"
PROBE_LEVELS = range(0, 256, 51)
MAX_SRGB_SHIFT = 1
"""A profile that moves colours by fewer levels than this, on average, is a variant of sRGB."""
MAX_SIMILAR_TONE_SHIFT = 12
"""A tone curve that stays within this many levels of sRGB's counts as similar to it."""

ColourTransform = Callable[[Image.Image], Image.Image]


def add_colour_info(image: Image.Image, file: IO[bytes]) -> None:
    """Put into `image.info` the statements of colour that Pillow does not read."""
    position = file.tell()
    codes = b""
    if image.format == "PNG":
        for name, _ in png.chunks(file):
            if name in (b"cICP", b"IDAT"):
                codes = file.read(2) if name == b"cICP" else b""
                break
    elif image.format == "AVIF":
        codes = _header(file).partition(b"mdat")[0].partition(b"colrnclx")[2][1:4:2]
    elif image.format == "BMP":
        image.info["icc_profile"] = _bmp_profile(file)
    elif image.format == "GIF":
        image.info["icc_profile"] = _gif_profile(file)
    if len(codes) == 2:
        keys = ("color_primaries", "transfer_characteristics")  # These are the HEIC reader's.
        image.info["nclx_profile"] = dict(zip(keys, codes, strict=True))
    file.seek(position)


def profile_of(image: Image.Image) -> bytes | None:
    """Return the picture's ICC profile, making one if its colour space is stated in another way.

    The result is None if the file states no colour space, or states sRGB without a profile.
    """
    info = image.info
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    if isinstance(profile := info.get("icc_profile"), bytes) and profile:
        return profile
    if codes := info.get("nclx_profile"):
        curve = TRANSFERS.get(codes["transfer_characteristics"], "srgb")
        return _make_profile(PRIMARIES.get(codes["color_primaries"], SRGB), curve, is_grey)
    if info.keys() & {"gamma", "chromaticity"} and "srgb" not in info:
        # Programs write a gamma of about 2.2 and rounded chromaticities when they mean sRGB.
        gamma = 1 / (info.get("gamma") or 1 / USUAL_GAMMA)
        points = info.get("chromaticity", SRGB)
        points = SRGB if len(points) != len(SRGB) or np.allclose(points, SRGB, 0, 0.005) else points
        curve = "srgb" if abs(gamma - USUAL_GAMMA) < 0.05 else gamma
        return _make_profile(tuple(points), curve, is_grey)
    if _exif_says_adobe_rgb(image):
        return _make_profile(ADOBE_RGB, USUAL_GAMMA, is_grey)
    return None


def _exif_says_adobe_rgb(image: Image.Image) -> bool:
    """Return whether EXIF has the DCF mark that cameras write in place of an Adobe RGB profile."""
    with suppress(SyntaxError, ValueError, OSError, LookupError, TypeError, struct.error):
        if b"R03\0" in image.info.get("exif", b""):  # This spares most files the parsing.
            marks = image.getexif().get_ifd(ExifTags.IFD.Interop)
            return marks.get(ExifTags.Interop.InteropIndex) == "R03"
    return False


def _header(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(HEADER_BYTES)


def _bmp_profile(file: IO[bytes]) -> bytes | None:
    """Read the profile that a version 5 header points to. Its offsets count from byte 14."""
    header = _header(file)[14:]
    if int.from_bytes(header[:4], "little") != 124 or header[56:60] != b"DEBM":
        return None
    offset, size = struct.unpack_from("<II", header, 112)
    end = file.seek(0, 2)
    return file.read(min(size, end - file.seek(min(14 + offset, end))))


def _gif_profile(file: IO[bytes]) -> bytes | None:
    """Read the profile from an application extension, whose blocks start with their lengths."""
    if (start := _header(file).find(GIF_PROFILE)) < 0:
        return None
    file.seek(start + len(GIF_PROFILE))
    return b"".join(iter(lambda: file.read(int.from_bytes(file.read(1))), b""))


@lru_cache(maxsize=16)
def _make_profile(points: Chromaticities, curve: float | str, is_grey: bool) -> bytes | None:
    """Build an ICC profile from primaries and a tone curve, or return None for sRGB."""
    if curve == "srgb" and (is_grey or points == SRGB):
        return None
    from imagecodecs import CmsError, cms_profile

    signal = np.linspace(0, 1, 4096)
    light = CURVES[curve](signal) if isinstance(curve, str) else signal**curve
    table = np.rint(light.clip(0, 1) * 65535).astype(np.uint16)
    with suppress(CmsError):  # The chromaticities may describe no colour space.
        kind = "gray" if is_grey else "rgb"
        return cms_profile(
            kind, whitepoint=points[:2], primaries=points[2:], transferfunction=table
        )
    return None


def _srgb_light(signal: Array) -> Array:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _pq_light(signal: Array) -> Array:
    """Invert BT.2100's perceptual quantizer, with white at 203 cd/m² as BT.2408 recommends."""
    root = signal ** (1 / 78.84375)
    share = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return np.asarray(share ** (1 / 0.1593017578125) * 10_000 / 203)


def _hlg_light(signal: Array) -> Array:
    """Invert BT.2100's hybrid log-gamma for a display of 1,000 cd/m², with white at 203."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2 * 1000 / 203


CURVES = {"srgb": _srgb_light, "pq": _pq_light, "hlg": _hlg_light}
"""Each curve maps a stored value of 0–1 to linear light, in which white is 1."""


@dataclass(frozen=True)
class SrgbConversion:
    """The conversion from one ICC profile to sRGB."""

    profile: bytes
    convert: ColourTransform
    """This converts an 8-bit picture in the mode that the conversion was made for."""
    may_follow_resize: bool
    """Whether the tone curve is so like sRGB's that converting after resizing gives the same."""

    def convert_deep(self, values: Array) -> Array:
        """Convert float32 values of [height, width, 1 or 3], in which white is 1."""
        from imagecodecs import cms_profile, cms_transform

        is_grey = values.shape[2] == 1
        colours = cms_transform(
            (values[..., 0] if is_grey else values).clip(0, 1),
            self.profile,
            cms_profile("srgb"),
            colorspace="gray" if is_grey else "rgb",
            outcolorspace="rgb",
        )
        return colours[..., : values.shape[2]].clip(0, 1)


@lru_cache(maxsize=16)
def conversion_from(profile: bytes | None, mode: str) -> SrgbConversion | None:
    """Return the conversion for pictures of mode L or RGB, or None if it would change nothing."""
    if not profile or not (transform := _transform_from(profile, mode)):
        return None
    greys = Image.frombytes("L", (256, 1), bytes(range(256))).convert(mode)
    tones = np.asarray(transform(greys).convert("L"), int)[0]
    if mode == "L":
        probe = greys
        transform = partial(Image.Image.point, lut=tones.tolist())
    else:
        probe = Image.fromarray(np.array([list(product(PROBE_LEVELS, repeat=3))], np.uint8))
    if np.abs(np.asarray(transform(probe), int) - np.asarray(probe)).mean() < MAX_SRGB_SHIFT:
        return None
    may_follow_resize = np.abs(tones - np.arange(256)).max() <= MAX_SIMILAR_TONE_SHIFT
    return SrgbConversion(profile, transform, bool(may_follow_resize))


@lru_cache(maxsize=16)
def _transform_from(profile: bytes, mode: str) -> ColourTransform | None:
    """Return the transform from a picture of this mode to sRGB, or None for an unusable profile."""
    from PIL import ImageCms

    # Little CMS would shorten a grey curve to a few points, which is wrong in the shadows.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    srgb = ImageCms.createProfile("sRGB")
    result = "RGBA" if mode == "RGBA" else "RGB"
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, result, flags=flags).apply
    except ImageCms.PyCMSError:
        return None


def through_embedded_profile(image: Image.Image) -> Image.Image:
    """Return the picture in sRGB if it has a usable ICC profile, and otherwise unchanged."""
    profile = image.info.get("icc_profile")
    transform = isinstance(profile, bytes) and _transform_from(profile, image.mode)
    if not transform:
        return image
    image.load()
    return transform(image)

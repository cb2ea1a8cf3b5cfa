"""Decoding one picture to pixels of a given size, for training and prediction alike.

A deep picture has more than 8 bits per value. It comes as a `Raster`, an array of bands (the
channels as stored), and its `Level` is its value range. White is the value of full brightness.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted
from cnnctl.data.config import Resize
from cnnctl.data.images.colour_spaces import (
    SrgbConversion,
    conversion_from,
    profile_of,
    through_embedded_profile,
)
from cnnctl.data.images.in_memory import PictureSource
from cnnctl.data.images.picture_files import opened, orientation_of
from cnnctl.data.images.raster import DEEP_PER_SHALLOW, DEEP_WHITE, Level, Raster, turned_size

GREY_MODES = ("1", "L", "LA")
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
"""The weights of red, green and blue in grey (ITU-R BT.601), as Pillow has them."""
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""The transposition that sets a picture upright, by its EXIF orientation."""


@dataclass(frozen=True)
class PictureRule:
    """The size, channels and scale to which pictures are decoded."""

    shape: Shape
    """The height, width and channels."""
    resize: Resize
    deep: bool
    """Whether white is 65535 instead of 255."""
    measured: bool = False
    """Whether values stay the numbers that the file holds, as float32, and have no white."""
    bands: bool = False
    """Whether each channel is a band of the file, and not grey or a colour."""
    window: tuple[float, float] | None = None
    """The top and bottom of the rows to resize, if the picture is a strip of a larger one."""
    colour_profiles: bool = True
    """Whether every format's colour profile is applied, and not only HEIC's and CMYK's."""

    @property
    def converts_to_srgb(self) -> bool:
        """Whether colour profiles apply. Measurements and bands always keep their numbers."""
        return self.colour_profiles and not (self.measured or self.bands)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.measured else np.uint16 if self.deep else np.uint8)

    @property
    def stored(self) -> np.dtype[Any]:
        """The dtype whose one item is a whole picture."""
        return np.dtype((self.dtype, self.shape))


@dataclass(frozen=True)
class PictureFacts:
    """The size, bands and value range of an upright picture."""

    height: int
    width: int
    bands: int
    """The number of stored bands, or 1 or 3 for an ordinary 8-bit picture."""
    shown: int
    """1 for grey, 3 for colour, and 0 for bands that are neither."""
    level: Level | None = None


def inspect(source: PictureSource) -> PictureFacts:
    """Return a picture's facts. JPEGs and most other 8-bit files need no decoding for this."""
    with opened(source) as picture:
        if isinstance(picture, Raster):
            shown = picture.shown if picture.is_plain else 0
            level = replace(picture, shown=shown).level()
            height, width = picture.values.shape[:2]
            return PictureFacts(height, width, picture.bands, shown, level)
        height, width = turned_size((picture.height, picture.width), orientation_of(picture))
        shown = 1 if picture.mode in GREY_MODES else 3
        return PictureFacts(height, width, shown, shown)


def decode(source: PictureSource, rule: PictureRule) -> tuple[Array, Level | None]:
    """Return a picture's pixels in `rule.shape`, and its value range if it has over 8 bits."""
    with opened(source) as picture:
        if isinstance(picture, Raster):
            return _from_raster(picture, rule)
        draft(picture, rule)
        is_colour_heic = picture.format == "HEIF" and picture.mode in ("RGB", "RGBA")
        if is_colour_heic and not rule.colour_profiles:
            picture = through_embedded_profile(picture)
        # ImageOps.exif_transpose would fail on metadata that it cannot write back.
        turn = TURNS.get(orientation_of(picture))
        return image_pixels(picture if turn is None else picture.transpose(turn), rule), None


def decode_unscaled(source: PictureSource, facts: PictureFacts, size: tuple[int, int]) -> Array:
    """Return any picture stretched to `size`, as float32 in the numbers that its file stores."""
    shape = (*size, facts.shown or facts.bands)
    rule = PictureRule(shape, "stretch", deep=False, measured=True, bands=not facts.shown)
    return decode(source, rule)[0]


def preview(source: PictureSource, max_side: int) -> Array:
    """Return any picture as upright 8-bit RGB for people to look at, shrunk to `max_side`."""
    facts = inspect(source)
    shrink = min(1, max_side / max(facts.height, facts.width))
    size = (max(1, round(facts.height * shrink)), max(1, round(facts.width * shrink)))
    if facts.shown and not facts.level:
        return decode(source, PictureRule((*size, 3), "stretch", deep=False))[0]
    values = decode_unscaled(source, facts, size)
    values = values if values.shape[2] == 3 else values.mean(axis=2, keepdims=True)
    # Deep files often use so little of their range that they would look black.
    pixels = np.interp(values, (values.min(), values.max()), (0, 255)).astype(np.uint8)
    return np.broadcast_to(pixels, (*size, 3))


def draft(image: Image.Image, rule: PictureRule) -> None:
    """Let a JPEG's decoder skip the detail that shrinking to the rule's size would lose."""
    side = 2 * max(rule.shape[:2])
    if min(image.size) >= 2 * side:
        image.draft(None, (side, side))


def resize_pixels(pixels: Array, rule: PictureRule) -> Array:
    """Convert an array of [height, width, channels] as the same picture in a file would be."""
    if rule.bands:
        return _from_raster(Raster(pixels, 0), rule)[0]
    return _to_pixels(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), rule)


def _check_bands(bands: int, rule: PictureRule) -> None:
    if bands != rule.shape[2]:
        raise InputError(
            f"has {counted(bands, 'band')}, counting pages, but the network's input has "
            f"{counted(rule.shape[2], 'channel')}; save it with the bands that the network takes"
        )


def image_pixels(image: Image.Image, rule: PictureRule) -> Array:
    """Convert and resize an upright 8-bit image."""
    if rule.bands:
        _check_bands(1 if image.mode in GREY_MODES else 3, rule)
    return _to_pixels(image, rule)


def _to_pixels(image: Image.Image, rule: PictureRule) -> Array:
    """Return an 8-bit image's pixels: on white, in sRGB, and at the rule's size and depth."""
    mode = "L" if rule.shape[2] == 1 else "RGB"
    own_mode = "L" if image.mode in GREY_MODES else "RGB"
    conversion = None
    if image.mode == "CMYK":
        image = through_embedded_profile(image)
    elif rule.converts_to_srgb:
        conversion = conversion_from(profile_of(image), own_mode)
    if conversion is None:
        image = _resized(_on_white(image, mode), rule)
    elif conversion.may_follow_resize:
        image = conversion.convert(_resized(_on_white(image, own_mode), rule)).convert(mode)
    else:
        image = _resized(conversion.convert(_on_white(image, own_mode)).convert(mode), rule)
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(rule.shape)
    return pixels * np.uint16(DEEP_PER_SHALLOW) if rule.deep else pixels


def _from_raster(raster: Raster, rule: PictureRule) -> tuple[Array, Level | None]:
    raster = wanted_bands(raster, rule)
    level = raster.level()
    return raster_pixels(raster, level, raster.opaque, rule), level


def raster_pixels(
    raster: Raster, level: Level | None, opaque: float | None, rule: PictureRule
) -> Array:
    """Convert and resize the wanted bands of a raster.

    `level` and `opaque` are those of the whole picture, of which the raster may be a piece.
    """
    values = raster.signal
    if raster.shown and level is None:
        return _to_pixels(_as_image(raster.values, raster), rule)
    is_colour_of_16_bits = raster.shown and raster.bands > 1 and values.dtype == np.uint16
    conversion = level and _deep_conversion(raster, level, rule)
    needs_depth = raster.white or (conversion and not conversion.may_follow_resize)
    if is_colour_of_16_bits and rule.dtype == np.uint8 and not needs_depth:
        return _to_pixels(_as_image((raster.values >> 8).astype(np.uint8), raster), rule)
    values = values.astype(np.float32)
    if level and opaque:
        opacity = raster.values[..., -1:].astype(np.float32) / opaque
        # A white background would swamp values that use only a sliver of their range.
        page = DEEP_WHITE if level.kind == "counts" and level.high > DEEP_WHITE / 4 else level.high
        values = values * (1 if raster.extra == "premultiplied" else opacity) + page * (1 - opacity)
    if level and conversion:
        white = 1 if level.kind == "fractions" else DEEP_WHITE
        values = conversion.convert_deep(values / np.float32(white)) * np.float32(white)
    if raster.shown > rule.shape[2]:
        values = values @ LUMA
    if not rule.measured:
        values *= np.float32(DEEP_WHITE / _white_of(level, rule))
    bands = [_resized(Image.fromarray(band), rule) for band in np.moveaxis(values, 2, 0)]
    pixels = np.stack([np.asarray(band) for band in bands], axis=2)
    if not rule.measured:
        pixels = np.rint(pixels.clip(0, DEEP_WHITE) / (1 if rule.deep else DEEP_PER_SHALLOW))
    return np.broadcast_to(pixels, rule.shape).astype(rule.dtype, order="C")


def _deep_conversion(raster: Raster, level: Level, rule: PictureRule) -> SrgbConversion | None:
    """Return the conversion to sRGB for a deep photo, or None for a sensor's counts.

    Files of 9 to 15 bits are taken for counts, and so is grey if the model takes 16 bits.
    """
    is_photo = raster.shown == 3 or (raster.shown == 1 and not rule.deep)
    if not (rule.converts_to_srgb and is_photo) or raster.white or level.kind == "measures":
        return None
    return conversion_from(raster.profile, "L" if raster.shown == 1 else "RGB")


def wanted_bands(raster: Raster, rule: PictureRule) -> Raster:
    """Return the raster with only the bands that the rule uses, or refuse it if they differ."""
    if rule.bands or not raster.shown:
        if raster.bands > rule.shape[2] == raster.shown and raster.is_plain:
            return raster
        _check_bands(raster.bands, rule)
        return replace(raster, shown=0)
    if raster.extra == "unnamed" or raster.bands > raster.shown + 1:
        return replace(raster, values=raster.values[..., : raster.shown])
    if not raster.is_plain:
        raise InputError(
            "has a last band that is marked as transparency but varies as a measured one does, "
            "and the network's input has no channel for it; save it without that band, or as a "
            "PNG if it is transparency"
        )
    return raster


def _white_of(level: Level | None, rule: PictureRule) -> int:
    """Return the stored value that is to become white."""
    if level is None:
        return 255
    if level.kind == "fractions":
        return 1
    return DEEP_WHITE if rule.deep else level.white or DEEP_WHITE


def _as_image(values: Array, raster: Raster) -> Image.Image:
    """Return 8-bit values as a PIL image with the raster's transparency and profile."""
    mode = "L" if raster.shown == 1 else "RGB"
    alpha = "" if raster.bands == raster.shown else "a" if raster.extra == "premultiplied" else "A"
    image = Image.frombytes(mode + alpha, (values.shape[1], values.shape[0]), values.tobytes())
    image.info["icc_profile"] = raster.profile
    return image.convert(f"{mode}A") if alpha == "a" else image


def _on_white(image: Image.Image, mode: str) -> Image.Image:
    """Return the picture in `mode`, as a viewer shows it on a white page."""
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _resized(image: Image.Image, rule: PictureRule) -> Image.Image:
    """Bring an image to the rule's size by cropping, stretching or padding."""
    size = (rule.shape[1], rule.shape[0])
    method = Image.Resampling.BILINEAR
    if rule.window:
        return image.resize(size, method, (0, rule.window[0], image.width, rule.window[1]))
    if image.size == size:
        return image
    if rule.resize == "crop":
        return ImageOps.fit(image, size, method)
    if rule.resize == "stretch":
        return image.resize(size, method)
    factor = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * factor)) for side in image.size)
    page = Image.new(image.mode, size)
    corner = ((size[0] - width) // 2, (size[1] - height) // 2)
    page.paste(image.resize((width, height), method), corner)
    return page

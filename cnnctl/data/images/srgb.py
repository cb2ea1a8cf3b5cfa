"""Converting pictures from an ICC profile to sRGB, with Little CMS.

A profile that is damaged, or that is for other channels than the picture has, is ignored, as
viewers ignore it.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array

PROBE_LEVELS = range(0, 256, 51)
MAX_SRGB_SHIFT = 1
"""A profile that moves colours by fewer levels than this, on average, is a variant of sRGB."""
MAX_SIMILAR_TONE_SHIFT = 12
"""A tone curve that stays within this many levels of sRGB's counts as similar to it."""

ColourTransform = Callable[[Image.Image], Image.Image]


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

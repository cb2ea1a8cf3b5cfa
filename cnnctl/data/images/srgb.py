"""Converting pictures from an ICC profile to sRGB, with Little CMS.

A profile that is damaged, or that is for other channels than the picture has, is ignored, as
viewers ignore it.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array

PROBE_LEVELS = range(0, 256, 51)
MAX_SRGB_SHIFT = 1
"""A profile that moves colours by fewer levels than this, on average, is a variant of sRGB."""
MAX_SIMILAR_TONE_SHIFT = 12

Transform = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True)
class Conversion:
    """From one profile to sRGB."""

    profile: bytes
    convert: Transform
    """Of an 8-bit picture in the mode that the conversion was made for."""
    can_wait: bool
    """Whether the tone curve is so like sRGB's that converting after resizing gives the same."""

    def convert_deep(self, values: Array) -> Array:
        """Of float32 [height, width, 1 or 3], in which white is 1."""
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
def conversion_from(profile: bytes | None, mode: str) -> Conversion | None:
    """For pictures of mode L or RGB. It is None if there is nothing to convert."""
    if not profile or not (transform := transform_from(profile, mode)):
        return None
    greys = Image.frombytes("L", (256, 1), bytes(range(256))).convert(mode)
    tones = np.asarray(transform(greys).convert("L"), int)[0]
    if mode == "L":
        probe, transform = greys, lambda image: image.point(tones.tolist())
    else:
        probe = Image.fromarray(np.array([list(product(PROBE_LEVELS, repeat=3))], np.uint8))
    if np.abs(np.asarray(transform(probe), int) - np.asarray(probe)).mean() < MAX_SRGB_SHIFT:
        return None
    can_wait = np.abs(tones - np.arange(256)).max() <= MAX_SIMILAR_TONE_SHIFT
    return Conversion(profile, transform, bool(can_wait))


@lru_cache(maxsize=16)
def transform_from(profile: bytes, mode: str) -> Transform | None:
    """From a picture of this mode to RGB. It is None if the profile cannot be used."""
    from PIL import ImageCms

    # Little CMS would shorten a grey curve to a few points, which is wrong in the shadows.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    srgb, result = ImageCms.createProfile("sRGB"), "RGBA" if mode == "RGBA" else "RGB"
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, result, flags=flags).apply
    except ImageCms.PyCMSError:
        return None


def through_embedded_profile(image: Image.Image) -> Image.Image:
    """The picture in sRGB, if it has a usable ICC profile, and else as it is."""
    profile = image.info.get("icc_profile")
    transform = isinstance(profile, bytes) and transform_from(profile, image.mode)
    if not transform:
        return image
    image.load()
    return transform(image)

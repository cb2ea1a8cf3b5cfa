"""Pictures that PIL's 8-bit modes cannot hold, kept as arrays of the values that their files store.

A band is a channel as the file stores it. Gaps are pixels without a value, such as NaN.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array

DEEP_WHITE = 65535
"""The value of white in a picture of 16 bits. Pictures of more than 8 bits are called deep."""
DEEP_PER_SHALLOW = 257
"""The factor from 8-bit values to 16-bit ones."""
OVERSHOOT = 0.1
"""Filtering and calibration push a few values beyond black or white by up to this share."""
STRAY_SHARE = 0.001
"""This share of a picture's brightest pixels does not count towards its peak."""
PEAK_SAMPLE_SIZE = 1 << 16
MIN_PEAK = 1e-30
MAX_MAGNITUDE = 1e30
"""Programs write larger magnitudes than this for pixels that have no value."""
USUAL_NO_DATA = (-9999, -32768)
FIRST_SIDEWAYS = 5
"""EXIF orientations from this one on swap height and width."""
OPAQUE_ALPHAS = (1, 255, 4095, DEEP_WHITE)

NumberKind = Literal["bytes", "counts", "fractions", "measures"]
"""A file holds 8-bit pixels, whole numbers of 0–65535, floats of 0–1, or any other numbers."""
ExtraBand = Literal["alpha", "premultiplied", "sure alpha", "unnamed"]
"""What a file calls the band after its colours. Only TIFFs say "alpha" of measured bands too."""


class Level(NamedTuple):
    """The range of the values in a picture of more than 8 bits."""

    kind: NumberKind
    low: float
    high: float
    peak: float
    """The greatest magnitude, ignoring a few stray pixels."""
    white: int | None
    """The value of white, where the file states or shows it."""
    has_gaps: bool
    """Whether pixels without a value were filled in."""
    is_scan: bool = False
    """Whether a scanner measured the values, whose range may differ from scan to scan."""


@dataclass(frozen=True)
class Raster:
    """A picture as an array of bands, with what its file says about them."""

    values: Array
    """The upright picture, as [height, width, bands]."""
    shown: int
    """1 if the first band is grey, 3 if the first three are colour, and otherwise 0."""
    extra: ExtraBand = "unnamed"
    white: int | None = None
    """The value of white, which only files of 9 to 15 bits state."""
    has_gaps: bool = False
    no_data: float | None = None
    """The value that a GeoTIFF declares for pixels that have none."""
    profile: bytes | None = None
    """The ICC profile of its grey or colours."""
    is_scan: bool = False

    @property
    def bands(self) -> int:
        return int(self.values.shape[2])

    @property
    def is_plain(self) -> bool:
        """Whether the picture is grey or colour, with at most transparency or padding beside it."""
        if self.bands != self.shown + 1 or not self.shown:
            return self.bands == self.shown
        if self.extra == "sure alpha":
            return True
        # TIFF writers call any fourth band alpha, near infrared too, so its values must agree.
        band = self.values[..., -1]
        low, high = band.min(), band.max()
        if low == high or self.extra == "unnamed":
            return bool(low == high)
        if self.extra == "premultiplied" and (self.values <= band[..., None]).all():
            return True
        return high in OPAQUE_ALPHAS and float(np.mean((band == high) | (band == 0))) >= 0.5

    @cached_property
    def opaque(self) -> float | None:
        """The alpha value of full opacity, or None if the picture has no alpha band."""
        if self.extra == "unnamed" or self.bands != self.shown + 1:
            return None
        high = float(self.values[..., -1].max())
        if self.values.dtype.kind == "f" and high <= 1:
            return 1
        return high if high in OPAQUE_ALPHAS else DEEP_WHITE

    @property
    def signal(self) -> Array:
        """The grey or colour bands without any transparency, or all bands if they are neither."""
        return self.values[..., : self.shown or None]

    def level(self) -> Level | None:
        """Measure the value range of the signal, or return None if it has only 8 bits."""
        values = self.signal
        if values.dtype == np.uint8:
            return None
        low, high = float(values.min()), float(values.max())
        if 0 < max(high, -low) < MIN_PEAK:
            raise ValueError(f"its values stay below {MIN_PEAK:g}; rescale them")
        pixels = values.reshape(-1, values.shape[2])
        some = pixels[:: 1 + len(pixels) // PEAK_SAMPLE_SIZE]
        magnitudes = np.abs(some.astype(np.float64)).max(axis=1)
        peak = float(np.quantile(magnitudes, 1 - STRAY_SHARE, method="higher")) or max(high, -low)
        if self.is_scan:
            return Level("measures", low, high, peak, None, self.has_gaps, is_scan=True)
        if values.dtype.kind == "f":
            is_fraction = low >= -OVERSHOOT and high <= 1 + OVERSHOOT
            kind: NumberKind = "fractions" if is_fraction else "measures"
            return Level(kind, low, high, peak, None, self.has_gaps)
        kind = "counts" if low >= 0 and high <= DEEP_WHITE else "measures"
        # A picture that was widened from 8 bits shows it by the steps between its values.
        steps = (DEEP_PER_SHALLOW, 256) if low < high else (DEEP_PER_SHALLOW,)
        is_widened = kind == "counts" and any(
            not high % step and not (values.astype(np.uint16, copy=False) % step).any()
            for step in steps
        )
        white = self.white or (DEEP_WHITE if is_widened else None)
        return Level(kind, low, high, peak, white, self.has_gaps)


class Gaps(NamedTuple):
    """How to fill the pixels that have no value: each takes the mean of its band."""

    marks: list[float]
    """The values that stand for no data, besides NaN and huge numbers."""
    means: Array

    def fill(self, raster: Raster) -> Raster:
        values = np.where(are_gaps(raster.values, self.marks), self.means, raster.values)
        return replace(raster, values=values, has_gaps=True)


def upright(values: Array, orientation: int) -> Array:
    """Turn an array of [height, width, ...] upright, given its EXIF orientation."""
    if orientation >= FIRST_SIDEWAYS:
        values = values.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::down, ::across]


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Return the height and width that a picture has once an EXIF orientation is applied."""
    return (size[1], size[0]) if orientation >= FIRST_SIDEWAYS else size


def with_gaps_filled(raster: Raster) -> Raster:
    """Return the raster with the mean of its band in each pixel that has no value."""
    gaps = find_gaps(raster.values, raster.no_data)
    return gaps.fill(raster) if gaps else raster


def find_gaps(values: Array, no_data: float | None) -> Gaps | None:
    """Return how to fill a picture's pixels that have no value, or None if it has none."""
    if values.dtype == np.uint8:
        return None
    marks = [no_data] if no_data else []  # A declared 0 stays black, as in any picture.
    gaps = are_gaps(values, marks)
    low = values.min(where=~gaps, initial=0)
    if low in USUAL_NO_DATA and values.min(where=~gaps & (values != low), initial=0) > low / 2:
        marks.append(low)
        gaps |= values == low
    if not gaps.any():
        return None
    if gaps.all(axis=(0, 1)).any():
        raise ValueError("a whole band is NaN, infinite or marked as no data")
    return Gaps(marks, values.mean(axis=(0, 1), where=~gaps, dtype=np.float64).astype(values.dtype))


def are_gaps(values: Array, marks: list[float]) -> Array:
    """Flag the values that are NaN, huge, or one of the `marks` for no data."""
    gaps = np.zeros(values.shape, bool)
    if values.dtype.kind == "f":
        gaps = ~(np.abs(values) <= np.float64(MAX_MAGNITUDE))
    for mark in marks:
        gaps |= values == mark
    return gaps

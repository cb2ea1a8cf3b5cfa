"""A picture's values as its file stores them, for files that hold more than 8-bit colour."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array

DEEP_WHITE = 65535
DEEP_PER_SHALLOW = 257
OVERSHOOT = 0.1
"""Filtering and calibration push a few values this share beyond black or white."""
STRAY_SHARE = 0.001
MEASURED_VALUES = 1 << 16
SMALLEST_PEAK, LARGEST_VALUE = 1e-30, 1e30
USUAL_NO_DATA = (-9999, -32768)
FIRST_SIDEWAYS = 5
OPAQUE = (1, 255, 4095, DEEP_WHITE)

Kind = Literal["bytes", "counts", "fractions", "measures"]
"""8-bit pixels, whole numbers of 0–65535, floats of 0–1, or any other numbers."""
Extra = Literal["alpha", "premultiplied", "sure alpha", "unnamed"]


class Level(NamedTuple):
    """What the values of a file with more than 8 bits say of their scale."""

    kind: Kind
    low: float
    high: float
    peak: float
    """The greatest magnitude, but for a few stray pixels."""
    white: int | None
    """The value of white, where the file states or shows it."""
    has_gaps: bool
    """Whether pixels without a value were filled in."""


@dataclass(frozen=True)
class Raster:
    values: Array
    """[height, width, bands], upright."""
    shown: int
    """How many of the first bands are grey (1) or colour (3); 0 if they are just bands."""
    extra: Extra = "unnamed"
    """What the file calls the band after those."""
    white: int | None = None
    """Stated by files of 9 to 15 bits."""
    has_gaps: bool = False
    no_data: float | None = None
    """The value that a GeoTIFF declares for pixels that have none."""
    profile: bytes | None = None
    """The ICC profile of its grey or colours."""

    @property
    def bands(self) -> int:
        return int(self.values.shape[2])

    @property
    def is_plain(self) -> bool:
        """Whether it is grey or colour, with no more than transparency or padding beside it."""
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
        return high in OPAQUE and float(np.mean((band == high) | (band == 0))) >= 0.5

    @cached_property
    def opaque(self) -> float | None:
        """The value of full opacity, taking the last band for alpha if the file calls it so."""
        if self.extra == "unnamed" or self.bands != self.shown + 1:
            return None
        high = float(self.values[..., -1].max())
        if self.values.dtype.kind == "f" and high <= 1:
            return 1
        return high if high in OPAQUE else DEEP_WHITE


class Gaps(NamedTuple):
    """The pixels that have no value, and take the mean of their band."""

    marks: list[float]
    """What stands for no value, beside NaN and huge numbers."""
    means: Array

    def fill(self, raster: Raster) -> Raster:
        values = np.where(are_gaps(raster.values, self.marks), self.means, raster.values)
        return replace(raster, values=values, has_gaps=True)


def upright(values: Array, orientation: int) -> Array:
    """Undo an EXIF orientation."""
    if orientation >= FIRST_SIDEWAYS:
        values = values.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::down, ::across]


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Return the height and width that a picture has once an EXIF orientation is applied."""
    return (size[1], size[0]) if orientation >= FIRST_SIDEWAYS else size


def with_gaps_filled(raster: Raster) -> Raster:
    gaps = find_gaps(raster.values, raster.no_data)
    return gaps.fill(raster) if gaps else raster


def find_gaps(values: Array, no_data: float | None) -> Gaps | None:
    if values.dtype == np.uint8:
        return None
    marks = [no_data] if no_data else []  # a border of zeros is black, as in any picture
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
    gaps = np.zeros(values.shape, bool)
    if values.dtype.kind == "f":
        gaps = ~(np.abs(values) <= np.float64(LARGEST_VALUE))
    for mark in marks:
        gaps |= values == mark
    return gaps


def level_of(values: Array, raster: Raster) -> Level | None:
    """The level of the bands of a raster that are used; None if they have 8 bits."""
    if values.dtype == np.uint8:
        return None
    low, high = float(values.min()), float(values.max())
    if 0 < max(high, -low) < SMALLEST_PEAK:
        raise ValueError(f"its values stay below {SMALLEST_PEAK:g}; rescale them")
    pixels = values.reshape(-1, values.shape[2])
    some = pixels[:: 1 + len(pixels) // MEASURED_VALUES]
    magnitudes = np.abs(some.astype(np.float64)).max(axis=1)
    peak = float(np.quantile(magnitudes, 1 - STRAY_SHARE, method="higher")) or max(high, -low)
    if values.dtype.kind == "f":
        is_fraction = low >= -OVERSHOOT and high <= 1 + OVERSHOOT
        kind: Kind = "fractions" if is_fraction else "measures"
        return Level(kind, low, high, peak, None, raster.has_gaps)
    kind = "counts" if low >= 0 and high <= DEEP_WHITE else "measures"
    # However dark, 8 bits that were widened to 16 show it by the steps between their values.
    steps = (DEEP_PER_SHALLOW, 256) if low < high else (DEEP_PER_SHALLOW,)
    is_widened = kind == "counts" and any(
        not high % step and not (values.astype(np.uint16, copy=False) % step).any()
        for step in steps
    )
    white = raster.white or (DEEP_WHITE if is_widened else None)
    return Level(kind, low, high, peak, white, raster.has_gaps)

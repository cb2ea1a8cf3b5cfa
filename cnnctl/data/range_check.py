"""Catching new data that is on another scale than the training data.

The usual case is pixels of 0–1 for a model that was trained on 0–255, where `white` is 255.
"""

import math
from functools import lru_cache

import numpy as np

from cnnctl.core.arrays import Array, all_true
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.files import LARGEST_VALUE
from cnnctl.data.normalization import WHITES, is_whole
from cnnctl.data.preprocessing import Preprocessing

FAR_SPANS = 10
"""A value is far outside its training range if it lies this many such ranges beyond it."""
MAX_RESCALED_PIXEL = 8
"""Pixels of 0–1 and standardised pixels stay below this; a picture of 0–255 does not."""
SHORT_ROW = 128
"""The limits of fewer channels than this are repeated this many times."""


class RangeCheck:
    """Refuses pixels on the wrong scale, and notes any values far outside training's."""

    def __init__(self, preprocessing: Preprocessing, origin: str, reporter: Reporter) -> None:
        self._preprocessing, self._origin, self._reporter = preprocessing, origin, reporter
        self._low, self._high = math.inf, -math.inf
        self._has_noted = False
        self._trained = tuple(preprocessing.low), tuple(preprocessing.high)

    def add(self, samples: Array) -> Array:
        """Check more samples and return them.

        The scale is judged over all samples so far, so that one dark picture among many is no
        fault.
        """
        floor, ceiling = _limits(*self._trained, samples.dtype)
        if (white := self._preprocessing.white) is not None:
            low, high = float(samples.min()), float(samples.max())
            self._low, self._high = min(self._low, low), max(self._high, high)
            if _is_other_scale(samples, self._low, self._high, white):
                raise InputError(
                    f"its values span {_describe_range(self._low, self._high)}, but the model's "
                    f"training data are pixels of 0–{white:g}; scale them to that range",
                    file=self._origin,
                )
            if floor.max() <= low and high <= ceiling.min():
                return samples
        if not self._has_noted:
            width = math.gcd(samples.size, len(floor))
            values = samples.reshape(-1, width)
            if not all_true(is_usual := (values >= floor[:width]) & (values <= ceiling[:width])):
                self._note_far(samples, int(is_usual.argmin()))
        return samples

    def _note_far(self, samples: Array, position: int) -> None:
        """Tell the user of the value at this flat position, which is far outside the range."""
        trained, channel = self._preprocessing, position % samples.shape[-1]
        name = f"{'feature' if len(trained.shape) == 1 else 'channel'} {channel}"
        if len(trained.shape) == 1 and trained.columns:
            name = f"column {trained.feature_names[channel]!r}"
        self._reporter.notice(
            f"{self._origin}: {name} reaches {samples.flat[position]:g}, far outside training's "
            f"{trained.low[channel]:g} to {trained.high[channel]:g}; are the units the same?"
        )
        self._has_noted = True


@lru_cache(maxsize=8)
def _limits(
    low: tuple[float, ...], high: tuple[float, ...], dtype: np.dtype
) -> tuple[Array, Array]:
    """Return the least and the greatest usual value of each channel, given its training range.

    They are cached, since computing them takes longer than a small network does for a row. Those
    of a few channels are repeated, since NumPy compares short rows slowly.
    """
    spans = np.subtract(high, low)
    margins = np.where(spans > 0, FAR_SPANS * spans, np.inf)
    limits = np.clip([low - margins, high + margins], -LARGEST_VALUE, LARGEST_VALUE)
    limits = limits.astype(np.result_type(dtype, np.float32))
    floor, ceiling = np.tile(limits, SHORT_ROW if len(low) < SHORT_ROW else 1)
    return floor, ceiling


def _is_other_scale(samples: Array, low: float, high: float, white: float) -> bool:
    """Return whether values from `low` to `high` cannot be pixels with this value for white."""
    is_image = samples.ndim == 4
    if high > 4 * white or (is_image and low < -white / 4):
        return True
    if white > 255 and samples.dtype == np.uint8:
        return True
    is_faint = white > 1 and 0 < max(high, -low) <= MAX_RESCALED_PIXEL
    return is_faint and samples.dtype.kind == "f" and (high <= 1 or not is_whole(samples))


def _describe_range(low: float, high: float) -> str:
    found = f"{low:.4g} to {high:.4g}"
    white = next((white for white in WHITES if low >= 0 and white / 4 < high <= white), None)
    return f"{found} (pixels of 0–{white:g})" if white else found

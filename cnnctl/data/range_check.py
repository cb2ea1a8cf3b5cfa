"""Catching new data that is on another scale than the training data."""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.normalization import WHITES, is_whole
from cnnctl.data.preprocessing import Preprocessing

FAR_SPANS = 10
FAINT = 8
"""Pixels of 0–1 and standardised pixels stay below this; a picture of 0–255 does not."""


class RangeCheck:
    """Refuses pixels on the wrong scale, and notes any values far outside training's."""

    def __init__(self, preprocessing: Preprocessing, origin: str, reporter: Reporter) -> None:
        self._preprocessing, self._origin, self._reporter = preprocessing, origin, reporter
        self._low, self._high = math.inf, -math.inf
        self._has_noted = False
        low, high = np.array(preprocessing.low), np.array(preprocessing.high)
        margin = np.where(high > low, FAR_SPANS * (high - low), np.inf)
        self._floor, self._ceiling = low - margin, high + margin

    def add(self, samples: Array) -> Array:
        """Judge all samples so far, so that one dark picture among many is no fault."""
        low, high = float(samples.min()), float(samples.max())
        self._low, self._high = min(self._low, low), max(self._high, high)
        white = self._preprocessing.white
        if white is not None and self._is_other_scale(samples, white):
            raise InputError(
                f"its values span {_span(self._low, self._high)}, but the model's training data "
                f"are pixels of 0–{white:g}; scale them to that range",
                file=self._origin,
            )
        if not self._has_noted and (low < self._floor.max() or high > self._ceiling.min()):
            self._note_far(samples.reshape(-1, samples.shape[-1]))
        return samples

    def _is_other_scale(self, samples: Array, white: float) -> bool:
        is_image = samples.ndim == 4
        if self._high > 4 * white or (is_image and self._low < -white / 4):
            return True
        if white > 255 and samples.dtype == np.uint8:
            return True
        is_faint = white > 1 and 0 < max(self._high, -self._low) <= FAINT
        return is_faint and samples.dtype.kind == "f" and (self._high <= 1 or not is_whole(samples))

    def _note_far(self, values: Array) -> None:
        trained = self._preprocessing
        for row, channel in np.argwhere((values < self._floor) | (values > self._ceiling))[:1]:
            name = f"{'feature' if len(trained.shape) == 1 else 'channel'} {channel}"
            if len(trained.shape) == 1 and trained.columns:
                name = f"column {trained.feature_names[channel]!r}"
            self._reporter.notice(
                f"{self._origin}: {name} reaches {values[row, channel]:g}, far outside training's "
                f"{trained.low[channel]:g} to {trained.high[channel]:g}; are the units the same?"
            )
            self._has_noted = True


def _span(low: float, high: float) -> str:
    found = f"{low:.4g} to {high:.4g}"
    white = next((white for white in WHITES if low >= 0 and white / 4 < high <= white), None)
    return f"{found} (pixels of 0–{white:g})" if white else found

"""All that is done to data before the network sees it. The model file stores it."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.form import InputSpec
from cnnctl.data.targets import TargetCoding


class Preprocessing(InputSpec):
    """How inputs become samples, how samples are normalised, and what outputs mean."""

    mean: list[float]
    """What is subtracted from each channel or feature."""
    scale: list[float]
    """What each channel or feature is then multiplied by."""
    low: list[float]
    """The least training value of each channel or feature."""
    high: list[float]
    """The greatest training value of each channel or feature."""
    targets: TargetCoding
    """What the outputs mean."""

    @property
    def mean_array(self) -> Array:
        return np.array(self.mean, np.float64)

    @property
    def scale_array(self) -> Array:
        return np.array(self.scale, np.float64)

    @property
    def fill(self) -> Array:
        """What augmentation shows beyond the edge, normalised: black for pixels, else zero."""
        is_picture = self.white is not None and len(self.shape) == 3
        return self.normalize(np.zeros(len(self.mean)) if is_picture else self.mean_array)

    @property
    def normalized_range(self) -> tuple[float, float]:
        """The least and greatest normalised training value, which an autoencoder must reach."""
        low, high = self.normalize(np.array([self.low, self.high]))
        return float(low.min()), float(high.max())

    def normalize(self, samples: Array) -> Array:
        """Return samples in float32, as the first layer sees them."""
        normalized: Array = (samples - self.mean_array) * self.scale_array
        return normalized.astype(np.float32)

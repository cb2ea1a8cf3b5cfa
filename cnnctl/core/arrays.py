"""Names for arrays and their shapes."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
"""The shape of one sample: (features,), (length, channels) or (height, width, channels)."""


def format_shape(shape: Shape) -> str:
    """Write a shape as the config does: `[28, 28, 1]`."""
    return str([int(size) for size in shape])


class PixelStandard(NamedTuple):
    """The normalisation that a pretrained network expects, per channel, for pixels of 0–1."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

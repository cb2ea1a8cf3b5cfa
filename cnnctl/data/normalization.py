"""Measuring the training split, and choosing from that how samples are normalised."""

import math
from dataclasses import dataclass

import numpy as np

from cnnctl.core.arrays import Array, PixelStandard, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.store import Store

WHITES = (1.0, 255.0, 65535.0)
"""The values that a white pixel has in the usual scales."""
SMALLEST_FLAT_SIDE = 8
DEVIATIONS_PER_MAD = 1.4826
"""A normal distribution's standard deviation, in median absolute deviations."""


@dataclass(frozen=True)
class Statistics:
    """The float64 statistics of each channel or feature."""

    mean: Array
    deviation: Array
    low: Array
    high: Array
    whole: bool
    """Whether all values are integers."""


def measure(store: Store, rows: Array, reporter: Reporter) -> Statistics:
    """Measure each channel or feature of these rows, in one pass."""
    size, channels = math.prod(store.shape), store.shape[-1]
    first = store.take(rows[:1]).reshape(size)
    # Sums of distances from one real value lose no digits to a large offset.
    origin = first[:channels].astype(np.float64)
    tiled_origin = np.tile(origin, size // channels)
    total, squares, low, high = np.zeros(size), np.zeros(size), first, first
    whole = True
    for chunk in reporter.track("measuring samples", store.chunks(rows), len(rows)):
        flat = chunk.reshape(len(chunk), size)
        low, high = np.minimum(low, flat.min(axis=0)), np.maximum(high, flat.max(axis=0))
        whole = whole and is_whole(flat)
        distances = flat.astype(np.float64)
        distances -= tiled_origin
        total += distances.sum(axis=0)
        squares += np.einsum("ij,ij->j", distances, distances)
    mean = total.reshape(-1, channels).mean(axis=0) / len(rows)
    variance = squares.reshape(-1, channels).mean(axis=0) / len(rows) - mean**2
    return Statistics(
        mean=origin + mean,
        deviation=np.sqrt(np.maximum(variance, 0)),
        low=low.reshape(-1, channels).min(axis=0).astype(np.float64),
        high=high.reshape(-1, channels).max(axis=0).astype(np.float64),
        whole=whole,
    )


def is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def find_white(statistics: Statistics, shape: Shape) -> float | None:
    """Return the value of white, if the samples look like pixels of 0–1, 0–255 or 0–65535."""
    if statistics.low.min() < 0 or not (len(shape) == 3 or flat_picture(shape)):
        return None
    high = statistics.high.max()
    for white in WHITES:
        # Non-integers above 1 may be any measurement, so they must nearly reach white to count.
        if white * (0.25 if statistics.whole or white == 1 else 0.9) < high <= white:
            return white
    return None


def flat_picture(shape: Shape) -> Shape | None:
    """Return the shape of the square grey or colour picture that a flat sample could be."""
    for channels in (1, 3):
        side = math.isqrt(shape[0] // channels)
        if shape == (side * side * channels,) and side >= SMALLEST_FLAT_SIDE:
            return (side, side, channels)
    return None


def choose_normalization(
    method: str | PixelStandard, statistics: Statistics, white: float | None
) -> tuple[Array, Array]:
    """Return the mean and the scale for `(x - mean) * scale`."""
    zeros = np.zeros_like(statistics.mean)
    if method == "none":
        return zeros, zeros + 1
    if method == "standard":
        if not np.isfinite(statistics.deviation).all():
            raise InputError("holds values too large to normalise; rescale them", place="data")
        return statistics.mean, 1 / np.where(statistics.deviation > 0, statistics.deviation, 1)
    low, high = statistics.low.min(), statistics.high.max()
    white = white or next((white for white in WHITES if low >= 0 and high <= white), None)
    if white is None:
        needs = "a pretrained network" if isinstance(method, PixelStandard) else '"unit"'
        raise InputError(
            f"{needs} takes pixels of 0–1, 0–255 or 0–65535, but the training values span "
            f'{low:g} to {high:g}; "standard" suits any values',
            place="data.normalize",
        )
    if isinstance(method, PixelStandard):
        return np.array(method.mean) * white, 1 / (np.array(method.deviation) * white)
    return zeros, zeros + 1 / white


def robust_deviation(values: Array) -> Array:
    """Return each column's deviation, estimated so that outliers do not move it; 1 if it is 0."""
    distances = abs(values - np.median(values, axis=0))
    # Where most values are equal the median distance is 0, and a trimmed mean has to serve.
    trimmed_mean = np.minimum(distances, np.quantile(distances, 0.99, axis=0)).mean(axis=0)
    deviation = np.maximum(DEVIATIONS_PER_MAD * np.median(distances, axis=0), trimmed_mean)
    return np.where(deviation > 0, deviation, 1)

"""What shape a sample should have."""

import math

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.arrays.axes import MAX_SIGNAL_CHANNELS
from cnnctl.data.config import ChannelOrder
from cnnctl.data.images.survey import ImageSurvey
from cnnctl.data.loading import Dataset
from cnnctl.data.normalization import flat_picture

SAMPLED_ROWS, SAMPLED_VALUES = 1000, 1_000_000
NEIGHBOURLY = 0.75
SHORTEST_SIGNAL = 32
SIGNAL_CORRELATION = 0.7
PICTURE_PEAK = 0.1
SPREAD_JUMP, MAX_JUMPS = 4, 0.1


def image_input(found: ImageSurvey, count: int) -> Shape:
    """Small pictures keep their size; others shrink, the more the more of them there are."""
    side = 96 if count <= 5000 else 64
    if found.shape[0] * found.shape[1] <= side * side:
        return found.shape
    height, width, channels = found.shape_within(side)
    return (max(8, round(height / 8) * 8), max(8, round(width / 8) * 8), channels)


def unflatten(dataset: Dataset) -> tuple[Shape, ChannelOrder | None, str] | None:
    """The picture or signal that flat rows hold, if their values say so, and the evidence."""
    shape, columns = dataset.preprocessing.input_shape, dataset.preprocessing.columns
    if len(shape) > 1 or shape[0] < SHORTEST_SIGNAL or not all(c.is_number for c in columns):
        return None
    rows = dataset.train.take(slice(None, None, 1 + len(dataset.train) // SAMPLED_ROWS))
    rows = rows - rows.mean(axis=0, dtype=np.float64)
    if picture := flat_picture(shape):
        side, channels = picture[1:]
        # A pixel is more like the one below it than like those half a line away.
        lines: dict[ChannelOrder, int] = {"first": side, "last": side * channels}
        for order, line in lines.items():
            step = line // side
            if _correlation(rows, line) > _correlation(rows, side // 2 * step) + PICTURE_PEAK and (
                channels == 1 or _colour_order(rows, side) == order
            ):
                return picture, order if channels > 1 else None, "each row is a square picture"
    if _correlation(rows, 1) > SIGNAL_CORRELATION and _share_a_unit(rows):
        return (shape[0], 1), None, "neighbouring values are alike, as in a signal"
    return None


def _share_a_unit(centred: Array) -> bool:
    """A signal is normalised as a whole, which would drown features that have small units."""
    spread = centred.std(axis=0)
    pairs = np.sort([spread[1:], spread[:-1]], axis=0)
    return bool((pairs[1] > SPREAD_JUMP * pairs[0]).mean() < MAX_JUMPS)


def _colour_order(rows: Array, side: int) -> ChannelOrder:
    """`side` values on lies the pixel below if colours come in planes, else a distant one."""
    return "first" if _correlation(rows, side) > _correlation(rows, 3 * side) else "last"


def _correlation(centred: Array, distance: int) -> float:
    """The mean correlation of columns this far apart, each pair counting alike."""
    spread = np.sqrt((centred**2).mean(axis=0))
    products = (centred[:, distance:] * centred[:, :-distance]).mean(axis=0)
    spreads = spread[distance:] * spread[:-distance]
    return float((products[spreads > 0] / spreads[spreads > 0]).mean()) if spreads.any() else 0.0


def as_signal(dataset: Dataset) -> tuple[Shape, ChannelOrder | None, str] | None:
    """The signal that samples of two axes hold, if their values are not a grey picture's."""
    preprocessing = dataset.preprocessing
    shape = preprocessing.input_shape
    if len(shape) != 3 or shape[2] > 1:
        return None
    step = 1 + len(dataset.train) * math.prod(shape) // SAMPLED_VALUES
    samples = dataset.train.take(slice(None, None, step))[..., 0].astype(np.float64)
    (short, long), are_pixels = sorted(shape[:2]), preprocessing.white is not None
    if short == long and are_pixels:
        return None
    ordered = [axis for axis in (0, 1) if _is_ordered(samples, axis)]
    if len(ordered) == 1:
        along, evidence = ordered[0], "neighbouring values are alike along one axis only"
    elif not are_pixels and short <= MAX_SIGNAL_CHANNELS and long >= 2 * short:
        along, evidence = shape.index(long), "the values are no pixels, and one axis is short"
    elif not are_pixels and not ordered and short < long:
        along, evidence = shape.index(long), "the values are no pixels, nor alike as in a picture"
    else:
        return None
    length, channels = shape[along], shape[1 - along]
    reason = (
        f"a signal of {channels} channels: {evidence}; "
        f"--input {shape[0]},{shape[1]},1 makes it a picture"
    )
    return (length, channels), "first" if along else None, reason


def _is_ordered(samples: Array, axis: int) -> bool:
    """Whether lines are more like their neighbours than like others, as sensors are not."""
    lines = np.moveaxis(samples, axis + 1, 0).reshape(samples.shape[axis + 1], -1)
    lines = lines - lines.mean(axis=1, keepdims=True)
    spread = lines.std(axis=1)
    lines = lines[spread > 0] / spread[spread > 0, None]
    if len(lines) < 4:
        return False
    distances = np.unique(np.linspace(2, len(lines) - 2, 8).astype(int))
    near, *far = (np.mean((lines[lag:] - lines[:-lag]) ** 2) for lag in (1, *distances))
    return bool(near < NEIGHBOURLY * np.mean(far))

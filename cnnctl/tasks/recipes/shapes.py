"""The first step by which `cnnctl init` builds a candidate config: choosing a sample's shape.

This includes recognising pictures and signals that are stored as flat rows or plain arrays.
"""

import math
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.data.arrays.axes import MAX_SIGNAL_CHANNELS
from cnnctl.data.arrays.files import ArrayFile
from cnnctl.data.config import ChannelOrder
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.image_sets import ImageSurvey, survey_images
from cnnctl.data.loading import Dataset
from cnnctl.data.normalization import flat_picture
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes.base import Candidate, Trials

SAMPLED_ROWS = 1000
SAMPLED_VALUES = 1_000_000
MAX_NEIGHBOUR_DIFFERENCE = 0.75
"""Along an ordered axis, neighbours differ by less than this share of what distant values do."""
SHORTEST_SIGNAL = 32
SIGNAL_CORRELATION = 0.7
"""A flat row may be a signal if its neighbouring values correlate more than this."""
PICTURE_PEAK = 0.1
"""A pixel correlates this much more with the one below it than with one half a line away."""
SPREAD_JUMP = 4
MAX_JUMPS = 0.1
"""A signal has under this share of neighbours whose spreads differ by `SPREAD_JUMP` times."""


class PictureFiles(NamedTuple):
    """What the training pictures are like, and how many there are."""

    survey: ImageSurvey
    total: int


class Reshaping(NamedTuple):
    """A shape that suits the samples better than the one in which they are stored."""

    shape: Shape
    channels: ChannelOrder | None
    reason: str


def survey_files(trials: Trials) -> PictureFiles | None:
    """Look at the training pictures, if they are files and their shape is ours to choose."""
    if trials.stated_shape or not isinstance(inputs := trials.inputs(), ImageFiles):
        return None
    return PictureFiles(survey_images(inputs), len(inputs.names))


def load_samples(
    trials: Trials, files: PictureFiles | None, backbone: Backbone | None = None
) -> Candidate:
    """Load the data for training by gradient, and return a candidate that has no network yet."""
    shape = trials.stated_shape
    reason = "as asked" if shape else "as in the data"
    # Pictures get their size before they are decoded, so that training finds them in the cache.
    if files:
        shape = backbone.input_shape if backbone else _scratch_shape(*files)
        if not (files.survey.is_uniform and files.survey.shape == shape):
            reason = resized_from(files.survey)
    return load_in_shape(trials, shape, reason, backbone).updated(training={"precision": "auto"})


def load_in_shape(
    trials: Trials, shape: Shape | None, reason: str, backbone: Backbone | None
) -> Candidate:
    """Load the data in this shape or, if there is none, in the one that its values suggest."""
    base = Candidate(trials.load(shape, backbone), may_resize=not trials.stated_shape)
    if shape is None and (found := _unflatten(base.dataset) or _as_signal(trials, base.dataset)):
        data = {"channels": found.channels} if found.channels else {}
        base = Candidate(trials.load(found.shape, data=data), data)
        reason = found.reason
    trials.explain("input", f"{format_shape(base.shape)} ({reason})")
    return base


def resized_from(survey: ImageSurvey) -> str:
    """Return the words that tell the user how the pictures come to their shape."""
    return f"resized whole from about {survey.shape[0]} × {survey.shape[1]}"


def _scratch_shape(found: ImageSurvey, count: int) -> Shape:
    """Return the shape for training from scratch. The more pictures, the smaller they are."""
    side = 96 if count <= 5000 else 64
    if found.shape[0] * found.shape[1] <= side * side:
        return found.shape
    height, width, channels = found.shape_within(side)
    return (max(8, round(height / 8) * 8), max(8, round(width / 8) * 8), channels)


def _unflatten(dataset: Dataset) -> Reshaping | None:
    """Return the shape of the picture or signal that flat rows hold, if their values show one."""
    shape, columns = dataset.preprocessing.input_shape, dataset.preprocessing.columns
    if len(shape) > 1 or shape[0] < SHORTEST_SIGNAL or not all(c.is_number for c in columns):
        return None
    undo = f"--input {shape[0]} keeps it flat"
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
                reason = f"each row is a square picture; {undo}"
                return Reshaping(picture, order if channels > 1 else None, reason)
    if _correlation(rows, 1) > SIGNAL_CORRELATION and _have_similar_spreads(rows):
        reason = f"neighbouring values are alike, as in a signal; {undo}"
        return Reshaping((shape[0], 1), None, reason)
    return None


def _have_similar_spreads(centred: Array) -> bool:
    """Return whether the columns have like spreads, so that one normalisation suits them all."""
    spread = centred.std(axis=0)
    pairs = np.sort([spread[1:], spread[:-1]], axis=0)
    return bool((pairs[1] > SPREAD_JUMP * pairs[0]).mean() < MAX_JUMPS)


def _colour_order(rows: Array, side: int) -> ChannelOrder:
    """Return "first" if colours come in planes, where the pixel below lies `side` values on."""
    return "first" if _correlation(rows, side) > _correlation(rows, 3 * side) else "last"


def _correlation(centred: Array, distance: int) -> float:
    """Return the mean correlation of columns this far apart, each pair counting alike."""
    spread = np.sqrt((centred**2).mean(axis=0))
    products = (centred[:, distance:] * centred[:, :-distance]).mean(axis=0)
    spreads = spread[distance:] * spread[:-distance]
    return float((products[spreads > 0] / spreads[spreads > 0]).mean()) if spreads.any() else 0.0


def _as_signal(trials: Trials, dataset: Dataset) -> Reshaping | None:
    """Return the shape of the signals in an array of two-axis samples, unless they are pictures."""
    preprocessing = dataset.preprocessing
    shape = preprocessing.input_shape
    if len(shape) != 3 or shape[2] > 1:
        return None
    if not (isinstance(inputs := trials.inputs(), ArrayFile) and len(inputs.shape) == 3):
        return None
    step = 1 + len(dataset.train) * math.prod(shape) // SAMPLED_VALUES
    samples = dataset.train.take(slice(None, None, step))[..., 0].astype(np.float64)
    short, long = sorted(shape[:2])
    are_pixels = preprocessing.white is not None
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
    return Reshaping((length, channels), "first" if along else None, reason)


def _is_ordered(samples: Array, axis: int) -> bool:
    """Return whether neighbours along an axis are alike, as in time but not across sensors."""
    lines = np.moveaxis(samples, axis + 1, 0).reshape(samples.shape[axis + 1], -1)
    lines = lines - lines.mean(axis=1, keepdims=True)
    spread = lines.std(axis=1)
    lines = lines[spread > 0] / spread[spread > 0, None]
    if len(lines) < 4:
        return False
    distances = np.unique(np.linspace(2, len(lines) - 2, 8).astype(int))
    near, *far = (np.mean((lines[lag:] - lines[:-lag]) ** 2) for lag in (1, *distances))
    return bool(near < MAX_NEIGHBOUR_DIFFERENCE * np.mean(far))

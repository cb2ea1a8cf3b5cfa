"""Samples that are blank, or unlike all the others."""

from typing import NamedTuple

import numpy as np

from cnnctl.auditing.noise import spread
from cnnctl.auditing.opinions import Neighbours
from cnnctl.auditing.samples import Samples
from cnnctl.auditing.views import Views
from cnnctl.core.arrays import Array
from cnnctl.figures.thumbnails import is_picture

FAINTEST_PICTURE, FAINTEST_SIGNAL = 0.05, 1e-6
"""As shares of the usual contrast. A blank picture still has the noise of its camera."""
NEAREST = 5
MIN_SAMPLES = 20
ODD = 3
"""By how many deviations an odd sample's neighbours are further away than usual."""
ODD_ROW = 4
"""How many times further an odd row's neighbours are than those of nine rows in ten."""


class Oddity(NamedTuple):
    number: int
    reason: str


def find_blank(samples: Samples) -> Array:
    """The numbers of the pictures of one colour, or of the flat signals."""
    if samples.are_rows:
        return np.zeros(0, np.intp)
    contrast = np.concatenate([_contrast(chunk) for chunk in samples.chunks()])
    share = FAINTEST_PICTURE if is_picture(samples.form) else FAINTEST_SIGNAL
    return np.flatnonzero(contrast <= share * np.median(contrast))


def _contrast(chunk: Array) -> Array:
    """The deviation of each sample's liveliest channel."""
    channels = chunk.shape[-1] if chunk.ndim > 2 else 1
    lines = chunk.reshape(len(chunk), -1, channels).mT
    lines = lines.astype(np.result_type(chunk, np.float32), order="C")
    return np.asarray((lines - lines[..., :1]).std(axis=2).max(axis=1))


def find_odd(samples: Samples, views: Views, neighbours: Neighbours) -> list[Oddity]:
    """The oddest first."""
    distances = neighbours.distances[:, :NEAREST].mean(axis=1)
    if len(samples) < MIN_SAMPLES or not np.isfinite(distances).all():
        return []
    is_row = samples.are_rows
    limit = np.median(distances) + ODD * spread(distances)
    if is_row:  # where most rows lie very close, a deviation away is still no distance
        limit = ODD_ROW * max(np.quantile(distances, 0.9), 1)
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances > limit)]
    return [
        Oddity(each, _column(samples, views, neighbours, each) if is_row else "unlike the others")
        for each in order.tolist()
    ]


def _column(samples: Samples, views: Views, neighbours: Neighbours, number: int) -> str:
    """The one in which a row differs most from those nearest to it."""
    nearest = neighbours.numbers[number, :NEAREST]
    at = int(abs(views.looks[number] - np.median(views.looks[nearest], axis=0)).argmax())
    name = (samples.form.feature_names[at:] or [f"feature {at}"])[0]
    usual = np.median([samples.take(each)[at] for each in nearest])
    return f"{name} is {samples.take(number)[at]:.6g}, and {usual:.6g} in the nearest rows"

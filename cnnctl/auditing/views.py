"""The features by which samples are compared. They owe nothing to the config's network."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cnnctl.auditing.backbones import Viewer, choose_viewers
from cnnctl.auditing.frozen import Freezer, Photos, as_photos
from cnnctl.auditing.noise import spread
from cnnctl.auditing.opinions import FEW_SAMPLES, View, as_points
from cnnctl.auditing.samples import Samples
from cnnctl.core.arrays import Array, PixelStandard
from cnnctl.data.normalization import flat_picture
from cnnctl.figures.thumbnails import is_picture
from cnnctl.init.probing import all_poolings, useful_stages
from cnnctl.network.layers.random_convolutions import TAPS

MAX_VALUES = 100_000_000
"""In the features of one view."""
PLAIN_PIXELS = PixelStandard((0.5, 0.5, 0.5), (0.25, 0.25, 0.25))
SMALL_SIDE, TINY_SIDE = 48, 12
MAX_WAVES, MAX_STEPS, FEW_COLUMNS = 1000, 8, 3
FARTHEST = 4
"""In deviations. A wild value must not steer a fit."""


class Views(NamedTuple):
    features: list[View]
    """Each gets a fit of its own."""
    points: Array
    """Near each other where samples show the same thing."""
    looks: Array
    """Near each other where they look alike in every way."""
    title: str
    is_pretrained: bool = False


def look_at(samples: Samples, own_backbone: str | None, freezer: Freezer) -> Views:
    if is_picture(samples.form):
        return _of_pictures(samples, own_backbone, freezer)
    if len(samples.form.shape) == 2:
        return _of_signals(samples, freezer)
    rows = standard_scores(np.concatenate(list(samples.chunks())))
    return Views(_of_rows(rows), rows, rows, "their values")


def standard_scores(rows: Array) -> Array:
    """How many deviations each value lies from the usual. A rare category is 1 away."""
    is_flag = ((rows == 0) | (rows == 1)).all(axis=0)
    scores = (rows - np.median(rows, axis=0)) / np.where(is_flag, 1, spread(rows))
    return np.asarray(scores.clip(-1e6, 1e6), np.float32)


def _of_pictures(samples: Samples, own_backbone: str | None, freezer: Freezer) -> Views:
    shape = flat_picture(samples.form.input_shape) or samples.form.input_shape
    side = math.isqrt(shape[0] * shape[1])
    viewers = choose_viewers(len(samples), side, own_backbone, freezer.reporter)
    if not viewers:
        return _without_backbone(samples, side, freezer)
    whole, lasts = zip(*(_by_backbone(samples, viewer, freezer) for viewer in viewers), strict=True)
    features, points = [view.curved() for view in whole], as_points(lasts, same_length=True)
    if len(samples) <= FEW_SAMPLES:
        features.append(View(points).curved())
    title = " and ".join(viewer.backbone.title for viewer in viewers)
    if shape[2] not in (1, 3):  # a backbone sees only the mean of the bands
        means = np.concatenate([chunk.mean(axis=(1, 2)) for chunk in samples.chunks()])
        features += _of_rows(standard_scores(means))
    return Views(features, points, as_points(whole), title, is_pretrained=True)


def _by_backbone(samples: Samples, viewer: Viewer, freezer: Freezer) -> tuple[View, View]:
    """All its stages, which know textures too, and the last alone, which knows things."""
    backbone, side = viewer
    stages, poolings = useful_stages(backbone), all_poolings(backbone)
    means = poolings.index("mean") + 1
    if len(samples) > FEW_SAMPLES:
        stages, poolings = stages[len(stages) // 2 :], poolings[:means]
    parts = list(samples.parts.values())
    network = {"pretrained": backbone.name, "features": stages, "pooling": poolings}
    photos, form = as_photos(parts, samples.form, side, backbone.pixel_standard)
    whole, pieces = freezer.features(network | {"input": form.shape}, photos, form)
    last = pieces[-len(poolings) :][:means]
    return whole, View(whole.values[:, last[0].start : last[-1].stop])


def _without_backbone(samples: Samples, side: int, freezer: Freezer) -> Views:
    """Random filters see textures, and a few pixels the colours and the layout."""
    side, parts = min(SMALL_SIDE, 8 * math.ceil(side / 8)), list(samples.parts.values())
    layers = [
        {"type": "whiten", "kernel": 3, "epsilon": 0.01},
        {
            "type": "conv",
            "filters": 96,
            "kernel": 3,
            "stride": 2,
            "padding": 1,
            "activation": "relu",
        },
        {"type": "mean_pool", "size": side // 8},
        {"type": "dense"},
    ]
    photos, form = as_photos(parts, samples.form, side, PLAIN_PIXELS)
    textures, _ = freezer.features({"layers": layers}, photos, form)
    tiny = (Photos(part.store, samples.form, TINY_SIDE) for part in parts)
    pixels = _flat(chunk for store in tiny for chunk in store.chunks())
    features = [textures.curved(), _waves((pixels - pixels.mean(axis=0)) / (pixels.std() or 1))]
    points = as_points([textures, View(pixels)])
    return Views(features, points, points, "random filters")


def _of_signals(samples: Samples, freezer: Freezer) -> Views:
    (length, channels), count = samples.form.shape, len(samples)
    affordable = min(1e12 / count / length, 1e7) / (TAPS * channels)
    width = max(100, int(min(5000 if count <= FEW_SAMPLES else 1000, affordable, 1e8 / length)))
    layers = [{"type": "random_convolutions", "features": width}, {"type": "dense"}]
    shapes, _ = freezer.features({"layers": layers}, list(samples.parts.values()), samples.form)
    # Those filters sum to 0, so they are blind to a signal's level.
    starts = np.unique(np.linspace(0, length, max(1, 64 // channels), endpoint=False).astype(int))
    levels = _flat(np.add.reduceat(chunk, starts, 1, np.float64) for chunk in samples.chunks())
    features = [shapes, _waves(standard_scores(levels).clip(-FARTHEST, FARTHEST))]
    return Views(
        features, as_points([shapes]), as_points([shapes, View(levels)]), "random convolutions"
    )


def _of_rows(rows: Array) -> list[View]:
    """For a sum of a curve for each column, and for any smooth function of them all."""
    rows = rows.clip(-FARTHEST, FARTHEST)
    steps = min(MAX_STEPS, _width(rows) // rows.shape[1], len(rows) // 20)
    knots = np.quantile(rows, np.linspace(0, 1, steps + 1)[1:-1], axis=0).astype(np.float32)
    bent = np.hstack([rows, *(np.tanh(2 * (rows - knot)) for knot in knots)])
    emphasis = np.where(np.arange(bent.shape[1]) < rows.shape[1], 1, 0.3)
    return [View(bent, emphasis), _waves(rows)]


def _waves(rows: Array) -> View:
    """Random Fourier features of several lengths, on which ridge regression is a kernel's."""
    random, width = np.random.default_rng(0), _width(rows)
    mixing = random.standard_normal((rows.shape[1], width), np.float32)
    # Every other one reads only a few columns, so that useless ones cannot drown the rest.
    mixing[:, ::2] *= random.permuted(np.indices(mixing[:, ::2].shape)[0], axis=0) < FEW_COLUMNS
    pace = np.geomspace(0.5, 4, width, dtype=np.float32)
    mixing *= pace / np.sqrt(rows.var(axis=0) @ (mixing != 0)).clip(0.1)
    waves = rows @ mixing
    waves += random.uniform(0, 2 * np.pi, width).astype(np.float32)
    return View(np.cos(waves, out=waves), pace[0] / pace)


def _width(rows: Array) -> int:
    return max(100, min(MAX_WAVES, MAX_VALUES // len(rows)))


def _flat(chunks: Iterable[Array]) -> Array:
    return np.concatenate([chunk.reshape(len(chunk), -1) for chunk in chunks], dtype=np.float32)

"""The features by which `audit` compares samples. They do not depend on the config's network."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.auditing.dataset import AuditedData
from cnnctl.auditing.out_of_fold import FEW_SAMPLES, Features
from cnnctl.auditing.pictures import (
    affordable_side,
    as_photos,
    choose_backbones,
    photo_preprocessing,
)
from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array, PixelStandard
from cnnctl.core.reporter import Reporter
from cnnctl.data.normalization import flat_picture, robust_deviation
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.figures.thumbnails import is_picture
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.postprocessing import Postprocessing
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.config import NetworkConfig
from cnnctl.network.layers.random_convolutions import KERNEL_LENGTH
from cnnctl.network.network import Network, build_network
from cnnctl.network.objective import Objective
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.runs.starting_weights import measured_weights
from cnnctl.tasks.recipes.backbones import all_poolings, useful_stages
from cnnctl.training.head import emphasis_of
from cnnctl.training.solvers.ridge_regression import CHUNK, Standardized

PLAIN_PIXELS = PixelStandard((0.5, 0.5, 0.5), (0.25, 0.25, 0.25))
RANDOM_FILTERS = [
    {"type": "whiten", "kernel": 3, "epsilon": 0.01},
    {"type": "conv", "filters": 96, "kernel": 3, "stride": 2, "padding": 1, "activation": "relu"},
]
MAX_RANDOM_FILTER_SIDE = 48
LEVEL_FEATURES = 64
"""A signal's level is described by about this many sums over stretches of it."""
MAX_DEVIATIONS = 4
"""Standard scores are clipped to this, so that a wild value cannot steer a model."""
MAX_FOURIER_FEATURES = 1000
MAX_FOURIER_VALUES = 100_000_000
SPARSE_COLUMNS = 3
"""Every other Fourier feature reads this many columns, so that useless ones cannot drown all."""


class Description(NamedTuple):
    """The features of every sample."""

    title: str
    """What made them, in words."""
    feature_sets: list[Features]
    """Each of these gets its own model of the targets."""
    points: Array
    """Coordinates in which samples that look alike are near each other."""
    remarks: tuple[str, ...] = ()


def describe(
    data: AuditedData, own_backbone: str | None, backend: Backend, cache: Path, reporter: Reporter
) -> Description:
    """Compute the features that suit the samples. Offline, `own_backbone` may be used."""
    preprocessing = data.preprocessing
    if data.are_rows:
        return _describe_rows(np.concatenate(list(data.chunks())))
    if not is_picture(preprocessing):
        return _describe_signals(data, backend, reporter)
    shape = flat_picture(preprocessing.input_shape) or preprocessing.input_shape
    side = math.isqrt(shape[0] * shape[1])
    backbones = choose_backbones(len(data), side, own_backbone, reporter)
    if not backbones:
        return _describe_without_backbone(data, side, backend, reporter)
    pairs = [_run_backbone(each, data, side, backend, cache, reporter) for each in backbones]
    feature_sets = [all_stages for all_stages, _ in pairs]
    points = _as_points(feature_sets)
    if len(data) <= FEW_SAMPLES:
        feature_sets.append(Features(np.hstack([last_stage for _, last_stage in pairs])))
    if shape[2] not in (1, 3):  # A backbone sees only the mean of the bands.
        band_means = np.concatenate([chunk.mean(axis=(1, 2)) for chunk in data.chunks()])
        feature_sets += _describe_rows(band_means).feature_sets
    return Description(" and ".join(each.title for each in backbones), feature_sets, points)


def _run_backbone(
    backbone: Backbone,
    data: AuditedData,
    side: int,
    backend: Backend,
    cache: Path,
    reporter: Reporter,
) -> tuple[Features, Array]:
    """Return the features of all stages, which include textures, and of the last stage alone."""
    stages = useful_stages(backbone)
    poolings = all_poolings(backbone)
    global_poolings = poolings[: poolings.index("mean") + 1]
    if len(data) > FEW_SAMPLES:
        stages = stages[len(stages) // 2 :]
        poolings = global_poolings
    side = min(backbone.input_shape[0], affordable_side(backbone.name, len(data), side))
    forward = backbone_pass(backbone, side, stages, poolings, backend, cache, reporter)
    features = _extract(
        forward, as_photos(data.splits.values(), data.preprocessing, side), reporter
    )
    pieces = list(piece_columns(forward.model.spec.network).values())
    last = pieces[-len(poolings) :][: len(global_poolings)]
    return features, features.values[:, last[0].start : last[-1].stop]


def backbone_pass(
    backbone: Backbone,
    side: int,
    stages: list[str],
    poolings: list[str],
    backend: Backend,
    cache: Path,
    reporter: Reporter,
) -> ForwardPass:
    """Return a pass that gives the pooled stages of 8-bit colour squares of this side."""
    preprocessing = photo_preprocessing(side, backbone.pixel_standard)
    readout = {"input": preprocessing.shape, "features": stages, "pooling": poolings}
    config = NetworkConfig.model_validate({"pretrained": backbone.name, **readout}).with_units(1)
    *trunk, _head = backbone.network(config).nodes
    network = Network(trunk)
    weights = network.flatten(backbone.arrays(network, reporter.notice))
    model = Model(_feature_spec(config, network, preprocessing), weights)
    # This is the precision in which `init` runs backbones, so the two share their cached features.
    return ForwardPass(model, backend.for_backbone("auto"), cache=cache)


def _describe_without_backbone(
    data: AuditedData, side: int, backend: Backend, reporter: Reporter
) -> Description:
    """Describe pictures by random filters, whose outputs are averaged on a grid of 4 by 4."""
    side = min(MAX_RANDOM_FILTER_SIDE, 8 * math.ceil(side / 8))
    photos = as_photos(data.splits.values(), data.preprocessing, side)
    preprocessing = photo_preprocessing(side, PLAIN_PIXELS)
    layers = [*RANDOM_FILTERS, {"type": "mean_pool", "size": side // 8}]
    features = _run_random_layers(layers, photos, preprocessing, backend, reporter)
    remark = (
        "with no pretrained network, far fewer wrong labels and odd pictures are found; "
        "run audit again when online"
    )
    return Description("random filters", [features], _as_points([features]), (remark,))


def _describe_signals(data: AuditedData, backend: Backend, reporter: Reporter) -> Description:
    """Describe signals by random convolutions (ROCKET; Dempster et al., 2020), and their levels."""
    length, channels = data.preprocessing.shape
    layers = [
        {"type": "random_convolutions", "features": _kernel_count(len(data), length, channels)}
    ]
    splits = list(data.splits.values())
    shapes = _run_random_layers(layers, splits, data.preprocessing, backend, reporter)
    # Each of those kernels sums to 0, so none of them sees a signal's level.
    stretches = max(1, LEVEL_FEATURES // channels)
    starts = np.unique(np.linspace(0, length, stretches, endpoint=False).astype(int))
    sums = [np.add.reduceat(chunk, starts, 1, np.float64) for chunk in data.chunks()]
    levels = np.concatenate(sums, dtype=np.float32).reshape(len(data), -1)
    feature_sets = [shapes, _fourier_features(_standard_scores(levels))]
    return Description("random convolutions", feature_sets, _as_points([shapes, Features(levels)]))


def _kernel_count(count: int, length: int, channels: int) -> int:
    """Return how many random convolutions are affordable for `count` signals of this shape."""
    multiplications_per_step = min(1e12 / count / length, 1e7)
    within_time = multiplications_per_step / (KERNEL_LENGTH * channels)
    within_memory = 1e8 / length
    wanted = 5000 if count <= FEW_SAMPLES else 1000
    return max(100, int(min(wanted, within_time, within_memory)))


def _describe_rows(rows: Array) -> Description:
    """Describe rows for one linear model, and for one that can fit any smooth function."""
    scores = _standard_scores(rows)
    linear = Features(scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS))
    return Description("their values", [linear, _fourier_features(scores)], scores)


def _run_random_layers(
    layers: Iterable[object],
    splits: list[Split],
    preprocessing: Preprocessing,
    backend: Backend,
    reporter: Reporter,
) -> Features:
    """Return the outputs of layers that start at random, or from statistics of the first split."""
    config = NetworkConfig.model_validate({"layers": layers})
    network = build_network(config.layers, preprocessing.input_shape, [0.0] * len(config.layers))
    spec = _feature_spec(config, network, preprocessing)
    model = Model(spec, measured_weights(spec, splits[0], seed=0))
    return _extract(ForwardPass(model, backend), splits, reporter)


def _feature_spec(config: NetworkConfig, network: Network, inputs: Preprocessing) -> ModelSpec:
    """Return the spec of a network whose outputs are used as they are."""
    return ModelSpec(config, network, inputs, Postprocessing(inputs), Objective())


def _extract(forward: ForwardPass, splits: list[Split], reporter: Reporter) -> Features:
    values = np.concatenate([forward.collect(split, reporter=reporter) for split in splits])
    return Features(values, emphasis_of(forward.model.spec.network))


def _standard_scores(rows: Array) -> Array:
    """Return how many deviations each value lies from its column's median. A flag's is 0 or 1."""
    is_flag = ((rows == 0) | (rows == 1)).all(axis=0)
    scores = (rows - np.median(rows, axis=0)) / np.where(is_flag, 1, robust_deviation(rows))
    return np.asarray(scores.clip(-1e6, 1e6), np.float32)


def _fourier_features(scores: Array) -> Features:
    """Return random Fourier features (Rahimi and Recht, 2007), with emphasis on the slow ones."""
    scores = scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    random = np.random.default_rng(0)
    width = max(100, min(MAX_FOURIER_FEATURES, MAX_FOURIER_VALUES // len(scores)))
    mixing = random.standard_normal((scores.shape[1], width), np.float32)
    sparse = mixing[:, ::2]
    sparse *= random.permuted(np.indices(sparse.shape)[0], axis=0) < SPARSE_COLUMNS
    frequencies = np.geomspace(0.5, 4, width, dtype=np.float32)
    mixing *= frequencies / np.sqrt(scores.var(axis=0) @ (mixing != 0)).clip(0.1)
    angles = scores @ mixing
    angles += random.uniform(0, 2 * np.pi, width).astype(np.float32)
    return Features(np.cos(angles, out=angles), frequencies[0] / frequencies)


def _as_points(feature_sets: list[Features]) -> Array:
    """Join feature sets into coordinates in which each set counts equally.

    A wide set is reduced by a random projection, which roughly keeps distances.
    """
    joined = []
    for values, emphasis in feature_sets:
        count, width = values.shape
        standardized = Standardized(values, emphasis)
        chunks = (standardized.take(slice(at, at + CHUNK)) for at in range(0, count, CHUNK))
        max_width = 1536 if count <= FEW_SAMPLES else 384
        if width > max_width:
            projection = np.random.default_rng(0).standard_normal((width, max_width), np.float32)
            points = np.concatenate([chunk.astype(np.float32) @ projection for chunk in chunks])
        else:
            points = np.concatenate(list(chunks), dtype=np.float32)
        joined.append(points / np.sqrt(np.vecdot(points, points).mean()).clip(1e-12))
    return np.hstack(joined)

"""Fitting the out-of-distribution detector: Gaussians on some layers' features, and a threshold."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.data.range_check import FAR_SPANS
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import fold_numbers
from cnnctl.inference.detector import (
    TINY,
    Detector,
    FeatureOutput,
    Gaussians,
    directions,
    feature_outputs,
    lengths,
)
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.evaluation import BATCH_MEMORY
from cnnctl.metrics.threshold import threshold_for_false_alarms
from cnnctl.network.graph import INPUT
from cnnctl.training.detector.features import choose_features
from cnnctl.training.detector.gaussians import Capacity, fit_gaussians
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan

SUBSAMPLE_KEY = stream_key(0, "familiarity")
MIN_TO_VALIDATE = 20
FOLDS = 4
ENOUGH_HELD_OUT = 400
"""No further fold is scored once this many groups of samples have been."""
FALSE_ALARM_RATE = 0.06
"""The share of in-distribution samples that the detector may flag."""
STANDARD_ERRORS = 1.3
"""The threshold aims this far below that rate, so that nine models in ten keep under it."""
MIN_FALSE_ALARM_RATE = 0.02
FROM_SCRATCH = Capacity(max_centres=64, max_axes=16, samples_per_centre=12)
PRETRAINED = Capacity(max_centres=128, max_axes=16, samples_per_centre=50, shrinkage=0.05)
"""Pretrained features get coarse Gaussians. With finer ones, a stray object in a few training
pictures would stop looking unusual."""
MIN_CENTRES = 8
SHARE_OF_WEIGHTS = 0.1
VALUES_ALWAYS_ALLOWED = 8192
"""A feature output may add that share of the weights to the model file, or else this many."""
FLOOR_SHARES = (0.05, 0.3)
"""A feature output's `floors` are these shares of its two mean squared distances."""
MIN_DEVIATION = 0.02
MIN_RANGE_MARGIN = 1.0
RANGE_FALSE_ALARM_RATE = 0.01


@np.errstate(all="ignore")
def fit_detector(model: Model, head: Head, backend: Backend, max_samples: int) -> Detector | None:
    """Fit a detector on `head`, the layers after any cached ones, if the data allows one."""
    whole = head.whole.spec
    train = _subsample(head.plan.train, max_samples)
    validation = _clean_validation(head.plan)
    outputs = choose_features(whole, model.spec.network, has_validation=validation is not None)
    if not outputs or len(train) < 2:
        return None
    network = model.spec.network.with_outputs(feature_outputs(whole.network, outputs))
    forward = ForwardPass(model.with_spec(network=network), backend, memory=BATCH_MEMORY)

    def features_of(split: Split) -> list[Array]:
        batches = [
            [each.read(batch).copy() for each in outputs] for _, batch in forward.batches(split)
        ]
        return [np.concatenate(pieces) for pieces in zip(*batches, strict=True)]

    features = features_of(train)
    if not all(np.isfinite(lengths(each) ** 2).all() for each in features):
        return None
    folds = _folds(train)
    labels = train.targets.labels if whole.backbone else None
    fitted = [
        _fit_output(output, own, folds, _capacity(output, whole), labels)
        for output, own in zip(outputs, features, strict=True)
    ]
    scaled, gaussians, out_of_fold = zip(*fitted, strict=True)
    margin = _range_margin(train.sources()) if len(whole.preprocessing.shape) == 1 else None
    threshold = _threshold(np.sum(out_of_fold, axis=0))
    detector = Detector(whole.network, whole.preprocessing, scaled, gaussians, threshold, margin)
    if validation is None:
        return detector
    # Only validation samples show how much the network has overfitted. They are often few and so
    # get a wide margin, which is why they count only if the threshold flags too many of them.
    scores = detector.scores(features_of(_subsample(validation, max_samples)))
    if not np.isfinite(scores).all() or (scores > threshold).mean() <= FALSE_ALARM_RATE:
        return detector
    return replace(detector, threshold=max(threshold, _threshold(scores)))


def _subsample(split: Split, count: int) -> Split:
    """Return at most `count` of the samples, chosen at random."""
    return split.select(np.sort(permutation(SUBSAMPLE_KEY, 0, len(split))[:count]))


def _range_margin(split: Split) -> float:
    """Return by how many of its own widths a value must leave a column's range to flag its row.

    Each row is held against the range of the others, so long tails get a wider margin.
    """
    values = split.take(slice(None)).reshape(len(split), -1).astype(np.float64)
    ordered = np.sort(values, axis=0)
    excess = np.zeros(len(split))
    extremes = (
        (values.argmax(axis=0), ordered[-1] - ordered[-2], ordered[-2] - ordered[0]),
        (values.argmin(axis=0), ordered[1] - ordered[0], ordered[-1] - ordered[1]),
    )
    for rows, gaps, ranges in extremes:
        np.maximum.at(excess, rows, np.where(ranges > 0, gaps / ranges, 0))
    margin = np.quantile(excess, 1 - RANGE_FALSE_ALARM_RATE)
    return float(np.clip(margin, MIN_RANGE_MARGIN, FAR_SPANS))


def _clean_validation(plan: Plan) -> Split | None:
    """Return the validation split without copies of training samples, if enough of it is left."""
    split = plan.validation
    if split is not None and split.leaked is not None:
        split = split.select(~split.leaked)
    return split if split is not None and len(split) >= MIN_TO_VALIDATE else None


def _folds(split: Split) -> list[Array]:
    """Return flags for the samples that each fold holds out. Copies and groups stay together."""
    group_ids = split.group_ids if np.ptp(split.group_ids) else split.rows
    numbers = fold_numbers(group_ids, FOLDS)
    folds = []
    for number in range(numbers.max() + 1):
        folds.append(numbers == number)
        if len(np.unique(group_ids[numbers <= number])) >= ENOUGH_HELD_OUT:
            break
    return folds


def _capacity(output: FeatureOutput, spec: ModelSpec) -> Capacity:
    """Return how many centres and axes a feature output may have in this model."""
    capacity = PRETRAINED if spec.backbone else FROM_SCRATCH
    if output.layer == INPUT and len(spec.network.input_shape) == 3:
        # The mean of only a few pictures would show too much of them.
        return capacity._replace(max_centres=1)
    values = max(SHARE_OF_WEIGHTS * spec.network.parameters.size, VALUES_ALWAYS_ALLOWED)
    affordable = max(MIN_CENTRES, int(values / output.width) - capacity.max_axes)
    return capacity._replace(max_centres=min(capacity.max_centres, affordable))


def _fit_output(
    output: FeatureOutput,
    features: Array,
    folds: list[Array],
    capacity: Capacity,
    classes: Array | None,
) -> tuple[FeatureOutput, Gaussians, Array]:
    """Return the feature output with its statistics, its Gaussians, and out-of-fold scores."""
    points = directions(features) if output.by_direction else features
    # Only one of equal samples counts, or they would make a centre that is that very sample.
    is_distinct = np.zeros(len(points), bool)
    is_distinct[list({point.tobytes(): at for at, point in enumerate(points)}.values())] = True

    def fit(is_chosen: Array) -> Gaussians:
        rows = is_chosen & is_distinct if is_distinct[is_chosen].any() else is_chosen
        labels = None if classes is None else classes[rows]
        return fit_gaussians(output, features[rows], capacity, labels)

    def distances_of(held_out: Array) -> Array:
        gaussians = fit(~held_out)
        return gaussians.distances(output.points(features[held_out], gaussians.scale))

    distances = np.concatenate([distances_of(held_out) for held_out in folds])
    floors = FLOOR_SHARES * distances.mean(axis=0, dtype=float) + TINY
    output = output.model_copy(update={"floors": tuple(floors.tolist())})
    log_lengths = np.log(lengths(features))
    statistics = {
        "deviation": max(float(output.log_distance(distances).std()), MIN_DEVIATION),
        "length_mean": float(log_lengths.mean()),
        "length_deviation": max(float(log_lengths.std()), MIN_DEVIATION),
    }
    output = output.model_copy(update=statistics)
    scores = output.score(np.concatenate([features[held_out] for held_out in folds]), distances)
    return output, fit(is_distinct), scores


def _threshold(scores: Array) -> float:
    """Return a conformal threshold on in-distribution scores, with more margin if they are few."""
    standard_error = math.sqrt(FALSE_ALARM_RATE * (1 - FALSE_ALARM_RATE) / len(scores))
    rate = max(FALSE_ALARM_RATE - STANDARD_ERRORS * standard_error, MIN_FALSE_ALARM_RATE)
    least = float(scores.min())  # The formula needs scores from 0 up.
    return least + threshold_for_false_alarms(scores - least, rate)

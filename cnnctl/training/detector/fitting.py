"""Fitting the out-of-distribution detector, and finding how far familiar samples stray."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.data.range_check import FAR_SPANS
from cnnctl.data.splits.split import Split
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
from cnnctl.training.detector.gaussians import Detail, fit_gaussians
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan

KEY = stream_key(0, "familiarity")
MIN_TO_VALIDATE = 20
FOLDS = 4
ENOUGH_LEFT_OUT = 400
RATE, MIN_RATE, STANDARD_ERRORS = 0.06, 0.02, 1.3
"""The share of its own kind of data that a model flags is kept under `RATE` nine times in ten."""
FROM_SCRATCH = Detail(centres=64, axes=16, members=12)
PRETRAINED = Detail(centres=128, axes=16, members=50, slack=0.05)
"""Pretrained features have clusters and axes for things in general. Finer ones would learn what
is by chance in a few pictures, such as a bee on a flower, and excuse it in all."""
MIN_CENTRES = 8
SHARE_OF_WEIGHTS, VALUES_ALWAYS_ALLOWED = 0.1, 8192
"""What a feature output's centres may add to the model file."""
FLOOR_SHARES, MIN_DEVIATION = (0.05, 0.3), 0.02
MIN_RANGE_MARGIN, RANGE_RATE = 1.0, 0.01
"""A column's margin grows from this many ranges until it flags that share of the training rows."""


@np.errstate(all="ignore")
def fit_detector(model: Model, head: Head, backend: Backend, most: int) -> Detector | None:
    """Fit a detector to a head's model on at most so many samples; None if the data allows none."""
    whole, train, unseen = head.whole.spec, _some(head.plan.train, most), _unseen(head.plan)
    outputs = choose_features(whole, model.spec.network, has_unseen=unseen is not None)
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
    folds, labels = _folds(train), train.targets.labels if whole.backbone else None
    measured = [
        _measure(output, own, folds, _detail(output, whole), labels)
        for output, own in zip(outputs, features, strict=True)
    ]
    tuned, gaussians, left_out = zip(*measured, strict=True)
    margin = _range_margin(train.sources()) if len(whole.preprocessing.shape) == 1 else None
    threshold = _threshold(np.sum(left_out, axis=0))
    detector = Detector(whole.network, whole.preprocessing, tuned, gaussians, threshold, margin)
    if unseen is None:
        return detector
    # Only these show how much the network has learnt its training samples by heart. They are
    # often few, and so would raise a threshold that suits them merely by their wider margin.
    scores = detector.scores(features_of(_some(unseen, most)))
    if not np.isfinite(scores).all() or (scores > threshold).mean() <= RATE:
        return detector
    return replace(detector, threshold=max(threshold, _threshold(scores)))


def _some(split: Split, most: int) -> Split:
    """Return at most so many of the samples, chosen at random."""
    return split.select(np.sort(permutation(KEY, 0, len(split))[:most]))


def _range_margin(part: Split) -> float:
    """How many of its own ranges a value must lie outside a column's range, to flag its row.

    Each row is held against the range of the others, so long tails get a wider margin.
    """
    values = part.take(slice(None)).reshape(len(part), -1).astype(np.float64)
    ordered, excess = np.sort(values, axis=0), np.zeros(len(part))
    extremes = (
        (values.argmax(axis=0), ordered[-1] - ordered[-2], ordered[-2] - ordered[0]),
        (values.argmin(axis=0), ordered[1] - ordered[0], ordered[-1] - ordered[1]),
    )
    for rows, gaps, ranges in extremes:
        np.maximum.at(excess, rows, np.where(ranges > 0, gaps / ranges, 0))
    return float(np.clip(np.quantile(excess, 1 - RANGE_RATE), MIN_RANGE_MARGIN, FAR_SPANS))


def _unseen(plan: Plan) -> Split | None:
    """The validation part without copies of what the model has learnt, if enough is left."""
    if (part := plan.validation) is None:
        return None
    rows = part.rows if part.learnt is None else part.rows[~part.learnt]
    return replace(part, rows=rows) if len(rows) >= MIN_TO_VALIDATE else None


def _folds(part: Split) -> list[Array]:
    """The samples that are left out in each turn. A copy goes with the one it would vouch for."""
    units = part.group_ids if np.ptp(part.group_ids) else part.rows
    distinct, unit = np.unique(units, return_inverse=True)
    turn, folds = permutation(KEY, 1, len(distinct))[unit] % FOLDS, list[Array]()
    for number in range(min(FOLDS, len(distinct))):
        folds.append(turn == number)
        # Of a few large groups, each must have its turn.
        if len(np.unique(unit[turn <= number])) >= ENOUGH_LEFT_OUT:
            break
    return folds


def _detail(output: FeatureOutput, spec: ModelSpec) -> Detail:
    detail = PRETRAINED if spec.backbone else FROM_SCRATCH
    if output.layer == INPUT and len(spec.network.input_shape) == 3:
        return detail._replace(centres=1)  # the mean of a few pictures would show too much of them
    room = max(SHARE_OF_WEIGHTS * spec.network.parameters.size, VALUES_ALWAYS_ALLOWED)
    fitting = max(MIN_CENTRES, int(room / output.width) - detail.axes)
    return detail._replace(centres=min(detail.centres, fitting))


def _measure(
    output: FeatureOutput,
    features: Array,
    folds: list[Array],
    detail: Detail,
    classes: Array | None,
) -> tuple[FeatureOutput, Gaussians, Array]:
    """With the scores of samples against regions that were fitted without them."""
    points = directions(features) if output.by_direction else features
    # Repeats of one sample would make a centre that is that sample.
    is_first = np.zeros(len(points), bool)
    is_first[list({point.tobytes(): at for at, point in enumerate(points)}.values())] = True

    def gaussians_of(chosen: Array) -> Gaussians:
        distinct = chosen & is_first
        at = distinct if distinct.any() else chosen
        return fit_gaussians(output, features[at], detail, None if classes is None else classes[at])

    def distances_of(out: Array) -> Array:
        region = gaussians_of(~out)
        return region.distances(output.points(features[out], region.scale))

    distances = np.concatenate([distances_of(out) for out in folds])
    floors = FLOOR_SHARES * distances.mean(axis=0, dtype=float) + TINY
    output = output.model_copy(update={"floors": tuple(floors.tolist())})
    log_lengths = np.log(lengths(features))
    found = {
        "deviation": max(float(output.log_distance(distances).std()), MIN_DEVIATION),
        "length_mean": float(log_lengths.mean()),
        "length_deviation": max(float(log_lengths.std()), MIN_DEVIATION),
    }
    output = output.model_copy(update=found)
    scores = output.score(np.concatenate([features[out] for out in folds]), distances)
    return output, gaussians_of(is_first), scores


def _threshold(scores: Array) -> float:
    """The fewer the scores, the less they can be trusted, and the wider the margin."""
    rate = RATE - STANDARD_ERRORS * math.sqrt(RATE * (1 - RATE) / len(scores))
    least = float(scores.min())  # false alarms are measured on scores from 0 up
    return least + threshold_for_false_alarms(scores - least, max(rate, MIN_RATE))

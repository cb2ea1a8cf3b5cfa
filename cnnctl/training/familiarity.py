"""Measuring what a model is familiar with, and how far its own kind of data strays."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.data.range_check import FAR_SPANS
from cnnctl.data.splits.split import Split
from cnnctl.inference.familiarity import (
    TINY,
    Familiarity,
    Region,
    Tap,
    Tapping,
    directions,
    lengths,
)
from cnnctl.inference.runner import Runner, rows_within, useful_rows
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.scorer import BATCH_BUDGET
from cnnctl.metrics.threshold import threshold_for_false_alarms
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.network.graph import INPUT
from cnnctl.training.frozen import Head
from cnnctl.training.plan import Plan
from cnnctl.training.regions import Detail, fit_region
from cnnctl.training.taps import choose_taps

KEY = stream_key(0, "familiarity")
MAX_SAMPLES, MIN_TO_VALIDATE = 2000, 20
TURNS = 4
ENOUGH_LEFT_OUT = 400
RATE, MIN_RATE, STANDARD_ERRORS = 0.06, 0.02, 1.3
"""The share of its own kind of data that a model flags is kept under `RATE` nine times in ten."""
FROM_SCRATCH = Detail(centres=64, axes=16, members=12)
PRETRAINED = Detail(centres=128, axes=16, members=50, slack=0.05)
"""Pretrained features have clusters and axes for things in general. Finer ones would learn what
is by chance in a few pictures, such as a bee on a flower, and excuse it in all."""
MIN_CENTRES = 8
SHARE_OF_WEIGHTS, VALUES_ALWAYS_ALLOWED = 0.1, 8192
"""What a tap's centres may add to the model file."""
FLOOR_SHARES, MIN_DEVIATION = (0.05, 0.3), 0.02
MIN_RANGE_MARGIN, RANGE_RATE = 1.0, 0.01
"""A column's margin grows from this many ranges until it flags that share of the training rows."""


@np.errstate(all="ignore")
def measure_familiarity(
    model: Model, head: Head, whole: ModelSpec, backend: Backend, most: int = MAX_SAMPLES
) -> Familiarity | None:
    """For the model of a head within `whole`; None if the data allows no measure."""
    train, unseen = _some(head.plan.train, most), _unseen(head.plan)
    taps = choose_taps(whole, model.spec.network, has_unseen=unseen is not None)
    if not taps or len(train) < 2:
        return None
    reader = _Reader(model, Tapping(whole.network, taps), train, backend)
    features = reader.features(train)
    if not all(np.isfinite(lengths(each) ** 2).all() for each in features):
        return None
    turns, classes = _turns(train), whole.task.clusters(train.targets) if whole.backbone else None
    measured = [
        _measure(tap, own, turns, _detail(tap, whole), classes)
        for tap, own in zip(taps, features, strict=True)
    ]
    tuned, regions, left_out = zip(*measured, strict=True)
    margin = (
        _range_margin(_some(head.samples["train"], most))
        if len(whole.preprocessing.shape) == 1
        else None
    )
    familiarity = Familiarity(tuned, regions, _threshold(np.sum(left_out, axis=0)), margin)
    if unseen is None:
        return familiarity
    # Only these show how much the network has learnt its training samples by heart. They are
    # often few, and so would raise a threshold that suits them merely by their wider margin.
    scores = familiarity.scores(reader.features(_some(unseen, most)))
    if not np.isfinite(scores).all() or (scores > familiarity.threshold).mean() <= RATE:
        return familiarity
    return replace(familiarity, threshold=max(familiarity.threshold, _threshold(scores)))


def flag_part(model: Model, head: Head, saved: ModelSpec, role: str, backend: Backend) -> Array:
    """The saved model's flags for a held-out part, without running its frozen layers again."""
    assert saved.familiarity is not None
    part, flags = head.plan.held_out[role], []
    reader = _Reader(model, saved.tapping, part, backend)
    for start in range(0, len(part), MAX_SAMPLES):
        at = slice(start, start + MAX_SAMPLES)
        flags.append(saved.familiarity.flags(reader.features(replace(part, rows=part.rows[at]))))
        if saved.familiarity.range_margin:
            flags[-1] |= saved.outside_range(head.samples[role].take(at))
    return np.concatenate(flags)


def _some(part: Split, most: int) -> Split:
    if len(part) <= most:
        return part
    return replace(part, rows=part.rows[np.sort(permutation(KEY, 0, len(part))[:most])])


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


def _turns(part: Split) -> list[Array]:
    """The samples that are left out in each turn. A copy goes with the one it would vouch for."""
    units = part.group_ids if np.ptp(part.group_ids) else part.rows
    distinct, unit = np.unique(units, return_inverse=True)
    turn, turns = permutation(KEY, 1, len(distinct))[unit] % TURNS, list[Array]()
    for number in range(min(TURNS, len(distinct))):
        turns.append(turn == number)
        # Of a few large groups, each must have its turn.
        if len(np.unique(unit[turn <= number])) >= ENOUGH_LEFT_OUT:
            break
    return turns


def _detail(tap: Tap, spec: ModelSpec) -> Detail:
    detail = PRETRAINED if spec.backbone else FROM_SCRATCH
    if tap.layer == INPUT and len(spec.network.input_shape) == 3:
        return detail._replace(centres=1)  # the mean of a few pictures would show too much of them
    room = max(SHARE_OF_WEIGHTS * spec.network.parameters.size, VALUES_ALWAYS_ALLOWED)
    fitting = max(MIN_CENTRES, int(room / tap.width) - detail.axes)
    return detail._replace(centres=min(detail.centres, fitting))


def _measure(
    tap: Tap, features: Array, turns: list[Array], detail: Detail, classes: Array | None
) -> tuple[Tap, Region, Array]:
    """With the scores of samples against regions that were fitted without them."""
    points = directions(features) if tap.by_direction else features
    # Repeats of one sample would make a centre that is that sample.
    is_first = np.zeros(len(points), bool)
    is_first[list({point.tobytes(): at for at, point in enumerate(points)}.values())] = True

    def region_of(chosen: Array) -> Region:
        distinct = chosen & is_first
        at = distinct if distinct.any() else chosen
        return fit_region(tap, features[at], detail, None if classes is None else classes[at])

    def distances_of(out: Array) -> Array:
        region = region_of(~out)
        return region.distances(tap.points(features[out], region.scale))

    distances = np.concatenate([distances_of(out) for out in turns])
    floors = FLOOR_SHARES * distances.mean(axis=0, dtype=float) + TINY
    tap = tap.model_copy(update={"floors": tuple(floors.tolist())})
    log_lengths = np.log(lengths(features))
    found = {
        "deviation": max(float(tap.remoteness(distances).std()), MIN_DEVIATION),
        "length_mean": float(log_lengths.mean()),
        "length_deviation": max(float(log_lengths.std()), MIN_DEVIATION),
    }
    tap = tap.model_copy(update=found)
    scores = tap.score(np.concatenate([features[out] for out in turns]), distances)
    return tap, region_of(is_first), scores


def _threshold(scores: Array) -> float:
    """The fewer the scores, the less they can be trusted, and the wider the margin."""
    rate = RATE - STANDARD_ERRORS * math.sqrt(RATE * (1 - RATE) / len(scores))
    least = float(scores.min())  # false alarms are measured on scores from 0 up
    return least + threshold_for_false_alarms(scores - least, max(rate, MIN_RATE))


class _Reader:
    def __init__(self, model: Model, tapping: Tapping, like: Split, backend: Backend) -> None:
        feed, self._tapping = Feed(1, like.dtype.name), tapping
        program = build_prediction(model.spec.network, feed, None, tapped=tapping.tapped)
        rows = rows_within(backend, program, min(useful_rows(program), len(like)), BATCH_BUDGET, 0)
        program = replace(program, capacity=rows)
        self._runner = Runner(program, model.spec, backend, fixed=model.weights)

    def features(self, part: Split) -> list[Array]:
        runner, tapping = self._runner, self._tapping
        batches = [
            [each.copy() for each in tapping.features(runner.read, at.stop - at.start)]
            for at in runner.sweep(part, 0, len(part))
        ]
        return [np.concatenate(pieces) for pieces in zip(*batches, strict=True)]

"""Fitting without gradients: a bank of good patches, and a threshold from samples outside it."""

from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model
from cnnctl.metrics.distances import DistanceScorer
from cnnctl.metrics.threshold import fewest_for_rate, threshold_for_false_alarms
from cnnctl.network.layers.nearest import Nearest
from cnnctl.network.network import Network, Weights
from cnnctl.training.coreset import Search, choose_coreset
from cnnctl.training.frozen import Extractor
from cnnctl.training.leaving_out import spread_over_groups
from cnnctl.training.plan import Plan

MAX_VALUES = 2**28
"""Of the patches that the bank is chosen from, which are all in memory."""
TURNS = 20
"""The training samples are left out of the bank in so many groups."""


def frozen(network: Network) -> Network:
    return Network([replace(node, rate_scale=0.0) for node in network.nodes])


def check_plan(plan: Plan) -> None:
    """Refuse what asks for something that a bank cannot give."""
    network, training = plan.spec.config, plan.training
    faults = {
        "data.augment": (plan.augmenter, "sees each sample once, as it is"),
        "network.freeze": (network.freeze not in (None, True), "leaves the backbone as it is"),
        "network.weights": (network.weights, "fills its bank afresh from all the good samples"),
        "training.solver": (training.is_ridge, "fills a bank and solves nothing"),
        "training.threshold": (training.threshold, "sets it by training.false_alarm_rate"),
    }
    for place, (is_faulty, reason) in faults.items():
        if is_faulty:
            raise InputError(f"anomaly detection {reason}; remove this", place=place)
    if len(plan.train) < 2:
        raise InputError(
            "has 1 good sample to train on, but a threshold takes 2 or more", place="data.train"
        )


def fill_bank(
    weights: Weights, plan: Plan, reporter: Reporter, backend: Backend, ranks: Ranks
) -> tuple[Model, DistanceScorer]:
    """The model, and a scorer that has each training sample's distances from the others."""
    spec, network, node = plan.spec, plan.spec.network, plan.spec.network.nodes[-1]
    assert isinstance(node.layer, Nearest)
    if unused := plan.training.unused:
        reporter.notice(f"Anomaly detection takes no steps, so has no use for {listing(unused)}.")
    arrays, places, width = (
        network.name_arrays(weights),
        node.output.size,
        node.parameters["bank"].shape[1],
    )
    part = _within_memory(plan.train, max(2, MAX_VALUES // (places * width)), reporter)
    if len(network.nodes) > 1:
        before, uncached = Network(network.nodes[:-1]), replace(plan, cache=None)
        maps = Extractor(uncached, before, arrays, backend, reporter, ranks).features(part)
    else:
        maps = spec.preprocessing.normalize(part.take(slice(None)))
    patches = np.ascontiguousarray(node.layer.patches(node.site, maps).reshape(-1, width))
    search = Search(patches, spec, backend, ranks)
    bank = choose_coreset(search, node.layer.size, plan.training.seed, reporter)
    reporter.status(f"The bank holds {len(bank):,} of {len(patches):,} good patches.")
    model = Model(spec, network.flatten(arrays | node.layer.holding(node, patches[bank])))
    scorer = DistanceScorer(spec, backend, plan.train, ranks)
    scorer.load(model)
    turns = _turns(part, bank // places, reporter).repeat(places)
    scorer.remember(part, _left_out(search, bank, turns, reporter).reshape(-1, places))
    model = Model(replace(spec, threshold=_threshold(plan, part, scorer, reporter)), model.weights)
    scorer.load(model)
    return model, scorer


def _within_memory(train: Split, most: int, reporter: Reporter) -> Split:
    if len(train) <= most:
        return train
    part = replace(train, rows=train.rows[spread_over_groups(train.group_ids, most)])
    reporter.status(f"The bank is chosen from {len(part):,} samples; the others are only scored.")
    return part


def _turns(part: Split, banked: Array, reporter: Reporter) -> Array:
    """When each sample is left out. Copies go together, since one would vouch for the other."""
    for units in (part.group_ids, part.rows):
        turns = np.unique(units, return_inverse=True)[1] % TURNS
        if np.ptp(turns[banked]):
            return turns
        reporter.notice(
            "The good samples are all copies or of one group, so the threshold may be too low."
        )
    raise InputError("holds one sample's patches alone; raise its size", place="network.layers")


def _left_out(search: Search, bank: Array, turns: Array, reporter: Reporter) -> Array:
    """Each patch's distance from the bank, without what its own turn has put there."""
    distances, count = np.zeros(len(turns), np.float32), turns.max() + 1
    for turn in range(count):
        rows = np.flatnonzero(turns == turn)
        distances[rows] = search.distances(rows, bank[turns[bank] != turn])
        reporter.progress("Scoring left-out samples", turn + 1, count)
    return distances


def _threshold(plan: Plan, banked: Split, scorer: DistanceScorer, reporter: Reporter) -> float:
    """From the validation part if it has enough good samples, as it may stand for later times."""
    rate, train, origin = plan.training.alarm_rate, plan.train, "left out of the bank in turn"
    # The rest of a banked sample's group was scored with that sample in the bank, so too low.
    is_left_out = np.isin(train.rows, banked.rows) | ~np.isin(train.group_ids, banked.group_ids)
    part = replace(train, rows=train.rows[is_left_out])
    if other := plan.validation:
        rows = other.rows[(other.targets == 0) & ~np.isin(other.group_ids, train.group_ids)]
        if len(rows) >= fewest_for_rate(rate):
            part, origin = replace(other, rows=rows), "of the validation part"
    scores = scorer.outcome(part, reporter).badness
    if not np.isfinite(scores).all():
        raise InputError(
            "holds values so large that distances overflow; rescale them", place="data"
        )
    reporter.status(f"The threshold comes from {counted(len(part), 'good sample')} {origin}.")
    if len(part) < fewest_for_rate(rate):
        reporter.notice(
            f"A false alarm rate of {100 * rate:g}% takes {fewest_for_rate(rate):,} good samples "
            f"to measure; with {len(part):,} the threshold is estimated beyond their scores."
        )
    return threshold_for_false_alarms(scores, rate)

"""Fits PatchCore (Roth et al., 2022): a memory bank of good patches, and a conformal threshold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import fold_numbers
from cnnctl.data.store import Store
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.postprocessing import Outputs
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.metrics.threshold import min_samples_for_rate, threshold_for_false_alarms
from cnnctl.network.builder import Feed
from cnnctl.network.layers.nearest import Nearest
from cnnctl.network.network import OUTPUT, Network
from cnnctl.network.objective import Objective
from cnnctl.tasks.anomaly.coreset import PatchSearch, choose_coreset
from cnnctl.training.config import TrainingConfig
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Fitted, Solver, history_row, refuse_settings
from cnnctl.training.solvers.leave_group_out import spread_over_groups
from cnnctl.training.state import TrainState

MAX_VALUES = 2**28
"""The most values in the patches that the bank is chosen from, which are all held in memory."""
FOLDS = 20
"""The training samples are left out of the bank in this many folds."""

Distances = dict[Store, Array]
"""This maps each store to the distances of its rows' patches."""


class BankSolver(Solver):
    """Fills the last layer's bank in one pass. A resumed run fills it again."""

    def step_program(self, spec: ModelSpec, training: TrainingConfig, feed: Feed) -> None:
        """Return None, since there is no gradient step to compile."""
        return None

    def require_gradients(self) -> None:
        raise InputError(
            "anomaly is fitted without gradients, so has none to check and takes no training "
            "steps to time; `summary` gives each layer's FLOPs",
            place="task",
        )

    def with_defaults(self, training: TrainingConfig) -> TrainingConfig:
        return training.model_copy(update={"false_alarm_rate": training.alarm_rate})

    def freeze(self, network: Network, objective: Objective) -> Network:
        return Network([replace(node, rate_scale=0.0) for node in network.nodes])

    def check(self, plan: Plan) -> None:
        network, training = plan.spec.config, plan.training
        reasons = {
            "data.augment": (plan.augmenter, "sees each sample once, as it is"),
            "network.freeze": (network.freeze not in (None, True), "leaves the backbone as it is"),
            "network.weights": (network.weights, "fills its bank afresh from all the good samples"),
            "training.solver": (training.is_ridge, "fills a bank and solves nothing"),
            "training.threshold": (training.threshold, "sets it by training.false_alarm_rate"),
        }
        faults = {key: (value, f"{why}; remove this") for key, (value, why) in reasons.items()}
        refuse_settings("anomaly detection", faults)
        if len(plan.train) < 2:
            message = "has 1 good sample to train on, but a threshold takes 2 or more"
            raise InputError(message, place="data.train")

    def fit(self, state: TrainState, plan: Plan, context: Context) -> Fitted:
        if unused := plan.training.unused:
            notice = f"Anomaly detection takes no steps, so has no use for {listing(unused)}."
            context.reporter.notice(notice)
        # A run that is killed while it fills the bank must leave a folder to resume.
        context.writer.begin([])
        candidates = _candidates(plan, context.reporter)
        model, left_out = _fill_bank(Model(plan.spec, state.weights), candidates, plan, context)
        head = _ScoredHead(plan, _all_distances(model, plan, candidates, left_out, context))
        evaluator = head.final_evaluator(model, context)
        model = model.with_threshold(_threshold(plan, candidates, evaluator, context.reporter))
        scores = {name: evaluator.scores(split) for name, split in plan.splits.items()}
        history = [history_row(plan, 1, 1, 0.0, scores)]
        context.writer.begin(history)
        context.writer.checkpoint(None)  # This lets `--resume` notice that the data has changed.
        return Fitted(model, head, history)


class _ScoredHead(Head):
    """Lets the final scoring reuse the distances that were computed during the fit."""

    def __init__(self, plan: Plan, distances: Distances) -> None:
        super().__init__(plan)
        self._distances = distances

    def final_evaluator(self, model: Model, context: Context) -> Evaluator:
        evaluator = _LookupEvaluator(model, self.plan.metrics, context.backend)
        evaluator.distances = self._distances
        return evaluator


class _LookupEvaluator(Evaluator):
    """Looks distances up in place of running the network."""

    distances: Distances

    def batches(self, split: Split) -> Iterator[tuple[slice, Outputs]]:
        yield slice(0, len(split)), {OUTPUT: self.distances[split.store][split.rows]}


def _candidates(plan: Plan, reporter: Reporter) -> Split:
    """Return the training samples that the bank is chosen from: all whose patches fit in memory."""
    node, train = plan.spec.network.nodes[-1], plan.train
    most = max(2, MAX_VALUES // (node.output.size * node.parameters["bank"].shape[1]))
    if len(train) <= most:
        return train
    reporter.status(f"What is good is learnt from {most:,} samples; the rest are only scored.")
    return train.select(spread_over_groups(train.group_ids, most))


def _fill_bank(
    model: Model, candidates: Split, plan: Plan, context: Context
) -> tuple[Model, Array]:
    """Return the model with its bank, and the candidates' out-of-fold distances from that."""
    network, reporter = plan.spec.network, context.reporter
    *before, node = network.nodes
    assert isinstance(node.layer, Nearest)
    if before:
        extractor = ForwardPass(model.subnetwork(Network(before)), context.backend)
        maps = extractor.collect(candidates, context.ranks, reporter)
    else:
        maps = plan.spec.preprocessing.normalize(candidates.take(slice(None)))
    places, width = node.output.size, node.parameters["bank"].shape[1]
    patches = np.ascontiguousarray(node.layer.patches(node.site, maps).reshape(-1, width))
    search = PatchSearch(patches, plan.spec, context.backend, context.ranks)
    bank = choose_coreset(search, node.layer.size, plan.training.seed, reporter)
    reporter.status(f"Stored {len(bank):,} of {len(patches):,} good patches to compare with.")
    folds = _folds(candidates, bank // places, reporter).repeat(places)
    left_out, count = np.zeros(len(folds), np.float32), folds.max() + 1
    for fold in range(count):
        rows = np.flatnonzero(folds == fold)
        left_out[rows] = search.distances(rows, bank[folds[bank] != fold])
        reporter.progress("Scoring left-out samples", fold + 1, count)
    arrays = network.name_arrays(model.weights) | node.layer.holding(node, patches[bank])
    return Model(plan.spec, network.flatten(arrays)), left_out.reshape(-1, places)


def _folds(candidates: Split, banked: Array, reporter: Reporter) -> Array:
    """Return each candidate's fold. A group shares one, or its distances would be too low.

    `banked` has the candidate that each patch of the bank comes from.
    """
    for groups in (candidates.group_ids, candidates.rows):
        folds = fold_numbers(groups, FOLDS)
        if np.ptp(folds[banked]):
            return folds
        reporter.notice(
            "The good samples are all copies or of one group, so the threshold may be too low."
        )
    raise InputError("holds one sample's patches alone; raise its size", place="network.layers")


def _all_distances(
    model: Model, plan: Plan, candidates: Split, left_out: Array, context: Context
) -> Distances:
    """Return the distances of every split's samples. The candidates keep their out-of-fold ones."""
    stores = {split.store for split in plan.splits.values()}
    distances = {store: np.zeros((store.count, left_out.shape[1]), np.float32) for store in stores}
    distances[candidates.store][candidates.rows] = left_out
    others = plan.train.select(~np.isin(plan.train.rows, candidates.rows))
    forward = ForwardPass(model, context.backend, shares_weights=True)
    for split in filter(len, (others, *plan.held_out.values())):
        distances[split.store][split.rows] = forward.collect(split, context.ranks, context.reporter)
    return distances


def _threshold(plan: Plan, candidates: Split, evaluator: Evaluator, reporter: Reporter) -> float:
    """Find the threshold on good samples that have no patch in the bank they are scored by.

    The validation split is used if it has enough of them, since it may stand for later times.
    """
    rate, train = plan.training.alarm_rate, plan.train
    origin = "left out of the bank in turn"
    needed = min_samples_for_rate(rate)
    # The rest of a candidate's group scores too low, since that candidate was in the bank.
    is_unrelated = ~np.isin(train.group_ids, candidates.group_ids)
    good = train.select(np.isin(train.rows, candidates.rows) | is_unrelated)
    if validation := plan.validation:
        is_new = ~np.isin(validation.group_ids, train.group_ids)
        if len(unseen := validation.select(is_new & (validation.targets.values == 0))) >= needed:
            good, origin = unseen, "of the validation part"
    scores = evaluator.measure(good).results.severity
    if not np.isfinite(scores).all():
        message = "holds values so large that distances overflow; rescale them"
        raise InputError(message, place="data")
    reporter.status(f"The threshold comes from {counted(len(good), 'good sample')} {origin}.")
    if len(good) < needed:
        reporter.notice(
            f"A false alarm rate of {100 * rate:g}% takes {needed:,} good samples to measure; "
            f"with {len(good):,} the threshold is estimated beyond their scores."
        )
    return threshold_for_false_alarms(scores, rate, good.group_ids)

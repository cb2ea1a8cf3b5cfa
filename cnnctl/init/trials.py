"""Trying a draft on its data, which is already loaded. The test part is never looked at."""

import math
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.config.source import read_config
from cnnctl.core.errors import RunError
from cnnctl.core.reporter import Reporter
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import Splitter
from cnnctl.inference.forward import BATCH_MEMORY, ForwardPass
from cnnctl.inference.spec import Model
from cnnctl.init.draft import Draft
from cnnctl.metrics.scores import Scores
from cnnctl.network.network import Network
from cnnctl.network.objective import Objective
from cnnctl.runs.setup import Setup, set_up
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Fitted
from cnnctl.training.solvers.ridge import left_out_scores, ridge_head, solve_head
from cnnctl.training.state import TrainState

FOLDS = 5
ENOUGH_SCORED = 1000
TIMED_SAMPLES = 4


def rehearse(draft: Draft, dataset: Dataset) -> Setup:
    """Check the draft as `train` will."""
    config = read_config(draft.written(Path())).config
    augment = config.data.augment if config.data else []
    data = dataset.config.model_copy(update={"augment": augment})
    return set_up(config, replace(dataset, config=data))


def leave_out(draft: Draft, dataset: Dataset, backend: Backend) -> Scores:
    """The scores of a draft with the ridge solver, on training units that are left out in turn."""
    plan = replace(rehearse(draft, dataset).plan, validation=None, test=None)
    weights = starting_weights(plan, Reporter())
    head = ridge_head(plan, weights, Context(backend, Reporter(draft.reporter)))
    return left_out_scores(plan, solve_head(head)[1])


def can_cross_validate(dataset: Dataset) -> bool:
    return len(np.unique(dataset.train.group_ids)) >= 2 * FOLDS


def trial_splitter(draft: Draft, train: Split) -> Splitter:
    """Keeps units whole and classes in proportion, and gives every trial the same folds."""
    classes = train.all_targets.values if draft.kind.has_classes else None
    return Splitter(np.asarray(train.all_group_ids), classes, seed=0)


def cross_validate(draft: Draft, dataset: Dataset, backend: Backend) -> float:
    """The mean loss on training rows that were left out; infinite if training diverges."""
    plan = rehearse(draft, dataset).plan
    train = plan.train
    splitter = trial_splitter(draft, train)
    total = scored = 0.0
    for fold in range(FOLDS):
        inner, outer = splitter.k_fold(train.rows, FOLDS)[fold]
        trial = replace(plan, train=replace(train, rows=inner), validation=None, test=None)
        total += len(outer) * _loss(trial, replace(train, rows=outer), backend)
        scored += len(outer)
        if scored >= ENOUGH_SCORED:
            break
    return total / scored


def fit(plan: Plan, backend: Backend, reporter: Reporter | None = None) -> Fitted:
    """Fit a plan from its starting weights, without finishing or storing the model."""
    state = TrainState(starting_weights(plan, Reporter()))
    return plan.solver.fit(state, plan, Context(backend, reporter or Reporter()))


def seconds_per_sample(plan: Plan, frozen: Network, backend: Backend) -> float:
    """Time some first layers. Their weights are left at 0, which takes no less time."""
    spec = replace(plan.spec, network=frozen, objective=Objective())
    backend = backend.with_precision(plan.training.precision)
    forward = ForwardPass(Model(spec, frozen.zeros()), backend)
    samples = plan.train.take(slice(min(TIMED_SAMPLES, forward.rows_within(BATCH_MEMORY))))
    return min(timeit.repeat(lambda: forward.run(samples), number=1, repeat=2)) / len(samples)


def _loss(plan: Plan, left_out: Split, backend: Backend) -> float:
    try:
        fitted = fit(plan, backend)
    except RunError:
        return math.inf
    evaluator = plan.evaluator(fitted.head.whole_model(fitted.model), Context(backend))
    return float(evaluator.scores(left_out)["loss"])

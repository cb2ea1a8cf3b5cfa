"""Trying a draft on its data, which is already loaded. The test part is never looked at."""

import math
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
from cnnctl.init.draft import Draft
from cnnctl.runs.setup import Setup, set_up
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.tasks.base import Scores
from cnnctl.training.fit import fit
from cnnctl.training.frozen import Head
from cnnctl.training.plan import Plan
from cnnctl.training.ridge import left_out_scores, solve_head
from cnnctl.training.state import TrainState

FOLDS = 5
ENOUGH_SCORED = 1000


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
    head = Head(plan, weights, backend, Reporter(draft.reporter))
    _, left_out = solve_head(head.plan, head.features)
    return left_out_scores(plan.spec, left_out, np.asarray(plan.train.targets))


def can_cross_validate(dataset: Dataset) -> bool:
    return len(np.unique(dataset.train.group_ids)) >= 2 * FOLDS


def trial_splitter(draft: Draft, train: Split) -> Splitter:
    """Keeps units whole and classes in proportion, and gives every trial the same folds."""
    classes = train.all_targets if draft.kind.has_classes else None
    return Splitter(np.asarray(train.all_group_ids), classes, seed=0)


def cross_validate(draft: Draft, dataset: Dataset, backend: Backend) -> float:
    """The mean loss on training rows that were left out; infinite if training diverges."""
    plan = rehearse(draft, dataset).plan
    train = plan.train
    splitter = trial_splitter(draft, train)
    total = scored = 0.0
    for fold in range(FOLDS):
        inner, outer = splitter.fold(train.rows, fold, FOLDS)
        trial = replace(plan, train=replace(train, rows=inner), validation=None, test=None)
        total += len(outer) * _loss(trial, replace(train, rows=outer), backend)
        scored += len(outer)
        if scored >= ENOUGH_SCORED:
            break
    return total / scored


def _loss(plan: Plan, left_out: Split, backend: Backend) -> float:
    state = TrainState(starting_weights(plan, Reporter()))
    try:
        fitted = fit(state, plan, Reporter(), backend)
    except RunError:
        return math.inf
    fitted.scorer.load(fitted.model)
    return float(fitted.scorer.scores(left_out)["loss"])

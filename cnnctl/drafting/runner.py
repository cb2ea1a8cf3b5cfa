"""Running trials: the trainings by which `init` and `tune` compare settings.

Trials use only the training split. A `Plan` holds all that one training needs: the network, the
data and the settings. Its head is the part of the network after any frozen layers.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.reporter import Reporter
from cnnctl.data.leaks.history import TRAINED
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.assignment import choose_splitter
from cnnctl.data.splits.splitter import Fold, Splitter
from cnnctl.inference.spec import Model
from cnnctl.network.network import Weights
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.tasks.recipes.costs import forward_cost, training_cost
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.interrupts import Interrupts
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState

FOLDS = 5


class TrialStoppedError(Exception):
    """A trial was interrupted from outside, which says nothing about its settings."""


class TrialRunner:
    """Trains trials, and counts their cost in multiplications so that callers can keep a budget."""

    def __init__(self, backend: Backend, reporter: Reporter, *, one_thread: bool = False) -> None:
        """Make a runner. `one_thread` keeps results independent of the number of cores.

        It limits only training steps, since a forward pass gives the same values on any number.
        """
        self.backend = backend
        self.reporter = reporter
        self.interrupts = Interrupts()
        self.spent = 0.0
        """The multiplications so far. Those whose results came from a cache count too."""
        self._step_backend = copy(backend)
        if one_thread:
            self._step_backend.threads = 1

    def start(self, plan: Plan) -> tuple[Head, Weights]:
        """Run any frozen layers on the training split, and return the head and its weights."""
        plan = replace(plan, validation=None, test=None)
        weights = starting_weights(plan, self.reporter)
        head = plan.batches.head(plan, weights, Context(self.backend, self.reporter))
        frozen_cost = forward_cost(plan.spec.network) - forward_cost(head.plan.spec.network)
        self.spent += frozen_cost * len(plan.train)
        return head, head.narrowed(TrainState(weights)).weights

    def train(self, plan: Plan, weights: Weights) -> Model:
        """Train from these weights and return the model, which is neither calibrated nor saved."""
        self.spent += training_cost(plan)
        context = Context(self._step_backend, interrupts=self.interrupts)
        fitted = plan.solver.fit(TrainState(weights), plan, context)
        if fitted.is_stopped:
            raise TrialStoppedError
        return fitted.head.whole_model(fitted.model)


def splitter_of(dataset: Dataset) -> Splitter:
    """Return a splitter that treats the training split as the config treated all the data."""
    train = dataset.train
    classes = train.all_targets.strata
    group_ids = np.asarray(train.all_group_ids)
    return choose_splitter(dataset.config, group_ids, classes, dataset.times, Reporter())


def make_folds(dataset: Dataset, enough: int) -> list[Fold]:
    """Return as many folds of the training split as it takes to hold out `enough` samples.

    Samples that the starting weights were trained on cannot score a trial, and are not held out.
    """
    folds: list[Fold] = []
    for train, held_out in splitter_of(dataset).cross_validation(dataset.train.rows, FOLDS):
        unseen = held_out[dataset.earlier_splits[held_out] != TRAINED]
        if len(unseen) and sum(len(fold.held_out) for fold in folds) < enough:
            folds.append(Fold(train, unseen))
    return folds

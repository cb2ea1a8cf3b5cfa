"""Prediction intervals for regression, by conformal prediction (Vovk et al., 2005).

A model stores the errors that it makes on samples that it has not learnt from. An interval is the
prediction plus and minus a quantile of those. About 300 errors are needed for a 90% interval to
cover 87 to 93%. Few validation splits are that large, so cross-validation supplies them if it can.
The test split is the last resort.
"""

import math
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import CnnctlError
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import Splitter
from cnnctl.inference.spec import Model
from cnnctl.tasks.recipes.costs import training_cost
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Fitted
from cnnctl.training.state import TrainState

ENOUGH_ERRORS = 1000
STORED_ERRORS = 199
"""More errors are stored as this many quantiles, in steps of half a percent."""
FOLDS = 10
"""With fewer, the folds' models learn from fewer rows, and their larger errors widen intervals."""
MAX_COST = 3e11
"""The multiplications that the models of the folds may take together, which is a few seconds."""


def fit_intervals(model: Model, fitted: Fitted, context: Context) -> list[list[float]]:
    """Return each target's ascending absolute errors on unseen samples, in standardised units."""
    plan = fitted.head.plan
    errors = _errors(model, plan, plan.validation, context)
    # Starting weights may have learnt from the training split, which leaving out cannot undo.
    if plan.spec.config.weights is None and fitted.left_out:
        positions, outputs, *_ = fitted.left_out
        errors += list(outputs - plan.train.targets.values[positions])
    elif len(errors) < ENOUGH_ERRORS:
        errors += _out_of_fold_errors(plan, context) or _errors(model, plan, plan.test, context)
    ascending = np.sort(np.abs(errors).reshape(-1, plan.spec.targets.outputs), axis=0)
    kept = min(len(errors), STORED_ERRORS)
    ranks = -(-np.arange(1, kept + 1) * (len(errors) + 1) // (kept + 1))
    if not np.isfinite(ascending[ranks - 1]).all():
        return [[] for _ in ascending.T]
    return [[float(f"{error:.5g}") for error in column] for column in ascending[ranks - 1].T]


def _errors(model: Model, plan: Plan, split: Split | None, context: Context) -> list[Array]:
    """Return the errors on the samples of a split that have not leaked from training."""
    if split and split.leaked is not None:
        split = split.select(~split.leaked)
    if not split:
        return []
    split = split.spread(4 * ENOUGH_ERRORS)
    results = plan.evaluator(model, context).measure(split).results
    return list(results.outputs - split.targets.values)


def _out_of_fold_errors(plan: Plan, context: Context) -> list[Array]:
    """Train again without each fold of whole groups, unless that is costly or cannot be done."""
    spec, train = plan.spec, replace(plan.train, all_leaked=None)
    splitter = Splitter(plan.train.stretches(to_leave_out=True))
    folds = splitter.cross_validation(np.arange(len(train)), FOLDS)
    wanted = min(len(folds), math.ceil(FOLDS * ENOUGH_ERRORS / len(train)))
    affordable = int(MAX_COST / training_cost(plan))
    starts_fresh = spec.config.weights is None and len(spec.network.input_shape) == 1
    if not starts_fresh or len(folds) < 2 or 2 * affordable < wanted:
        return []
    errors, quiet = [], Context(context.backend, ranks=context.ranks)
    validation = plan.validation if plan.training.needs_validation else None
    for learnt, held_out in folds[: min(wanted, affordable)]:
        fold = replace(plan, train=train.select(learnt), validation=validation, test=None)
        start = TrainState(spec.network.initialize(plan.training.seed))
        try:
            model = plan.solver.fit(start, fold, quiet).model
        except CnnctlError:  # A fold that diverges must not cost the finished model.
            return []
        errors += _errors(model, fold, train.select(held_out), quiet)
    return errors

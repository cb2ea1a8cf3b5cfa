"""Choosing the least confidence from which a find counts as an object."""

from collections.abc import Iterable

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import Model
from cnnctl.tasks.detection.matching import Matching
from cnnctl.tasks.detection.metrics import totals_at
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Fitted
from cnnctl.training.solvers.gradient import GradientSolver
from cnnctl.training.state import TrainState

THRESHOLDS = np.arange(5, 96) / 100
SMOOTHING = 0.04
"""The deviation of the Gaussian that smooths a score over neighbouring thresholds."""
F1_TOLERANCE = 0.01
"""An F1 this far below the best is as good, as far as a validation part can tell."""


def best_threshold(matchings: Iterable[Matching], classes: int) -> float | None:
    """Return the threshold that counts best, of those whose F1 is nearly the best.

    F1 is flat around its peak, while counts go from too many to too few. If no threshold finds any
    object, the result is None.
    """
    hits, finds, objects, count_errors = totals_at(THRESHOLDS, matchings, classes).T
    if not hits.any():
        return None
    f1 = _smoothed(2 * hits / (finds + objects))
    count_errors = _smoothed(count_errors).round(6)
    count_errors[f1 < f1.max() - F1_TOLERANCE] = np.inf
    best = THRESHOLDS[count_errors == count_errors.min()]
    return float(best[len(best) // 2])


def _smoothed(scores: Array) -> Array:
    weights = np.exp(-0.5 * np.square((THRESHOLDS[:, None] - THRESHOLDS) / SMOOTHING))
    return np.asarray(weights @ scores / weights.sum(axis=1))


class ThresholdSolver(GradientSolver):
    """Gradient descent, whose finished model gets a threshold unless the config gives one."""

    def fit(self, state: TrainState, plan: Plan, context: Context) -> Fitted:
        fitted = super().fit(state, plan, context)
        self._head = fitted.head
        return fitted

    def calibrate(self, model: Model, plan: Plan, context: Context) -> Model:
        """Choose the threshold on the validation pictures, or else on some training pictures."""
        if plan.training.fixed_threshold is not None:
            return model
        splits = self._head.final_splits(is_stopped=False)
        if not (pictures := splits.get("validation")):
            pictures = splits["train"]
            context.reporter.notice(
                "The threshold is chosen on training pictures, so it may miss objects in new "
                "ones. To choose it on held-out pictures, set data.validation_rate."
            )
        elif pictures.leaked is not None and not pictures.leaked.all():
            pictures = pictures.select(~pictures.leaked)
        measured = self._head.final_evaluator(model, context).measure(pictures, context.reporter)
        threshold = best_threshold(measured.results.matchings, model.spec.targets.outputs)
        return model.with_threshold(threshold)

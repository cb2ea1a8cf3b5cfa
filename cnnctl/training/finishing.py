"""A whole training run: the solver's fit, and the steps that finish every model.

Those are calibration, the threshold, the out-of-distribution detector, saving and the final
scores. If the scores show that batch norm's statistics are stale, the steps are taken again.

A `Plan` holds the model's description (its spec), the settings and the data splits. The head is the
part of the network after any frozen layers whose outputs were computed ahead.
"""

import time
from dataclasses import dataclass

import numpy as np

from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.evaluation import Evaluation
from cnnctl.metrics.scores import Scores
from cnnctl.training.batch_norm import learning_norms, recompute_statistics
from cnnctl.training.calibration import can_calibrate, with_found_threshold
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Fitted
from cnnctl.training.state import Row, TrainState

STALE_FACTOR = 1.25
STALE_MARGIN = 0.02
"""Statistics are suspected if the final training loss is this far above the running one."""
DETECTOR_SAMPLES = 2000
DETECTOR_SAMPLES_IF_STOPPED = 250
"""After a signal the detector is fitted on fewer samples, since its sender is waiting."""


@dataclass(frozen=True)
class Trained:
    """The result of a run. The model itself has already gone to the writer."""

    spec: ModelSpec
    """The spec of the saved model."""
    evaluations: dict[str, Evaluation]
    history: list[Row]
    steps: int
    best_epoch: int | None
    seconds: float
    """The time until the model was first saved."""
    signal: int
    """The signal that stopped the run, on any rank, or else 0."""


def train(state: TrainState, plan: Plan, context: Context) -> Trained:
    """Fit a model from `state`, finish it, hand it to the writer and score it on every split."""
    started = time.perf_counter()
    with context.interrupts:
        fitted = plan.solver.fit(state, plan, context)
        if fitted.is_stopped:
            context.reporter.status("The checkpoint and the model are saved. Writing the report.")
        calibrated = _calibrate(fitted.model, fitted, context)
        model = _save(calibrated, fitted, context)
    seconds = time.perf_counter() - started
    signal = int(context.ranks.gather(np.array([context.interrupts.number])).max())

    head, reporter = fitted.head, context.reporter
    splits = head.final_splits(bool(signal))
    scored = splits.pop("train")
    on_train = head.final_evaluator(calibrated, context).evaluate(scored, reporter)
    if not signal and scored is head.plan.train and _is_stale(on_train.scores, fitted):
        weights = recompute_statistics(calibrated.weights, head.plan, context)
        fresh = _calibrate(Model(calibrated.spec, weights), fitted, context)
        again = head.final_evaluator(fresh, context).evaluate(scored, reporter)
        if again.scores["loss"] < on_train.scores["loss"]:
            reporter.status("Measured batch norm's statistics anew for the final weights.")
            model, on_train = _save(fresh, fitted, context), again
    evaluator = head.final_evaluator(model, context)
    held_out = {name: evaluator.evaluate(split, reporter) for name, split in splits.items()}
    return Trained(
        spec=head.whole_spec(model.spec),
        evaluations={"train": on_train} | held_out,
        history=fitted.history,
        steps=fitted.steps,
        best_epoch=fitted.best_epoch,
        seconds=seconds,
        signal=signal,
    )


def _calibrate(model: Model, fitted: Fitted, context: Context) -> Model:
    """Return the model with calibrated probabilities or intervals, and with its threshold."""
    plan = fitted.head.plan
    if not fitted.is_stopped:
        model = plan.solver.calibrate(model, plan, context)
        if plan.fit_intervals:
            model = model.with_spec(errors=plan.fit_intervals(model, fitted, context))
    return with_found_threshold(model, plan, context)


def _save(model: Model, fitted: Fitted, context: Context) -> Model:
    """Give the model its out-of-distribution detector, save it, and return it."""
    head = fitted.head
    if fit_detector := head.plan.fit_detector:
        samples = DETECTOR_SAMPLES_IF_STOPPED if fitted.is_stopped else DETECTOR_SAMPLES
        model = model.with_spec(detector=fit_detector(model, head, context.backend, samples))
    context.writer.model(head.whole_model(model))
    return model


def _is_stale(scores: Scores, fitted: Fitted) -> bool:
    """Return whether the model does clearly worse on its training split than while it trained."""
    plan, running = fitted.head.plan, fitted.history[(fitted.best_epoch or 0) - 1]
    if not learning_norms(plan.spec.network):
        return False
    now, then = scores["loss"], running["train_loss"]
    if can_calibrate(plan):  # Calibration changes the loss, but not the mistakes.
        now, then = 1 - scores["accuracy"], 1 - running["train_accuracy"]
    return bool(now > then * STALE_FACTOR + STALE_MARGIN)

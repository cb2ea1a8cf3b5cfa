"""Gradient descent: the loop of steps and epochs, and when it saves and stops."""

import math
import time
from dataclasses import replace

from cnnctl.core.errors import InputError, RunError
from cnnctl.inference.spec import Model
from cnnctl.network.network import Weights
from cnnctl.training.batch_norm import SETTLING_STEPS, learning_norms, recompute_statistics
from cnnctl.training.calibration import temperature_scaled, with_found_threshold
from cnnctl.training.config import DEFAULT_EPOCHS, MAX_STEPS, TrainingConfig
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan
from cnnctl.training.schedules import Length, Rates
from cnnctl.training.solvers.base import Fitted, Solver, history_row
from cnnctl.training.state import Row, TrainState
from cnnctl.training.stepper import Stepper
from cnnctl.training.stopping import Stopper

CHECKPOINT_SECONDS = 30.0
REPORT_SECONDS = 0.1


class GradientSolver(Solver):
    """Trains the layers that are not frozen, a batch at a time."""

    def with_defaults(self, training: TrainingConfig) -> TrainingConfig:
        if training.epochs or training.iterations:
            return training
        return training.model_copy(update={"epochs": DEFAULT_EPOCHS})

    def check(self, plan: Plan) -> None:
        if plan.length.total > MAX_STEPS:
            raise InputError(
                f"comes to {plan.length.total:,} steps, past the limit of {MAX_STEPS:,}",
                place="training.epochs",
            )

    def length(self, training: TrainingConfig, samples: int) -> Length:
        return training.length(samples)

    def moments(self, training: TrainingConfig) -> tuple[str, ...]:
        """Return the names of the optimizer's state vectors, which checkpoints hold."""
        return training.moments

    def fit(self, state: TrainState, plan: Plan, context: Context) -> Fitted:
        head = plan.batches.head(plan, state.weights, context)
        loop = _Loop(head.narrowed(state), head, context)
        context.interrupts.defer()
        return loop.run()

    def calibrate(self, model: Model, plan: Plan, context: Context) -> Model:
        return temperature_scaled(model, plan, context)


class _Loop:
    """One run of gradient descent on the head: all layers but frozen ones that were run ahead."""

    def __init__(self, state: TrainState, head: Head, context: Context) -> None:
        plan, training = head.plan, head.plan.training
        self._head = head
        self._plan = plan
        self._context = context
        self._evaluator = plan.evaluator(Model(plan.spec, state.weights), context)
        held_bytes = 0 if plan.train.array is None else plan.train.array.nbytes
        held_bytes += self._evaluator.forward.footprint(plan.train)
        self._stepper = Stepper(plan, context.backend, context.ranks, held_bytes)
        self._stepper.restore(state)
        self._evaluator.forward.load(state.weights)  # This frees the starting weights.
        self._stopper = Stopper(training.early_stopping) if training.early_stopping else None
        self._rates = Rates(training.optimizer.learning_rate, training.schedule, plan.length)
        self._has_norms = bool(learning_norms(plan.spec.network))
        self._recomputed: tuple[int, Weights] | None = None
        """A step's number, with its weights and their recomputed batch-norm statistics."""
        self._best, state.best = state.best, None
        self._history: list[Row] = []
        for row in state.history:
            self._observe(row)

    def run(self) -> Fitted:
        """Train to the end. A signal stops it early, and leaves a checkpoint and a model."""
        plan, context, stepper = self._plan, self._context, self._stepper
        context.writer.begin(self._history)
        if stepper.number:
            what = "The run already ended," if self._is_finished else "Resuming"
            context.reporter.status(f"{what} at step {stepper.number:,} of {plan.length.total:,}.")
        context.reporter.training_began(stepper.number, *plan.length)
        try:
            is_stopped = self._take_steps()
            self._save_checkpoint()
            if is_stopped:  # Stop before scoring, since the signal's sender may not wait.
                model = with_found_threshold(self._model(), plan, context)
                context.writer.model(self._head.whole_model(model))
            # A resumed run continues a partial epoch, so that is logged only after the checkpoint.
            if stepper.number % plan.length.per_epoch:
                self._end_epoch()
        finally:
            context.reporter.training_ended()
            context.writer.flush()
        best_epoch = self._stopper.best_epoch if self._stopper else None
        model = self._model()
        return Fitted(model, self._head, self._history, stepper.number, best_epoch, is_stopped)

    @property
    def _is_finished(self) -> bool:
        exhausted = self._stopper is not None and self._stopper.exhausted
        return exhausted or self._stepper.number >= self._plan.length.total

    def _take_steps(self) -> bool:
        """Take steps until the end or a signal, and return whether it was a signal."""
        stepper, context, per_epoch = self._stepper, self._context, self._plan.length.per_epoch
        end = stepper.number if self._is_finished else self._plan.length.total
        report_at, save_at = 0.0, time.monotonic() + CHECKPOINT_SECONDS
        while stepper.number < end:
            loss = stepper.advance(self._rates.at(stepper.number))
            now = time.monotonic()
            loss, stop, save = context.ranks.total(loss, context.interrupts.number, now >= save_at)
            if not math.isfinite(loss):
                raise self._divergence(f"the loss became {'NaN' if math.isnan(loss) else loss}")
            if now >= report_at:
                report_at = now + REPORT_SECONDS
                context.reporter.stepped(stepper.number, loss)
            if stepper.number % per_epoch == 0:
                self._end_epoch()
                end = stepper.number if self._is_finished else end
            if stop:
                return True
            if (save or stepper.number == per_epoch) and stepper.number < end:
                self._save_checkpoint()
                save_at = time.monotonic() + CHECKPOINT_SECONDS
        return False

    def _end_epoch(self) -> None:
        """Score the epoch, log it, and keep its weights if they are the best so far."""
        plan, number, evaluator = self._plan, self._stepper.number, self._evaluator
        state = self._stepper.running.state()
        state.sums[:] = self._context.ranks.sum(state.sums)
        scores = {"train": evaluator.metrics.compute(state)}
        state.sums[:] = 0
        if plan.held_out:
            evaluator.forward.load(self._snapshot())
            scores |= {name: evaluator.scores(split) for name, split in plan.held_out.items()}
        row = history_row(plan, self._epoch, number, self._rates.at(number - 1), scores)
        if self._observe(row):
            self._best = None  # This avoids holding two copies at once.
            self._best = Weights(*(vector.copy() for vector in self._snapshot()))
        self._context.writer.log(row)
        self._context.reporter.epoch_ended(row)

    @property
    def _epoch(self) -> int:
        """The epoch of the last step, counted from 1."""
        return -(-self._stepper.number // self._plan.length.per_epoch)

    def _observe(self, row: Row) -> bool:
        """Add an epoch to the history, and return whether early stopping finds it the best."""
        self._history.append(row)
        self._rates.observe(row.get("validation_loss", math.nan))
        return self._stopper is not None and self._stopper.observe(row)

    def _model(self) -> Model:
        return Model(self._plan.spec, self._best or self._snapshot())

    def _snapshot(self) -> Weights:
        """Return the weights as they would be saved now."""
        number, plan = self._stepper.number, self._plan
        # Batch norm's running statistics are wrong for averaged weights, and after mixup.
        are_mismatched = plan.training.average or (plan.augmenter and plan.augmenter.mixes)
        if not self._has_norms or (number >= SETTLING_STEPS and not are_mismatched):
            return self._stepper.averaged()
        if self._recomputed is None or self._recomputed[0] != number:
            self._evaluator.forward.release()
            weights = recompute_statistics(self._stepper.averaged(), plan, self._context)
            self._recomputed = number, weights
        return self._recomputed[1]

    def _save_checkpoint(self) -> None:
        if not self._stepper.is_sound():
            raise self._divergence("the weights grew so large that the loss is NaN")
        state = replace(self._stepper.state(), history=self._history, best=self._best)
        self._context.writer.checkpoint(self._head.widened(state))  # With the frozen layers.

    def _divergence(self, symptom: str) -> RunError:
        rate = self._plan.training.optimizer.learning_rate
        return RunError(
            f"training diverged: {symptom} at step {self._stepper.number:,} "
            f"(epoch {self._epoch:,}); try a lower learning rate than {rate:g}, "
            f"such as {rate / 10:g}",
            place="training.optimizer.learning_rate",
        )

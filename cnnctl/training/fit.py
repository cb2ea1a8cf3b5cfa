"""The training loop: steps, epochs, and when to save and to stop."""

import math
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.errors import RunError
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.inference.spec import Model
from cnnctl.metrics.scorer import Scorer
from cnnctl.network.network import Weights
from cnnctl.tasks.base import Scores, Task
from cnnctl.training.bank import fill_bank
from cnnctl.training.calibration import SETTLING_STEPS, learning_norms, recalibrate
from cnnctl.training.confidence import calibrated, is_calibrated
from cnnctl.training.finishing import Fitted, hand_over
from cnnctl.training.frozen import Head
from cnnctl.training.interrupts import Interrupts
from cnnctl.training.plan import Plan
from cnnctl.training.ridge import solve_head
from cnnctl.training.schedules import Rates
from cnnctl.training.state import Row, TrainState, Writer
from cnnctl.training.stepper import Stepper
from cnnctl.training.stopping import Stopper
from cnnctl.training.threshold import with_threshold

CHECKPOINT_SECONDS = 30.0
REPORT_SECONDS = 0.1


def fit(
    state: TrainState,
    data: Plan,
    reporter: Reporter,
    backend: Backend,
    ranks: Ranks = ALONE,
    writer: Writer | None = None,
) -> Fitted:
    """Train from `state`, which is used up, to the end of the plan.

    With a writer, a signal stops training in good order and leaves a checkpoint and a model.
    Every rank makes the same calls in the same order, since many of them sum over the ranks.
    """
    started = time.perf_counter()
    head = Head(data, state.weights, backend, reporter, ranks)
    if data.training.is_ridge or not data.spec.task.has_gradients:
        at_once = _solve if data.training.is_ridge else _fill
        fitted = at_once(head.narrowed(state), head, reporter, backend, ranks, writer or Writer())
        return replace(fitted, seconds=time.perf_counter() - started)
    seconds, interrupts = time.perf_counter() - started, Interrupts()
    loop = _Loop(head.narrowed(state), head, reporter, backend, ranks, writer or Writer())
    with interrupts.noting() if writer else nullcontext():
        started = time.perf_counter()
        model = loop.train(interrupts)
        seconds += time.perf_counter() - started
    signal = max(ranks.gather(np.array([interrupts.number])).ravel().tolist())
    best_epoch = loop.stopper.best_epoch if loop.stopper else None
    return Fitted(
        model, head, loop.scorer, loop.history, loop.stepper.number, best_epoch, seconds, signal
    )


def _solve(
    state: TrainState,
    head: Head,
    reporter: Reporter,
    backend: Backend,
    ranks: Ranks,
    writer: Writer,
) -> Fitted:
    """The ridge solver's run, which is one step and one epoch."""
    plan, task = head.plan, head.plan.spec.task
    if unused := plan.training.unused:
        reporter.notice(f"The ridge solver takes no steps, so has no use for {listing(unused)}.")
    scorer = Scorer(plan.spec, backend, plan.train, ranks)
    if state.step:
        reporter.status("The run already ended.")
    else:
        weights, left_out = solve_head(plan, head.features, ranks)
        reporter.status(f"Solved the last layer, with a penalty of {left_out.penalty:.3g}.")
        scorer.load(Model(plan.spec, weights))
        parts = {"train": plan.train} | plan.held_out
        row = _row(task, 1, 1, 0.0, {name: scorer.scores(part) for name, part in parts.items()})
        state = TrainState(weights, 1, {}, [weights.state], task.new_tally().sums, [row])
    writer.begin(state.history)
    writer.checkpoint(head.widened(state))
    model = with_threshold(Model(plan.spec, state.weights), plan, scorer)
    hand_over(model, head, backend, writer)
    return Fitted(model, head, scorer, state.history, 1, None, 0.0, 0)


def _fill(
    state: TrainState,
    head: Head,
    reporter: Reporter,
    backend: Backend,
    ranks: Ranks,
    writer: Writer,
) -> Fitted:
    """Filling a bank is one step and one epoch too. A resumed run fills it again."""
    plan = head.plan
    writer.begin([])  # so that a run which is killed while filling has a folder to resume
    model, scorer = fill_bank(state.weights, plan, reporter, backend, ranks)
    parts = {"train": plan.train} | plan.held_out
    tallies = {name: scorer.outcome(part, reporter).tally for name, part in parts.items()}
    history = [_row(scorer.task, 1, 1, 0.0, {name: tallies[name].scores() for name in parts})]
    writer.begin(history)
    writer.checkpoint(state)  # by which `--resume` refuses to replace the model from other data
    writer.model(model)
    return Fitted(model, head, scorer, history, 1, None, 0.0, 0)


def _row(task: Task, epoch: int, step: int, rate: float, parts: dict[str, Scores]) -> Row:
    row = {"epoch": epoch, "step": step, "learning_rate": rate}
    return row | {f"{name}_{key}": parts[name][key] for name in parts for key in task.logged}


class _Loop:
    def __init__(
        self,
        state: TrainState,
        head: Head,
        reporter: Reporter,
        backend: Backend,
        ranks: Ranks,
        writer: Writer,
    ) -> None:
        self._head, self._plan, self._reporter = head, head.plan, reporter
        self._backend, self._ranks, self._writer = backend, ranks, writer
        plan, training = head.plan, head.plan.training
        self.scorer = Scorer(plan.spec, backend, plan.train, ranks)
        data_bytes = 0 if plan.train.array is None else plan.train.array.nbytes
        self.stepper = Stepper(
            plan, backend, ranks, data_bytes + backend.footprint(self.scorer.program).total
        )
        self.stepper.restore(state)
        self.stopper = Stopper(training.early_stopping) if training.early_stopping else None
        self.history: list[Row] = []
        self._rates = Rates(training.optimizer.learning_rate, training.schedule, plan.length)
        self._has_norms = bool(learning_norms(plan.spec.network))
        self._calibrated: tuple[int, Weights] | None = None
        self._best, state.best = state.best, None
        for row in state.history:
            self._observe(row)

    def train(self, interrupts: Interrupts) -> Model:
        writer, plan = self._writer, self._plan
        writer.begin(self.history)
        if done := self.stepper.number:
            what = "The run already ended," if self._finished else "Resuming"
            self._reporter.status(f"{what} at step {done:,} of {plan.length.total:,}.")
        self._reporter.training_began(done, *plan.length)
        try:
            is_stopped = self._take_steps(interrupts)
            self._save()
            # The checkpoint takes a partial epoch up again, so it is logged only now.
            is_partial = self.stepper.number % plan.length.per_epoch
            if is_partial and not is_stopped:
                self._end_epoch()
            model = Model(plan.spec, self._best or self._snapshot())
            if is_calibrated(plan) and not is_stopped:
                self.scorer.release()
                model = calibrated(model.weights, plan, self._backend, self._ranks)
            model = with_threshold(model, plan, self.scorer)
            if is_stopped:  # at once, and `train` adds the rest if it is granted the time
                writer.model(self._head.whole_model(model))
            else:
                hand_over(model, self._head, self._backend, writer)
            if is_partial and is_stopped:  # scoring takes time that a signal's sender may not grant
                self._end_epoch()
            return model
        finally:
            self._reporter.training_ended()
            writer.flush()

    @property
    def _finished(self) -> bool:
        exhausted = self.stopper is not None and self.stopper.exhausted
        return exhausted or self.stepper.number >= self._plan.length.total

    def _take_steps(self, interrupts: Interrupts) -> bool:
        """Until the end or a signal; says whether it was a signal."""
        stepper, per_epoch = self.stepper, self._plan.length.per_epoch
        report_at, save_at = 0.0, time.monotonic() + CHECKPOINT_SECONDS
        while not self._finished:
            loss = stepper.advance(self._rates.at(stepper.number))
            now = time.monotonic()
            loss, stop, save = self._ranks.total(loss, interrupts.number, now >= save_at)
            if not math.isfinite(loss):
                raise self._divergence(f"the loss became {'NaN' if math.isnan(loss) else loss}")
            if now >= report_at:
                report_at = now + REPORT_SECONDS
                self._reporter.stepped(stepper.number, loss)
            if stepper.number % per_epoch == 0:
                self._end_epoch()
            if stop:
                return True
            if (save or stepper.number == per_epoch) and not self._finished:
                self._save()
                save_at = time.monotonic() + CHECKPOINT_SECONDS
        return False

    def _end_epoch(self) -> None:
        plan, number, task = self._plan, self.stepper.number, self._plan.spec.task
        tally = self.stepper.running.tally()
        tally.sums[:] = self._ranks.sum(tally.sums)
        parts = {"train": task.scores(tally)}
        tally.sums[:] = 0
        if plan.held_out:
            self.scorer.load(Model(plan.spec, self._snapshot()))
            parts |= {name: self.scorer.scores(part) for name, part in plan.held_out.items()}
        epoch = -(-number // plan.length.per_epoch)
        row = _row(task, epoch, number, self._rates.at(number - 1), parts)
        if self._observe(row):
            self._best = None  # so that two copies are never held at once
            self._best = Weights(*(vector.copy() for vector in self._snapshot()))
        self._writer.log(row)
        self._reporter.epoch_ended(row)

    def _observe(self, row: Row) -> bool:
        """Add an epoch to the history, and say whether early stopping finds it the best."""
        self.history.append(row)
        self._rates.observe(row.get("validation_loss", math.nan))
        return self.stopper is not None and self.stopper.observe(row)

    def _snapshot(self) -> Weights:
        """The weights as they would be saved now. Training keeps its own running statistics."""
        number, plan = self.stepper.number, self._plan
        # Running statistics suit neither other weights nor samples that are not blends.
        do_differ = plan.training.average or (plan.augmenter and plan.augmenter.mixes)
        if not self._has_norms or (number >= SETTLING_STEPS and not do_differ):
            return self.stepper.averaged()
        if self._calibrated is None or self._calibrated[0] != number:
            self.scorer.release()
            weights = recalibrate(self.stepper.averaged(), plan, self._backend, self._ranks)
            self._calibrated = number, weights
        return self._calibrated[1]

    def _save(self) -> None:
        if not self.stepper.is_sound():
            raise self._divergence("the weights grew so large that the loss is NaN")
        state = replace(self.stepper.state(), history=self.history, best=self._best)
        self._writer.checkpoint(self._head.widened(state))

    def _divergence(self, symptom: str) -> RunError:
        number, rate = self.stepper.number, self._plan.training.optimizer.learning_rate
        epoch = -(-number // self._plan.length.per_epoch)
        return RunError(
            f"training diverged: {symptom} at step {number:,} (epoch {epoch:,}); "
            f"try a lower learning rate than {rate:g}, such as {rate / 10:g}",
            place="training.optimizer.learning_rate",
        )

"""The training loop: steps, epochs, and when to save and to stop."""

import math
import time

from cnnctl.backends.base import Backend
from cnnctl.core.errors import RunError
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.evaluation.metrics import LOGGED
from cnnctl.evaluation.scorer import Scorer
from cnnctl.model import runner as engine
from cnnctl.model.spec import Model
from cnnctl.network.network import Weights
from cnnctl.training.calibration import SETTLING_STEPS, learning_norms, recalibrate
from cnnctl.training.checkpoint import Checkpoint, Row
from cnnctl.training.interrupts import Interrupts
from cnnctl.training.plan import Plan
from cnnctl.training.schedules import Rates
from cnnctl.training.stepper import Stepper, step_program
from cnnctl.training.stopping import Stopper

CHECKPOINT_SECONDS = 30.0
REPORT_SECONDS = 0.1


class Keeper:
    """Stores a run's progress. This one stores nothing, as all ranks but the first must."""

    def log(self, row: Row) -> None:
        """An epoch has ended."""

    def flush(self) -> None:
        """Rows of the log must wait no longer."""

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        """Its arrays last until the next step."""

    def model(self, model: Model) -> None:
        """The result of the run, or of as much as was done."""


def log_columns(plan: Plan) -> list[str]:
    scores = LOGGED[plan.spec.targets.task]
    named = [f"{part}_{score}" for part in ("train", *plan.held_out) for score in scores]
    return ["epoch", "step", "learning_rate", *named]


class Loop:
    """Every rank runs the same calls in the same order, since many of them sum over the ranks."""

    def __init__(self, plan: Plan, backend: Backend, ranks: Ranks, reporter: Reporter) -> None:
        self.plan, self._backend, self._ranks, self._reporter = plan, backend, ranks, reporter
        training = plan.training
        self.scorer = Scorer(plan.spec, backend, plan.train, ranks)
        program = step_program(plan, ranks)
        data_bytes = 0 if plan.train.array is None else plan.train.array.nbytes
        scoring_bytes = backend.footprint(self.scorer.program).total
        engine.require_memory(backend, program, besides=data_bytes + scoring_bytes)
        self.stepper = Stepper(plan, program, backend, ranks)
        self.stopper = Stopper(training.early_stopping) if training.early_stopping else None
        self.history: list[Row] = []
        self.interrupted = False
        self.earlier_seconds = 0.0
        """Of training work that was done before `run`."""
        self._rates = Rates(training.optimizer.learning_rate, training.schedule, plan.length)
        self._best: Weights | None = None
        self._has_norms = bool(learning_norms(plan.spec.network))
        self._calibrated: tuple[int, Weights] | None = None

    def start_from(self, weights: Weights) -> None:
        engine.load_weights(self.stepper.executable, weights)

    def restore(self, checkpoint: Checkpoint) -> None:
        stepper, ranks, weights = self.stepper, self._ranks, checkpoint.weights
        if len(checkpoint.rank_states) == ranks.size:
            weights = Weights(weights.parameters, checkpoint.rank_states[ranks.rank])
        self.start_from(weights)
        for moment, vector in checkpoint.moments.items():
            stepper.executable.write(moment, vector)
        stepper.number, self._best = checkpoint.step, checkpoint.best
        if ranks.leads:
            stepper.record.tally().sums[:] = checkpoint.sums
        for row in checkpoint.history:
            self._observe(row)

    def storing(self, keeper: Keeper) -> Keeper:
        """What to hand this loop's checkpoints and weights to, for `keeper` to store them."""
        return keeper

    @property
    def finished(self) -> bool:
        exhausted = self.stopper is not None and self.stopper.exhausted
        return exhausted or self.stepper.number >= self.plan.length.total

    def run(self, keeper: Keeper, interrupts: Interrupts) -> None:
        """Train until the end or a signal, and leave a checkpoint of that moment."""
        stepper, per_epoch = self.stepper, self.plan.length.per_epoch
        report_at, save_at = 0.0, time.monotonic() + CHECKPOINT_SECONDS
        while not self.finished:
            loss = stepper.advance(self._rates.at(stepper.number))
            now = time.monotonic()
            loss, stop, save = self._ranks.total(loss, interrupts.number, now >= save_at)
            if not math.isfinite(loss):
                raise self._divergence(f"the loss became {'NaN' if math.isnan(loss) else loss}")
            if now >= report_at:
                report_at = now + REPORT_SECONDS
                self._reporter.stepped(stepper.number, loss)
            if stepper.number % per_epoch == 0:
                self._end_epoch(keeper)
            if stop:
                self.interrupted = True
                break
            if (save or stepper.number == per_epoch) and not self.finished:
                self._save(keeper)
                save_at = time.monotonic() + CHECKPOINT_SECONDS
        self._save(keeper)

    def end_partial_epoch(self, keeper: Keeper) -> None:
        """Log the epoch that `run` stopped in. Its checkpoint will take that epoch up again."""
        if self.stepper.number % self.plan.length.per_epoch:
            self._end_epoch(keeper)

    def result(self) -> Weights:
        """The weights to save: the best under early stopping, else the last."""
        return self._best or self._snapshot()

    def _end_epoch(self, keeper: Keeper) -> None:
        plan, number = self.plan, self.stepper.number
        tally = self.stepper.record.tally()
        tally.sums[:] = self._ranks.sum(tally.sums)
        parts = {"train": tally.scores()}
        tally.sums[:] = 0
        if plan.held_out:
            self.scorer.load(self._snapshot())
            parts |= {name: self.scorer.scores(part) for name, part in plan.held_out.items()}
        epoch = -(-number // plan.length.per_epoch)
        row = {"epoch": epoch, "step": number, "learning_rate": self._rates.at(number - 1)}
        for name, scores in parts.items():
            row |= {f"{name}_{key}": scores[key] for key in LOGGED[plan.spec.targets.task]}
        if self._observe(row):
            self._best = None  # so that two copies are never held at once
            self._best = Weights(*(vector.copy() for vector in self._snapshot()))
        keeper.log(row)
        self._reporter.epoch_ended(row)

    def _observe(self, row: Row) -> bool:
        """Add an epoch to the history, and say whether early stopping finds it the best."""
        self.history.append(row)
        self._rates.observe(row.get("validation_loss", math.nan))
        return self.stopper is not None and self.stopper.observe(row)

    def _snapshot(self) -> Weights:
        """The weights as they would be saved now. Training keeps its own running statistics."""
        number = self.stepper.number
        if not self._has_norms or number >= SETTLING_STEPS:
            return self.stepper.weights()
        if self._calibrated is None or self._calibrated[0] != number:
            self.scorer.release()
            weights = recalibrate(self.stepper.weights(), self.plan, self._backend, self._ranks)
            self._calibrated = number, weights
        return self._calibrated[1]

    def _save(self, keeper: Keeper) -> None:
        stepper, ranks = self.stepper, self._ranks
        if not stepper.is_sound():
            raise self._divergence("the weights grew so large that the loss is NaN")
        read = stepper.executable.read
        checkpoint = Checkpoint(
            step=stepper.number,
            weights=stepper.weights(),
            moments={moment: read(moment) for moment in self.plan.training.optimizer.moments},
            rank_states=ranks.gather(read("state")),
            sums=ranks.sum(stepper.record.tally().sums),
            history=self.history,
            best=self._best,
        )
        keeper.checkpoint(checkpoint)

    def _divergence(self, symptom: str) -> RunError:
        number, rate = self.stepper.number, self.plan.training.optimizer.learning_rate
        epoch = -(-number // self.plan.length.per_epoch)
        return RunError(
            f"training diverged: {symptom} at step {number:,} (epoch {epoch:,}); "
            f"try a lower learning rate than {rate:g}, such as {rate / 10:g}",
            place="training.optimizer.learning_rate",
        )

"""Training and scoring a trial on one fold, from data and frozen features that are made once."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model
from cnnctl.metrics.base import LOSS, MetricState
from cnnctl.runs.setup import Setup, build_spec
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.training.calibration import can_calibrate
from cnnctl.training.config import MAX_STEPS, TrainingConfig
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState
from cnnctl.tuning.clock import Clock
from cnnctl.tuning.design import Design, shortened
from cnnctl.tuning.folds import Fold, make_folds

BLOCKS = 40
"""The scored samples of all folds are cut into about so many, by which trials are paired."""
MIN_BLOCKS = 3
MAX_SCORED, MIN_SCORED, MAX_WATCHED = 20_000, 50, 500
TIMING_SECONDS = 0.15
IDLE_RATE = 1e-12

Watch = Callable[[float, float], None]
"""Is told the share of the run that is done and the loss on left-out samples, and may raise."""


class Scored(NamedTuple):
    state: MetricState
    blocks: list[float]
    """Each one's summed loss."""


class Bench:
    def __init__(self, setup: Setup, backend: Backend, clock: Clock) -> None:
        self._setup, self._backend, self.clock = setup, backend, clock
        self.folds = make_folds(setup)
        whole = replace(setup.plan, validation=None, test=None)
        weights = starting_weights(whole, clock)
        self._arrays = whole.spec.network.name_arrays(weights)
        self.plan = plan = whole.batches.head(whole, weights, Context(backend, clock)).plan
        """Of the layers that learn, and all of the training part."""
        # Each sample of the plan is a row of the training part, or a tile of one.
        sources = plan.train.sources()
        self._rows, self._units = sources.rows, sources.group_ids
        self.length = self._plan(setup.config, self.folds[0]).length
        """Of the user's config on a fold."""
        self.is_flat = len(plan.spec.network.input_shape) == 1

    def has_epochs(self, design: Design) -> bool:
        """Whether a trial has enough of them to be pruned between two."""
        return design.share * self.length.epochs >= 2

    def step_seconds(self) -> float:
        """Timed within `fit`, since with little data the ends of epochs take much of it."""
        config, watch = self._setup.config, _Stopwatch(self.clock)
        size, idle = config.training.batch_size, {"learning_rate": IDLE_RATE}
        optimizer = config.training.optimizer.model_copy(update=idle)
        plan = self._plan(config, self.folds[0])
        while True:
            endless = TrainingConfig(
                iterations=MAX_STEPS,
                batch_size=size,
                optimizer=optimizer,
                precision=config.training.precision,
            )
            trial = replace(plan, training=endless, validation=None)
            try:
                with suppress(_TimedError):
                    self._fit(trial, watch)
                return watch.step_seconds * config.training.batch_size / size
            except (InputError, MemoryError):  # a trial may yet find a batch that fits
                if (size := min(size, len(plan.train)) // 2) < 1:
                    raise

    def run(self, config: Config, design: Design, index: int, watch: Watch | None) -> Scored:
        fold = self.folds[index]
        plan = self._plan(config, fold)
        plan = replace(plan, training=shortened(plan.training, len(plan.train), design.share))
        # Scoring must not take longer than the training that it judges.
        seen = int(design.share * self.length.total * self.plan.batch_size)
        most = min(MAX_SCORED, max(MIN_SCORED, seen // 2))
        positions = np.flatnonzero(np.isin(self._rows, fold.scored))
        positions = positions[:: -(-len(positions) // most)]
        scored = self._at(positions)
        if plan.validation:
            plan = replace(plan, validation=plan.validation.spread(most))
        elif watch:
            plan = replace(plan, validation=scored.spread(MAX_WATCHED))
        model, context = self._fit(plan, _Follower(self.clock, watch)), Context(self._backend)
        if can_calibrate(self._setup.plan):  # so a trial is not blamed for what `train` mends
            model = plan.solver.calibrate(model, replace(plan, validation=scored), context)
        evaluator = plan.evaluator(model, context)
        total, losses = evaluator.metrics.new_state(), []
        for block in self._blocks(positions, BLOCKS // design.folds):
            self.clock.tick()
            state = evaluator.state(self._at(block))
            total = total.merge(state)
            losses.append(float(state.sums[LOSS]))
        if not np.isfinite(losses).all():
            raise RunError("training diverged: the loss on left-out samples is not a number")
        return Scored(total, losses)

    def _plan(self, config: Config, fold: Fold) -> Plan:
        spec = self.plan.spec
        if config is not self._setup.config:
            network = build_spec(config, self._setup.dataset.preprocessing).network
            if spec.network is not self._setup.plan.spec.network:
                split = self.plan.batches.cut(network)
                assert split is not None
                network = split[1]
            spec = replace(spec, network=network)
        stopping = None if fold.stopping is None else self._part(fold.stopping)
        train = self._part(fold.learnt)
        return replace(
            self.plan, spec=spec, training=config.training, train=train, validation=stopping
        )

    def _fit(self, plan: Plan, reporter: Reporter) -> Model:
        state = TrainState(plan.spec.network.flatten(self._arrays))
        return plan.solver.fit(state, plan, Context(self._backend, reporter)).model

    def _part(self, rows: Array) -> Split:
        return self._at(np.flatnonzero(np.isin(self._rows, rows)))

    def _at(self, positions: Array) -> Split:
        return replace(self.plan.train, rows=self.plan.train.rows[positions])

    def _blocks(self, positions: Array, count: int) -> list[Array]:
        """Of whole units where there are enough, since those err together."""
        distinct, ranks = np.unique(self._units[positions], return_inverse=True)
        if len(distinct) < MIN_BLOCKS:
            ranks = np.arange(len(positions))
        # Neighbours in time err together too, but other files may be sorted by class.
        is_ordered = self._setup.dataset.config.split == "ordered"
        blocks = ranks * count // (ranks.max() + 1) if is_ordered else ranks % count
        return [positions[blocks == block] for block in np.unique(blocks)]


class _Follower(Reporter):
    """Shows nothing of a trial, and ends it when the time is up."""

    def __init__(self, clock: Clock, watch: Watch | None) -> None:
        super().__init__()
        self._clock, self._watch, self._total = clock, watch, 1

    def training_began(self, step: int, total: int, per_epoch: int) -> None:
        self._total = total

    def stepped(self, step: int, loss: float) -> None:
        self._clock.tick()

    def epoch_ended(self, row: Mapping[str, float]) -> None:
        if self._watch:
            self._watch(row["step"] / self._total, row["validation_loss"])


class _TimedError(Exception):
    """Ends the run that a stopwatch has seen enough of."""


class _Stopwatch(Reporter):
    """Leaves out the first step, which warms up."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock, self._first_at, self.step_seconds = clock, 0.0, 0.0

    def stepped(self, step: int, loss: float) -> None:
        self._clock.tick()
        if step == 1:
            self._first_at = time.perf_counter()
        elif (seconds := time.perf_counter() - self._first_at) >= TIMING_SECONDS:
            self.step_seconds = seconds / (step - 1)
            raise _TimedError

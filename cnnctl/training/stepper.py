"""The training program on its back end, taking one step at a time."""

import math

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.core.ranks import Ranks
from cnnctl.model import runner as engine
from cnnctl.model.feeder import Feeder
from cnnctl.model.spec import ModelSpec
from cnnctl.network.builder import Feed, build_training
from cnnctl.network.network import Weights
from cnnctl.program.program import Program, Step
from cnnctl.training.config import TrainingConfig
from cnnctl.training.optimizers import append_update
from cnnctl.training.plan import Plan
from cnnctl.training.running_scores import Record


def build_step(spec: ModelSpec, training: TrainingConfig, feed: Feed) -> Program:
    """A whole step, from gathering the batch to the update."""
    program = build_training(spec.network, feed, spec.objective, training.seed)
    append_update(program, spec.network.parameters, training.optimizer, training.clip_norm)
    return program


def step_program(plan: Plan, ranks: Ranks) -> Program:
    """The step for one rank's share of the plan's batches."""
    rows = ranks.largest_share(plan.batch_size)
    feed = Feed(rows, plan.train.dtype.name, augmented=plan.augmenter is not None)
    return build_step(plan.spec, plan.training, feed)


class Stepper:
    """A step depends on its number alone, so setting `number` resumes a run."""

    def __init__(self, plan: Plan, program: Program, backend: Backend, ranks: Ranks) -> None:
        self.executable = engine.start(backend, program, plan.spec)
        self.number = 0
        """The steps that are done."""
        self.record = Record(plan, program.capacity)
        self._plan, self._ranks = plan, ranks
        self._feeder = Feeder(self.executable, plan.train)
        self._shuffle_key = stream_key(plan.training.seed, "shuffle")
        self._samples = len(plan.train)
        self._summed: Array | None = None
        self._epoch = -1
        self._order = self._positions = np.empty(0, np.int64)

    def advance(self, rate: float) -> float:
        """Take the next step. Returns this rank's part of the batch's mean loss."""
        step, executable = self.stage(rate), self.executable
        if self._ranks.size == 1:
            executable.run(step)
        else:
            # Each rank's loss is divided by the whole batch's rows, so a plain sum weighs rightly.
            executable.run(step, last="backward")
            self._summed = self._ranks.sum(executable.read("gradients"), self._summed)
            executable.write("gradients", self._summed)
            executable.run(step, first="update")
        return self.account(step)

    def stage(self, rate: float) -> Step:
        """Put this rank's share of the next batch in place."""
        plan = self._plan
        epoch, index = divmod(self.number, plan.length.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, permutation(self._shuffle_key, epoch, self._samples)
        start = index * plan.batch_size
        rows = min(plan.batch_size, self._samples - start)
        first, last = self._ranks.share(rows)
        self._positions = self._order[start + first : start + last]
        self._feeder.load(self._positions)
        if plan.augmenter:
            settings = plan.augmenter.parameters(self.number, rows)
            self.executable.write("augmentation", settings[first:last])
        return Step(last - first, self.number, rate, first, rows)

    def account(self, step: Step) -> float:
        """Record a step that has run."""
        loss: float = self.executable.read("loss").item()
        self.record.add(self.executable, self._positions, loss * step.global_rows)
        self.number += 1
        return loss

    def is_sound(self) -> bool:
        """Whether the weights are finite and still give a finite loss, on every rank."""
        executable = self.executable
        state = executable.read("state").copy()
        executable.run(self.stage(0.0), last="forward")
        executable.write("state", state)
        vectors = ("loss", "state", "parameters", *self._plan.training.optimizer.moments)
        sound = all(_is_finite(executable.read(name)) for name in vectors)
        return not self._ranks.total(not sound)[0]

    def weights(self) -> Weights:
        """The weights, valid until the next step, with all ranks' running statistics averaged."""
        state = average_state(self.executable.read("state"), self._plan, self._ranks)
        return Weights(self.executable.read("parameters"), state)


def average_state(state: Array, plan: Plan, ranks: Ranks) -> Array:
    """Batch norm's statistics, each rank's weighted by its share of a batch."""
    if ranks.size == 1 or not state.size:
        return state
    first, last = ranks.share(plan.batch_size)
    total = ranks.sum(state.astype(np.float64) * (last - first))
    return (total / plan.batch_size).astype(np.float32)


def _is_finite(values: Array) -> bool:
    # The extremes show any NaN or infinity without a copy of the weights.
    return math.isfinite(values.min(initial=0)) and math.isfinite(values.max(initial=0))

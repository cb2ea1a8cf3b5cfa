"""Takes training steps, one batch at a time.

A step is compiled into a program, a list of operations that a back end runs. A `Plan` holds the
model's description (its spec), the settings and the data. Ranks are the MPI processes that share
each batch, and moments are the optimizer's state vectors.
"""

import math
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.core.ranks import Ranks
from cnnctl.inference.runner import Runner
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.builder import Feed
from cnnctl.network.network import Weights
from cnnctl.program.program import Program, Step
from cnnctl.training.config import TrainingConfig
from cnnctl.training.optimizers import append_update
from cnnctl.training.plan import Plan
from cnnctl.training.running_scores import RunningScores
from cnnctl.training.state import TrainState


def build_step(spec: ModelSpec, training: TrainingConfig, feed: Feed) -> Program:
    """Build the program of a whole step, from gathering the batch to the update."""
    program = spec.objective.training_program(spec.network, feed, training.seed)
    layout, optimizer = spec.network.parameters, training.optimizer
    append_update(program, layout, optimizer, training.clip_norm, training.average_decay)
    return program


class Stepper:
    """Takes training steps. A step depends only on its `number`, so setting that resumes a run."""

    def __init__(self, plan: Plan, backend: Backend, ranks: Ranks, besides: int = 0) -> None:
        rows, dtype = ranks.largest_share(plan.batch_size), plan.train.dtype.name
        augmenter, feed = plan.augmenter, Feed(rows, dtype)
        if augmenter:
            feed = replace(feed, augmented=augmenter.changes, mixed=augmenter.mixes)
        program = build_step(plan.spec, plan.training, feed)
        backend = backend.with_precision(plan.training.precision)
        self.runner = Runner(program, plan.spec, backend, besides)
        self.number = 0
        """The number of steps that are done."""
        self.running = RunningScores(plan, self.runner)
        self._plan, self._ranks = plan, ranks
        self._feed = self.runner.feed(plan.train)
        self._shuffle_key = stream_key(plan.training.seed, "shuffle")
        self._samples = len(plan.train)
        self._last_index = plan.length.per_epoch - 1
        rest = min(plan.batch_size, self._samples - self._last_index * plan.batch_size)
        # These are a batch's rows, with the start and the end of this rank's share.
        self._full_batch = (plan.batch_size, *ranks.share(plan.batch_size))
        self._last_batch = (rest, *ranks.share(rest))
        self._summed: Array | None = None
        self._epoch = -1
        self._order = self._positions = np.empty(0, np.int64)

    def restore(self, state: TrainState) -> None:
        """Load a checkpoint's state. Its weights then point to this stepper's, to save memory."""
        runner, ranks, weights = self.runner, self._ranks, state.weights
        if len(state.rank_states) == ranks.size:
            weights = Weights(weights.parameters, state.rank_states[ranks.rank])
        runner.load(weights)
        for moment, vector in state.moments.items():
            runner.write(moment, vector)
        self.number = state.step
        if ranks.leads and state.sums is not None:
            self.running.state().sums[:] = state.sums
        state.weights, state.moments = Weights(runner.read("parameters"), runner.read("state")), {}

    def state(self) -> TrainState:
        """Return what a checkpoint needs. Its arrays last until the next step."""
        read, ranks = self.runner.read, self._ranks
        moments = {moment: read(moment) for moment in self._plan.training.moments}
        rank_states, sums = list(ranks.gather(read("state"))), ranks.sum(self.running.state().sums)
        return TrainState(self.weights(), self.number, moments, rank_states, sums)

    def advance(self, rate: float) -> float:
        """Take the next step, and return this rank's part of the batch's mean loss."""
        step, runner = self.stage(rate), self.runner
        if self._ranks.size == 1:
            runner.run(step)
        else:
            # Each rank's loss is divided by the whole batch's rows, so a plain sum is the mean.
            runner.run(step, last="backward")
            self._summed = self._ranks.sum(runner.read("gradients"), self._summed)
            runner.write("gradients", self._summed)
            runner.run(step, first="update")
        return self.account(step)

    def stage(self, rate: float) -> Step:
        """Put this rank's share of the next batch in place."""
        plan, augmenter = self._plan, self._plan.augmenter
        epoch, index = divmod(self.number, self._last_index + 1)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, permutation(self._shuffle_key, epoch, self._samples)
            if (split := plan.train.in_epoch(epoch)) is not plan.train:
                self._feed = self.runner.feed(split)
        start = index * plan.batch_size
        rows, first, last = self._last_batch if index == self._last_index else self._full_batch
        self._positions = self._order[start + first : start + last]
        self._feed(self._positions)
        if augmenter and augmenter.mixes:
            self.runner.write("mixing", augmenter.mixing(self.number, range(first, last)))
        if augmenter and augmenter.changes:
            settings = augmenter.parameters(self.number, epoch, self._order[start : start + rows])
            self.runner.write("augmentation", settings[first:last])
        return Step(last - first, self.number, rate, first, rows)

    def account(self, step: Step) -> float:
        """Record a step that has run in the running scores, and return its loss."""
        loss: float = sum(self.runner.read("loss").tolist())
        self.running.add(self._positions, loss * step.global_rows)
        self.number += 1
        return loss

    def is_sound(self) -> bool:
        """Return whether the weights are finite and still give a finite loss, on every rank."""
        runner = self.runner
        state = runner.read("state").copy()
        runner.run(self.stage(0.0), last="forward")
        runner.write("state", state)
        vectors = ("loss", "state", "parameters", *self._plan.training.moments)
        sound = all(_is_finite(runner.read(name)) for name in vectors)
        return not self._ranks.total(not sound)[0]

    def weights(self) -> Weights:
        """Return the weights, which last until the next step, with the ranks' mean statistics."""
        state = average_state(self.runner.read("state"), self._plan, self._ranks)
        return Weights(self.runner.read("parameters"), state)

    def averaged(self) -> Weights:
        """Return `weights`, with the moving average of the parameters if one is kept."""
        weights = self.weights()
        if not self._plan.training.average or not self.number:
            return weights
        average = self.runner.read("average")
        return Weights(np.append(average, weights.parameters[len(average) :]), weights.state)


def average_state(state: Array, plan: Plan, ranks: Ranks) -> Array:
    """Average batch norm's statistics over the ranks, weighing each by its share of a batch."""
    if ranks.size == 1 or not state.size:
        return state
    first, last = ranks.share(plan.batch_size)
    total = ranks.sum(state.astype(np.float64) * (last - first))
    return (total / plan.batch_size).astype(np.float32)


def _is_finite(values: Array) -> bool:
    # The extremes show any NaN or infinity without a copy of the weights.
    return math.isfinite(values.min(initial=0)) and math.isfinite(values.max(initial=0))

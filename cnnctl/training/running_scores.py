"""The running scores of an epoch's training steps, which each MPI rank sums for itself."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.runner import Runner
from cnnctl.metrics.base import MetricState
from cnnctl.training.plan import Plan

COLLECTED_VALUES = 2**16
"""How many output values are collected before the metrics are updated."""


class RunningScores:
    """Collects the outputs of many steps, since scoring them costs more than a small step does."""

    def __init__(self, plan: Plan, runner: Runner) -> None:
        self._metrics = plan.metrics(plan.spec)
        self._state = self._metrics.new_state()
        self._read = runner.read
        self._targets = plan.train.targets
        widths = {name: runner.program.ports[name].size for name in self._metrics.training_outputs}
        self._room = COLLECTED_VALUES // max(sum(widths.values()), 1)
        rows = self._room + runner.program.capacity
        self._outputs = {
            name: np.empty((rows, width), runner.read(name).dtype) for name, width in widths.items()
        }
        self._positions: list[Array] = []
        self._rows = 0
        self._loss = 0.0

    def add(self, positions: Array, loss: float) -> None:
        """Keep the outputs of the step that has just run, and the sum of its samples' losses."""
        start, rows = self._rows, len(positions)
        self._rows = end = start + rows
        self._loss += loss
        self._positions.append(positions)
        for name, collected in self._outputs.items():
            collected[start:end] = self._read(name)[:rows]
        if end > self._room:
            self.state()

    def state(self) -> MetricState:
        """Return this rank's metric state, with all steps so far added to it."""
        self._state.add_loss(self._rows, self._loss)
        if self._outputs and self._rows:
            outputs = {name: collected[: self._rows] for name, collected in self._outputs.items()}
            targets = self._targets.select(np.concatenate(self._positions))
            self._metrics.update(self._state, outputs, targets)
        self._positions.clear()
        self._rows = 0
        self._loss = 0.0
        return self._state

"""The running scores of an epoch's training steps."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.runner import Runner
from cnnctl.tasks.base import Tally
from cnnctl.training.plan import Plan

RECORD_VALUES = 2**16


class RunningScores:
    """Collects outputs and tallies many at once, since that costs more than a small step."""

    def __init__(self, plan: Plan, capacity: int) -> None:
        self._tally, self._targets = plan.spec.task.new_tally(), plan.train.targets
        self._task = plan.spec.task
        self._is_counted = plan.spec.task.takes_masks
        """Whether the engine counts, as it does where the outputs are maps."""
        if self._is_counted:
            self._targets = None
        width = plan.spec.targets.outputs
        self._room = RECORD_VALUES // max(width, 1)
        self._outputs = np.empty((self._room + capacity, width), np.float32)
        self._positions: list[Array] = []
        self._rows, self._loss = 0, 0.0

    def add(self, runner: Runner, positions: Array, loss: float) -> None:
        """Keep the outputs of the step that just ran, and the sum of its samples' losses."""
        start, rows = self._rows, len(positions)
        self._rows += rows
        self._loss += loss
        if self._is_counted:
            self._tally.add_counts(runner.read("counts")[:rows])
        # An autoencoder's outputs are as large as its inputs; its loss says enough.
        if self._targets is not None:
            self._outputs[start : self._rows] = runner.read("outputs")[:rows]
            self._positions.append(positions)
        if self._rows > self._room:
            self.tally()

    def tally(self) -> Tally:
        """This rank's sums so far."""
        self._tally.add_loss(self._rows, self._loss)
        if self._targets is not None and self._rows:
            targets = self._targets[np.concatenate(self._positions)]
            self._task.count(self._tally, self._outputs[: self._rows], targets)
        self._positions.clear()
        self._rows, self._loss = 0, 0.0
        return self._tally

"""The running scores of an epoch's training steps."""

import numpy as np

from cnnctl.backends.base import Executable
from cnnctl.core.arrays import Array
from cnnctl.evaluation.metrics import Tally, new_tally
from cnnctl.training.plan import Plan

RECORD_VALUES = 2**16


class Record:
    """Collects outputs and tallies many at once, since that costs more than a small step."""

    def __init__(self, plan: Plan, capacity: int) -> None:
        self._tally, self._targets = new_tally(plan.spec), plan.train.targets
        width = plan.spec.targets.outputs
        self._room = RECORD_VALUES // max(width, 1)
        self._outputs = np.empty((self._room + capacity, width), np.float32)
        self._positions: list[Array] = []
        self._rows, self._loss = 0, 0.0

    def add(self, executable: Executable, positions: Array, loss: float) -> None:
        """Keep the outputs of the step that just ran, and the sum of its samples' losses."""
        start, rows = self._rows, len(positions)
        self._rows += rows
        self._loss += loss
        # An autoencoder's outputs are as large as its inputs; its loss says enough.
        if self._targets is not None:
            self._outputs[start : self._rows] = executable.read("outputs")[:rows]
            self._positions.append(positions)
        if self._rows > self._room:
            self.tally()

    def tally(self) -> Tally:
        """This rank's sums so far."""
        self._tally.add_loss(self._rows, self._loss)
        if self._targets is not None and self._rows:
            targets = self._targets[np.concatenate(self._positions)]
            self._tally.add(self._outputs[: self._rows], targets)
        self._positions.clear()
        self._rows, self._loss = 0, 0.0
        return self._tally

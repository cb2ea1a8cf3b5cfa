"""Gives an executable its batches from a part of the data."""

import numpy as np

from cnnctl.backends.base import Executable
from cnnctl.core.arrays import Array
from cnnctl.data.part import Part


class Feeder:
    """Samples in memory are lent once, and a batch is only their row numbers."""

    def __init__(self, executable: Executable, part: Part, with_targets: bool = True) -> None:
        self._executable, self._part, self._rows = executable, part, part.rows
        self._targets = part.all_targets if with_targets else None
        self._in_memory = part.array is not None
        if part.array is None:
            # A rank whose share is empty must have something bound too.
            self._read(slice(0, 1))
        else:
            self._bind(part.array, self._targets)

    def load(self, positions: Array | slice) -> None:
        """Make the samples at these positions the next batch."""
        rows = self._rows[positions]
        if self._in_memory:
            self._executable.write("indices", rows)
        elif len(rows):
            self._read(positions)

    def _read(self, positions: Array | slice) -> None:
        rows = self._rows[positions]
        samples = np.ascontiguousarray(self._part.take(positions))
        self._bind(samples, None if self._targets is None else self._targets[rows])
        self._executable.write("indices", np.arange(len(rows), dtype=np.int32))

    def _bind(self, samples: Array, targets: Array | None) -> None:
        self._executable.bind("samples", samples)
        if targets is not None:
            self._executable.bind("targets", targets)

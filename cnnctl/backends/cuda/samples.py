"""Samples on the card: all of them where they fit, else one batch at a time."""

import numpy as np

from cnnctl.backends.base import as_rows, bytes_of, dtype_of
from cnnctl.backends.cuda.arguments import SAMPLES, record
from cnnctl.backends.cuda.device import Device, Memory
from cnnctl.core.arrays import Array
from cnnctl.program.buffers import Buffer

RESIDENT_SHARE = 0.5
"""Of the free memory. The rest is left for the program that scores, and for other processes."""


class Samples:
    """Kernels find the samples through `slot`, so a graph outlasts a `bind`."""

    def __init__(self, device: Device, buffer: Buffer, capacity: int) -> None:
        self._device, self._buffer = device, buffer
        self.slot = Memory(device, SAMPLES.itemsize)
        self._memory = Memory(device, capacity * bytes_of(buffer, 1))
        self.values: Array = np.empty((0, buffer.size), dtype_of(buffer))
        self.streamed = False

    def bind(self, samples: Array) -> None:
        self.values = as_rows(self._buffer, samples)
        device, size = self._device, samples.nbytes
        if self._memory.size < size <= RESIDENT_SHARE * device.free_memory():
            self._memory = Memory(device, size)
        self.streamed = size > self._memory.size
        if not self.streamed:
            device.upload(self._memory.address, samples)
        slot = record(SAMPLES, values=self._memory.address, streamed=self.streamed)
        device.upload(self.slot.address, slot)

    def stage(self, indices: Array) -> None:
        """Have these rows ready for the next run."""
        # As unsigned numbers, negative ones are out of range too.
        if len(indices) and indices.view(np.uint32).max() >= len(self.values):
            raise IndexError(f"an index lies outside the {len(self.values)} samples")
        if self.streamed:
            self._device.upload(self._memory.address, self.values[indices])

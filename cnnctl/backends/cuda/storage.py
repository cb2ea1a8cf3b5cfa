"""Keeps the buffers and the samples of a compiled training or prediction step on the GPU."""

import numpy as np

from cnnctl.backends.base import as_rows, bytes_of, dtype_of
from cnnctl.backends.cuda.arguments import SAMPLES, STEP, record
from cnnctl.backends.cuda.device import Device, Memory
from cnnctl.backends.cuda.layout import CudaLayout
from cnnctl.core.arrays import Array
from cnnctl.program.buffers import Buffer
from cnnctl.program.program import Step

RESIDENT_SHARE = 0.5
"""The share of the free memory that samples may take. Scoring and other processes need the rest."""


class DeviceSamples:
    """Keeps all samples on the card if they fit, or else uploads one batch at a time.

    Kernels find the samples through `slot`, so a graph stays valid after another `bind`.
    """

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
        """Check these indices and, if samples are streamed, upload their rows."""
        # As unsigned numbers, negative ones are out of range too.
        if len(indices) and indices.view(np.uint32).max() >= len(self.values):
            raise IndexError(f"an index lies outside the {len(self.values)} samples")
        if self.streamed:
            self._device.upload(self._memory.address, self.values[indices])


class Storage:
    """Owns the memory of one executable, and copies values to and from it."""

    def __init__(self, device: Device, layout: CudaLayout) -> None:
        self._device, self.layout = device, layout
        self._capacity = rows = layout.program.capacity
        self._kept = {buffer: Memory(device, size) for buffer, size in layout.kept.items()}
        self._arena = Memory(device, layout.arena)
        self.scratch = Memory(device, layout.scratch)
        self.step = Memory(device, STEP.itemsize)
        self.samples = {
            one.samples: DeviceSamples(device, one.samples, rows) for one in layout.gathers
        }
        # The host keeps a copy of the indices, to check them and to choose the samples to upload.
        self._indices = {each.indices: np.zeros(rows, np.int32) for each in layout.gathers}

    def address(self, buffer: Buffer) -> int:
        if buffer.lifetime == "caller":
            return self.samples[buffer].slot.address
        start = buffer.offset * dtype_of(buffer).itemsize
        if buffer.lifetime == "program":
            return self._kept[buffer.root].address + start
        return self._arena.address + self.layout.leases[buffer.root].offset + start

    def read(self, buffer: Buffer, rows: int) -> Array:
        if buffer.lifetime == "caller":
            return self.samples[buffer].values
        shape = (rows, buffer.size) if buffer.batched else buffer.size
        return self._device.download(self.address(buffer), shape, dtype_of(buffer))

    def write(self, buffer: Buffer, values: Array) -> None:
        if values.size > buffer.elements(self._capacity):
            raise ValueError(f"{values.size} values do not fit {buffer}")
        if buffer in self._indices:
            self._indices[buffer][: values.size] = values.ravel()
        self._device.upload(self.address(buffer), np.asarray(values, dtype_of(buffer)))

    def stage(self, step: Step, gathers: bool) -> None:
        """Send what a graph does not hold: the step's numbers, and samples that are streamed."""
        if not 0 <= step.rows <= self._capacity:
            raise ValueError(f"{step.rows} rows do not fit a capacity of {self._capacity}")
        self._device.upload(self.step.address, record(STEP, **step._asdict()))
        for gather in self.layout.gathers if gathers else ():
            self.samples[gather.samples].stage(self._indices[gather.indices][: step.rows])

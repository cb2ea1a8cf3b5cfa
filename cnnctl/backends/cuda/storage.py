"""A program's buffers on the card."""

import numpy as np

from cnnctl.backends.base import dtype_of
from cnnctl.backends.cuda.arguments import STEP, record
from cnnctl.backends.cuda.device import Device, Memory
from cnnctl.backends.cuda.layout import Layout
from cnnctl.backends.cuda.samples import Samples
from cnnctl.core.arrays import Array
from cnnctl.program.buffers import Buffer
from cnnctl.program.program import Step


class Storage:
    def __init__(self, device: Device, layout: Layout) -> None:
        self._device, self.layout = device, layout
        self._capacity = rows = layout.program.capacity
        self._kept = {buffer: Memory(device, size) for buffer, size in layout.kept.items()}
        self._arena = Memory(device, layout.arena)
        self.scratch = Memory(device, layout.scratch)
        self.step = Memory(device, STEP.itemsize)
        self.samples = {one.samples: Samples(device, one.samples, rows) for one in layout.gathers}
        # The host keeps a copy, to check them and to stream by.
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

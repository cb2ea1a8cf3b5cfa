"""Ports for the back ends whose memory NumPy can see."""

import numpy as np

from cnnctl.backends.base import Executable
from cnnctl.core.arrays import Array
from cnnctl.program.buffers import Buffer


class HostExecutable(Executable):
    def __init__(self, ports: dict[str, Array]) -> None:
        self._ports = ports

    def write(self, port: str, values: Array) -> None:
        target = self._ports[port]
        if values.ndim < target.ndim:
            target = target[:, 0]
        target[: len(values)] = values

    def read(self, port: str) -> Array:
        return self._ports[port]


def carve(memory: Array, offset: int, buffer: Buffer, dtype: np.dtype, rows: int) -> Array:
    """The array for `buffer`, whose root starts `offset` bytes into `memory`."""
    shape = (rows, buffer.size) if buffer.batched else (buffer.size,)
    return np.ndarray(shape, dtype, memory, offset + buffer.offset * dtype.itemsize)

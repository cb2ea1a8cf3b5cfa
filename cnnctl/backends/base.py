"""The interface of back ends, and what their implementations share.

A back end compiles a program: a list of operations, or primitives, on symbolic buffers. Its ports
are the named buffers that callers read and write, and its capacity is the largest batch size.
"""

import time
from abc import ABC, abstractmethod
from copy import copy
from typing import Literal, NamedTuple, Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.program.buffers import ELEMENT, REAL, Buffer
from cnnctl.program.precision import Precision, in_bfloat16, in_int8
from cnnctl.program.program import Program, Section, Step


def dtype_of(buffer: Buffer, real: str = ELEMENT) -> np.dtype:
    return np.dtype(real if buffer.dtype == REAL else buffer.dtype)


def bytes_of(buffer: Buffer, rows: int, real: str = ELEMENT) -> int:
    return buffer.elements(rows) * dtype_of(buffer, real).itemsize


def as_rows(buffer: Buffer, samples: Array, real: str = ELEMENT) -> Array:
    """Check that samples can be bound to `buffer`, and return them as [count, size]."""
    if samples.dtype != dtype_of(buffer, real) or samples.size != len(samples) * buffer.size:
        raise ValueError(f"samples of {samples.dtype} {samples.shape} do not fit {buffer}")
    return samples.reshape(len(samples), buffer.size)


class Footprint(NamedTuple):
    """The bytes that a compiled program takes."""

    weights: int
    """The bytes that no batch size changes: parameters, gradients, optimizer state and copies."""
    batch: int
    """The bytes of activations and scratch space."""

    @property
    def total(self) -> int:
        return self.weights + self.batch


class Executable(ABC):
    """A program with its memory. Ports are named in `Program.ports`."""

    @abstractmethod
    def write(self, port: str, values: Array) -> None:
        """Copy `values` to the start of a port: [rows, size] if it is batched, else [size]."""

    @abstractmethod
    def read(self, port: str) -> Array:
        """Return a port's values, as [capacity, size] if batched. The next run may change them."""

    @abstractmethod
    def bind(self, port: str, samples: Array) -> None:
        """Lend a C-contiguous array of samples, which must not change until bound again."""

    def refresh(self) -> None:
        """Derive what depends on constant weights. Call it after writing them."""
        self.run(Step(0), "constants", "constants")

    @abstractmethod
    def run(self, step: Step, first: Section = "prepare", last: Section = "update") -> None:
        """Run the sections from `first` to `last`."""

    @abstractmethod
    def time(self, step: Step) -> list[float]:
        """Run a whole step and return the seconds of each of `Program.primitives()`."""

    @abstractmethod
    def algorithms(self) -> list[str]:
        """Name the algorithm of each of `Program.primitives()`, or "" where there is no choice."""


class Backend(ABC):
    """Compiles programs for one kind of device."""

    name: str
    threads: int
    notice: str | None = None
    """A message on why this is not the back end that the user would expect, if it is not."""
    precision: Precision | Literal["int8"] = "float32"
    """The precision in use, for which `with_precision` has already resolved `auto`."""
    gains_by_bfloat16 = False
    gains_by_int8 = False

    def with_precision(self, precision: Precision | Literal["int8"]) -> Self:
        """Return a copy that runs at this precision. `auto` means bfloat16 where that is faster.

        `int8` is for layers that do not learn. Those that do not gain by it run as with `auto`.
        """
        changed = copy(self)
        best: Precision = "bfloat16" if self.gains_by_bfloat16 else "float32"
        changed.precision = best if precision == "auto" else precision
        return changed

    def for_backbone(self, precision: Precision) -> Self:
        """Return a copy for a frozen backbone. There `auto` means int8 where that is faster."""
        is_int8 = precision == "auto" and self.gains_by_int8
        return self.with_precision("int8" if is_int8 else precision)

    def rounded(self, program: Program) -> Program:
        """Return the program as it runs at this back end's precision."""
        if self.precision == "int8":
            return in_int8(self.with_precision("auto").rounded(program))
        return in_bfloat16(program) if self.precision == "bfloat16" else program

    @abstractmethod
    def describe(self) -> str:
        """Describe the back end for people, as in `native (avx2), 2 threads`."""

    @abstractmethod
    def footprint(self, program: Program) -> Footprint:
        """Return the memory that `compile` would allocate."""

    @abstractmethod
    def compile(self, program: Program) -> Executable: ...

    def compile_around(self, program: Program, parameters: Array) -> Executable:
        """Compile with fixed parameters, which a back end may read in place instead of copying."""
        executable = self.compile(program)
        executable.write("parameters", parameters)
        return executable

    def clock(self) -> float:
        """Return the time in seconds, by which to measure this back end's work."""
        return time.perf_counter()

    def free_memory(self) -> int | None:
        """Return the free bytes of the device, if it has a memory of its own."""
        return None

    def peak_flops(self) -> float | None:
        """Measure the peak rate of multiply-adds in FLOP/s, if this back end can."""
        return None


class HostExecutable(Executable):
    """An executable whose ports are NumPy arrays in the host's memory."""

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
    """Return the array for `buffer`, whose root starts `offset` bytes into `memory`."""
    shape = (rows, buffer.size) if buffer.batched else (buffer.size,)
    return np.ndarray(shape, dtype, memory, offset + buffer.offset * dtype.itemsize)

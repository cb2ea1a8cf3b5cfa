"""What every back end offers."""

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.program.buffers import ELEMENT, REAL, Buffer
from cnnctl.program.precision import Precision, in_bfloat16
from cnnctl.program.program import Program, Section, Step


def dtype_of(buffer: Buffer, real: str = ELEMENT) -> np.dtype:
    return np.dtype(real if buffer.dtype == REAL else buffer.dtype)


def bytes_of(buffer: Buffer, rows: int, real: str = ELEMENT) -> int:
    return buffer.elements(rows) * dtype_of(buffer, real).itemsize


def as_rows(buffer: Buffer, samples: Array, real: str = ELEMENT) -> Array:
    """The samples to bind to `buffer`, as [count, size]."""
    if samples.dtype != dtype_of(buffer, real) or samples.size != len(samples) * buffer.size:
        raise ValueError(f"samples of {samples.dtype} {samples.shape} do not fit {buffer}")
    return samples.reshape(len(samples), buffer.size)


class Footprint(NamedTuple):
    """The bytes that a compiled program takes."""

    weights: int
    """What no batch size changes: parameters, gradients, optimizer state, packed copies."""
    batch: int
    """Activations and scratch space."""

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
        """A port's values, [capacity, size] if batched. They may change at the next run."""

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
        """How each of `Program.primitives()` is computed; empty where there is no choice."""


class Backend(ABC):
    name: str
    threads: int
    notice: str | None = None
    """Why this is not the back end that a user would expect."""
    precision: Precision = "float32"
    """Never `auto`."""
    gains_by_bfloat16 = False

    def with_precision(self, precision: Precision) -> Self:
        changed = copy(self)
        best: Precision = "bfloat16" if self.gains_by_bfloat16 else "float32"
        changed.precision = best if precision == "auto" else precision
        return changed

    def rounded(self, program: Program) -> Program:
        """The program as this back end's precision has it."""
        return in_bfloat16(program) if self.precision == "bfloat16" else program

    @abstractmethod
    def describe(self) -> str:
        """For people: `native (avx2), 2 threads`."""

    @abstractmethod
    def footprint(self, program: Program) -> Footprint:
        """What `compile` would allocate."""

    @abstractmethod
    def compile(self, program: Program) -> Executable: ...

    def compile_around(self, program: Program, parameters: Array) -> Executable:
        """With parameters that nothing will change, so that they need not be copied."""
        executable = self.compile(program)
        executable.write("parameters", parameters)
        return executable

    def free_memory(self) -> int | None:
        """The bytes left on its device, where that has a memory of its own."""
        return None

    def peak_flops(self) -> float | None:
        """The measured rate of multiply-adds alone, in FLOP/s, where it can be measured."""
        return None

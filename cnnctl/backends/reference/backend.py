"""The reference back end, which runs a program one NumPy function at a time.

A program is a list of primitives, which are operations such as a convolution, on symbolic buffers.
Its ports are the named buffers that callers read and write. Temporary buffers share one block of
memory, the arena: each has a lease, a range of bytes that it holds while it is needed, and `place`
chooses those ranges and returns the arena's size.
"""

import time
from collections import ChainMap
from types import SimpleNamespace

import numpy as np

from cnnctl.backends.base import (
    Backend,
    Executable,
    Footprint,
    HostExecutable,
    as_rows,
    bytes_of,
    carve,
    dtype_of,
)
from cnnctl.backends.fields import KERNEL_NAMES
from cnnctl.backends.reference import (
    attention,
    batches,
    detection,
    learning,
    normalization,
    pointwise,
    segmentation,
    windows,
)
from cnnctl.core.arrays import Array
from cnnctl.program import primitives
from cnnctl.program.buffers import ELEMENT, Buffer
from cnnctl.program.memory import lease_buffers, place
from cnnctl.program.program import Program, Section, Step

# Each function is named after its primitive and gets that primitive's fields, with arrays in place
# of buffers. If it returns a value, the epilogue (the fused elementwise steps) is applied to that.
_MODULES = attention, batches, detection, learning, normalization, pointwise, segmentation, windows
_BY_NAME = ChainMap(*map(vars, _MODULES))
FUNCTIONS = {kind: _BY_NAME[name] for kind, name in KERNEL_NAMES.items() if name in _BY_NAME}

# NumPy's expressions make temporaries; none of the functions holds more than this many at once.
TEMPORARIES = 6


class ReferenceBackend(Backend):
    """Runs programs in NumPy. `real` is its working type, which is float64 in gradient checks."""

    name = "reference"
    threads = 1

    def __init__(self, real: str = ELEMENT) -> None:
        self.real = real

    def describe(self) -> str:
        return "reference (NumPy)"

    def footprint(self, program: Program) -> Footprint:
        """Estimate the bytes that the program takes for its weights, and for one batch."""
        rows, real = program.capacity, self.real
        leases = lease_buffers(program.primitives(), lambda buffer: bytes_of(buffer, rows, real))
        kept = program.persistent_buffers()
        weights = sum(bytes_of(buffer, rows, real) for buffer in kept if not buffer.batched)
        maps = [bytes_of(buffer, rows, real) for buffer in kept if buffer.batched]
        largest = max([*maps, *(lease.size for lease in leases.values())], default=0)
        return Footprint(weights, place(list(leases.values())) + sum(maps) + TEMPORARIES * largest)

    def compile(self, program: Program) -> Executable:
        return ReferenceExecutable(self.rounded(program), self.real)


class ReferenceExecutable(HostExecutable):
    """A program whose buffers are NumPy arrays, with the temporary ones in a shared arena."""

    def __init__(self, program: Program, real: str) -> None:
        self._program, self._real = program, real
        self._primitives = program.primitives()
        self._samples: dict[Buffer, Array] = {}
        rows = program.capacity
        leases = lease_buffers(self._primitives, lambda buffer: bytes_of(buffer, rows, real))
        arena = np.empty(place(list(leases.values())), np.uint8)
        self._allocations = {buffer: (arena, lease.offset) for buffer, lease in leases.items()}
        for buffer in program.persistent_buffers():
            self._allocations[buffer] = (np.zeros(bytes_of(buffer, rows, real), np.uint8), 0)
        ports = {name: port for name, port in program.ports.items() if port.lifetime != "caller"}
        super().__init__({name: self._array(port, rows) for name, port in ports.items()})

    def _array(self, buffer: Buffer, rows: int) -> Array:
        """Return a buffer's memory as an array, for a batch of this many rows."""
        if buffer.lifetime == "caller":
            return self._samples[buffer]
        return carve(*self._allocations[buffer.root], buffer, dtype_of(buffer, self._real), rows)

    def bind(self, port: str, samples: Array) -> None:
        """Make an input port read the caller's array."""
        buffer = self._program.ports[port]
        self._samples[buffer] = as_rows(buffer, samples, self._real)

    def run(self, step: Step, first: Section = "prepare", last: Section = "update") -> None:
        """Run the program's sections from `first` through `last`."""
        for position in self._program.span(first, last):
            self._run_one(self._primitives[position], step)

    def time(self, step: Step) -> list[float]:
        """Run a step, and return the seconds that each primitive took."""
        seconds = [0.0] * len(self._primitives)
        for position in self._program.span("prepare", "update"):
            start = time.perf_counter()
            self._run_one(self._primitives[position], step)
            seconds[position] = time.perf_counter() - start
        return seconds

    def algorithms(self) -> list[str]:
        """Return the name of each primitive's algorithm, which is empty as there is no choice."""
        return [""] * len(self._primitives)

    def _run_one(self, primitive: primitives.Primitive, step: Step) -> None:
        arrays = {name: self._array(each, step.rows) for name, each in primitive.operands().items()}
        compute(primitive, arrays, step)


def compute(primitive: primitives.Primitive, arrays: dict[str, Array], step: Step) -> None:
    """Run one primitive, with an array for each of its operands."""
    call = SimpleNamespace(**(vars(primitive) | arrays))
    # Divergence is reported by whoever reads the loss, not by a warning from each layer.
    with np.errstate(all="ignore"):
        value = FUNCTIONS[type(primitive)](call, step)
        if value is not None:
            pointwise.epilogue(call, value)

"""The CPU back end, which runs all operations of a step in one call to the C engine."""

from concurrent.futures import ThreadPoolExecutor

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
from cnnctl.backends.native import _engine
from cnnctl.backends.native.layout import Allocation, NativeLayout
from cnnctl.core.arrays import Array, aligned_bytes
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Gather
from cnnctl.program.program import SECTIONS, Program, Section, Step

SLACK = 64
"""Kernels may read this many bytes past an operand; engine/call.h says why."""
BURN_ITERATIONS = 4_000_000


class NativeBackend(Backend):
    """Runs programs on the CPU. `variant` names the instruction set, by default the best one."""

    name = "native"

    def __init__(self, threads: int, variant: str | None = None) -> None:
        self.threads = threads
        self.variant = variant or _engine.variants()[0]
        self.gains_by_bfloat16 = _engine.gains_by_bfloat16(self.variant)
        self.gains_by_int8 = self.variant not in ("baseline", "neon")

    def describe(self) -> str:
        return f"native ({self.variant}), {self.threads} thread{'s' * (self.threads > 1)}"

    def footprint(self, program: Program) -> Footprint:
        return self._layout(program).footprint()

    def compile(self, program: Program) -> Executable:
        return self._build(program)

    def compile_around(self, program: Program, parameters: Array) -> Executable:
        return self._build(program, parameters)

    def _build(self, program: Program, parameters: Array | None = None) -> "NativeExecutable":
        return NativeExecutable(self._layout(program), self.variant, parameters)

    def _layout(self, program: Program) -> NativeLayout:
        return NativeLayout(self.rounded(program), self.variant, self.threads)

    def peak_flops(self) -> float:
        """Measure the peak FLOP/s, by running a loop of multiply-adds on every thread."""
        with ThreadPoolExecutor(self.threads) as pool:
            arguments = [self.variant] * self.threads, [BURN_ITERATIONS] * self.threads
            return max(sum(pool.map(_engine.burn, *arguments)) for _ in range(3))


class NativeExecutable(HostExecutable):
    """A built program with its memory. Its ports are the named buffers that callers use."""

    def __init__(self, layout: NativeLayout, variant: str, parameters: Array | None = None) -> None:
        """Build the program. Kernels read any given `parameters` in place, instead of the port."""
        self._layout, program = layout, layout.program
        self._borrowed = (
            {} if parameters is None else {program.ports["parameters"]: parameters.view(np.uint8)}
        )
        self._memory = {
            region: aligned_bytes(layout.region_bytes(region) + SLACK) for region in layout.sizes
        }
        calls = []
        for position, call in enumerate(layout.calls):
            operands = {name: self._operand(each, position) for name, each in call.operands.items()}
            for name, allocation in layout.scratch[position].items():
                operands[name] = self._memory_of(allocation, 0, allocation.lease.size)
            with_prefetch = {
                key: (*each, (position, key) in layout.cold) for key, each in operands.items()
            }
            calls.append((call.name, call.settings, with_prefetch))
        self._handle = _engine.build(
            variant, layout.threads, program.capacity, layout.streams, calls
        )
        self._spans = {(a, b): program.span(a, b) for a in SECTIONS for b in SECTIONS}
        self._gathers = {
            each.samples: position
            for position, each in enumerate(program.primitives())
            if isinstance(each, Gather)
        }
        ports = {name: port for name, port in program.ports.items() if port.lifetime != "caller"}
        super().__init__({name: self._port(port) for name, port in ports.items()})

    def _port(self, buffer: Buffer) -> Array:
        offset = self._layout.allocations[buffer.root].lease.offset
        rows = self._layout.program.capacity
        return carve(self._memory["kept"], offset, buffer, dtype_of(buffer), rows)

    def _memory_of(
        self, allocation: Allocation, start: int, size: int, per_row: int = 0
    ) -> tuple[Array, int, int]:
        """Return an operand's bytes, and its strides per row and per thread, for the engine.

        The array holds only the operand's own bytes, so that the engine can check its bounds.
        """
        per_thread = self._layout.sizes["private"] if allocation.region == "private" else 0
        start += allocation.lease.offset
        end = start + size + per_thread * (self._layout.threads - 1) + SLACK
        return self._memory[allocation.region][start:end], per_row, per_thread

    def _operand(self, buffer: Buffer, position: int) -> tuple[Array, int, int]:
        layout = self._layout
        allocation = layout.allocations[buffer.root]
        if allocation.region == "private":
            return self._memory_of(allocation, 0, bytes_of(buffer, layout.stream_at[position].rows))
        per_row = bytes_of(buffer, 1) if buffer.batched and position in layout.stream_at else 0
        start = buffer.offset * dtype_of(buffer).itemsize
        size = bytes_of(buffer, layout.program.capacity)
        own = self._memory_of(allocation, start, size, per_row)
        if buffer.root in self._borrowed:
            borrowed = self._borrowed[buffer.root][start : start + size + SLACK]
            if len(borrowed) == size + SLACK:
                return borrowed, 0, 0
            # The last array has no slack behind it, so it is copied.
            own[0][: len(borrowed)] = borrowed
        return own

    def simulate(self, simulation: Array) -> None:
        """Run on imagined cores from now on; simulation.py says how."""
        _engine.simulate(self._handle, simulation)

    def bind(self, port: str, samples: Array) -> None:
        buffer = self._layout.program.ports[port]
        rows = as_rows(buffer, samples)
        is_usable = rows.flags.c_contiguous and rows.flags.aligned
        _engine.bind(self._handle, self._gathers[buffer], rows if is_usable else rows.copy())

    def refresh(self) -> None:
        super().refresh()
        _engine.pack(self._handle)

    def run(self, step: Step, first: Section = "prepare", last: Section = "update") -> None:
        span = self._spans[first, last]
        _engine.run(self._handle, span.start, span.stop, step)

    def time(self, step: Step) -> list[float]:
        span, seconds = self._spans["prepare", "update"], np.zeros(len(self._layout.calls))
        _engine.run(self._handle, span.start, span.stop, step, seconds)
        return [float(each) for each in np.bincount(self._layout.origins, seconds)]

    def algorithms(self) -> list[str]:
        calls = dict(zip(self._layout.origins, self._layout.calls, strict=True))
        return [call.algorithm for call in calls.values()]

"""Lowers a program to the C engine's calls, and decides where in memory each operand lies.

There are three regions. `kept` holds what lasts from step to step, `arena` is reused within a step,
and `private` is an arena that each thread has for the samples that it streams (see streaming.py). A
lease is a buffer's size and offset, with the first and last call that use it.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from cnnctl.backends.base import Footprint, bytes_of
from cnnctl.backends.native import _engine
from cnnctl.backends.native.recomputing import recompute
from cnnctl.backends.native.streaming import Stream, choose_streams, streams_by_position
from cnnctl.program.buffers import Buffer
from cnnctl.program.memory import Lease, aligned, lease_buffers, place
from cnnctl.program.primitives import (
    Convolve,
    ConvolveBack,
    Gather,
    Primitive,
    Producer,
    WeightGradient,
)
from cnnctl.program.program import Program

Region = Literal["kept", "arena", "private"]


@dataclass
class Call:
    """A primitive as the engine takes it, with the algorithm that the engine chose for it."""

    name: str
    settings: dict[str, float | str]
    operands: dict[str, Buffer]
    algorithm: str
    scratch: dict[str, int]
    """The bytes of each scratch operand that the algorithm needs."""

    @property
    def keeps_packed(self) -> bool:
        """Whether its `packed` scratch must last from step to step."""
        return bool(self.settings["constant"])

    @property
    def partial_bytes(self) -> int:
        """The size of the partial sum that each piece of a streamed batch produces."""
        if self.name == "WeightGradient":
            return bytes_of(self.operands["output"], 1)
        return self.scratch.get("partials", 0)


def describe(primitive: Primitive, rows: int, threads: int) -> dict[str, float | str]:
    """Return the settings of a primitive's call: its scalars, and the sizes that it runs at."""
    operands = primitive.operands()
    main = "output" if isinstance(primitive, Producer | Gather | WeightGradient) else "input"
    return primitive.scalars() | {
        "capacity": rows,
        "threads": threads,
        "size": (operands.get(main) or operands["weight"]).size,
        "constant": isinstance(primitive, Convolve | ConvolveBack) and primitive.weight.constant,
    }


def lower(primitive: Primitive, variant: str, rows: int, threads: int) -> Call:
    """Return a primitive's call, with the algorithm that the engine's `variant` picks for it."""
    name, settings = type(primitive).__name__, describe(primitive, rows, threads)
    operands = {
        key: each for key, each in primitive.operands().items() if each.lifetime != "caller"
    }
    algorithm, scratch = _engine.plan(variant, (name, settings, operands))
    return Call(name, settings, operands, algorithm, dict(scratch))


class Allocation(NamedTuple):
    """The region that a buffer lies in, and its lease there."""

    region: Region
    lease: Lease


class NativeLayout:
    """A program's engine calls and streams, and the allocation of each buffer and scratch space."""

    def __init__(self, program: Program, variant: str, threads: int) -> None:
        program, self.origins = recompute(program, threads)
        self.program, self.threads = program, threads
        self.streams = choose_streams(program, threads)
        self.stream_at = streams_by_position(self.streams)
        self.calls = [
            lower(primitive, variant, self.stream_at[position].rows, 1)
            if position in self.stream_at
            else lower(primitive, variant, program.capacity, threads)
            for position, primitive in enumerate(program.primitives())
        ]
        self.sizes: dict[Region, int] = {"kept": 0, "arena": 0, "private": 0}
        self.allocations = self._allocate_buffers()
        self.cold = self._find_cold()
        self.scratch = [self._allocate_scratch(position) for position in range(len(self.calls))]
        allocations = [
            *self.allocations.values(),
            *(allocation for each in self.scratch for allocation in each.values()),
        ]
        for region in ("arena", "private"):
            self.sizes[region] = place(
                [allocation.lease for allocation in allocations if allocation.region == region]
            )

    def _keep(self, size: int) -> Allocation:
        """Allocate memory that lasts from step to step."""
        lease = Lease(size, 0, len(self.calls), self.sizes["kept"])
        self.sizes["kept"] += aligned(size)
        return Allocation("kept", lease)

    def _allocate_buffers(self) -> dict[Buffer, Allocation]:
        program = self.program
        allocations = {
            buffer: self._keep(bytes_of(buffer, program.capacity))
            for buffer in program.persistent_buffers()
        }
        leases = lease_buffers(program.primitives(), lambda buffer: bytes_of(buffer, 1))
        unbatched = {lease for buffer, lease in leases.items() if not buffer.batched}
        allocated = {
            each: self._allocate(each, each not in unbatched) for each in set(leases.values())
        }
        return allocations | {buffer: allocated[lease] for buffer, lease in leases.items()}

    def _allocate(self, lease: Lease, batched: bool) -> Allocation:
        """Allocate a lease whose size is that of one row, privately if only one stream uses it."""
        first, last = self.stream_at.get(lease.first), self.stream_at.get(lease.last)
        if batched and first and first == last:
            return Allocation("private", replace(lease, size=lease.size * first.rows))
        return self._share(
            replace(lease, size=lease.size * (self.program.capacity if batched else 1))
        )

    def _share(self, lease: Lease) -> Allocation:
        """Allocate in the arena for whole streams, since threads may be anywhere within one."""
        first, last = self.stream_at.get(lease.first), self.stream_at.get(lease.last)
        lease.first = first.first if first else lease.first
        lease.last = last.end - 1 if last else lease.last
        return Allocation("arena", lease)

    def _allocate_scratch(self, position: int) -> dict[str, Allocation]:
        """Allocate the scratch spaces of the call at a position."""
        call, stream = self.calls[position], self.stream_at.get(position)
        allocations = {}
        for name, size in call.scratch.items():
            lease = Lease(size, position, position)
            if name == "packed" and call.keeps_packed:
                allocations[name] = self._keep(size)
            elif not stream or name == "packed":
                allocations[name] = self._share(lease)
            elif name != "partials":
                allocations[name] = Allocation("private", lease)
        # Each piece leaves its share of a sum over the batch in a part of `partials`.
        if stream and (size := call.partial_bytes):
            pieces = -(-self.program.capacity // stream.rows)
            allocations["partials"] = self._share(Lease(pieces * aligned(size), position, position))
        return allocations

    def _find_cold(self) -> set[tuple[int, str]]:
        """Find the operands worth prefetching: each stream's first use of each shared map."""
        firsts: dict[tuple[Stream, Lease], tuple[int, str]] = {}
        for position, stream in self.stream_at.items():
            for name, buffer in self.calls[position].operands.items():
                region, lease = self.allocations[buffer.root]
                if buffer.batched and region != "private":
                    firsts.setdefault((stream, lease), (position, name))
        return set(firsts.values())

    def region_bytes(self, region: Region) -> int:
        return self.sizes[region] * (self.threads if region == "private" else 1)

    def footprint(self) -> Footprint:
        ports = [buffer for buffer in self.program.persistent_buffers() if buffer.batched]
        batched = sum(bytes_of(buffer, self.program.capacity) for buffer in ports)
        working = self.region_bytes("arena") + self.region_bytes("private")
        return Footprint(self.sizes["kept"] - batched, working + batched)

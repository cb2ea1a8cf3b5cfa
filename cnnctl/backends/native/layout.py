"""Where each operand of a native program lies.

There are three regions: what is kept between steps, the arena that a step reuses, and a private
arena for each thread's streamed samples.
"""

from typing import Literal, NamedTuple

from cnnctl.backends.base import Footprint, bytes_of
from cnnctl.backends.native.lowering import lower
from cnnctl.backends.native.streaming import choose_stream
from cnnctl.program.buffers import Buffer
from cnnctl.program.memory import Lease, aligned, lease_buffers, place
from cnnctl.program.program import Program

Region = Literal["kept", "arena", "private"]


class Home(NamedTuple):
    region: Region
    lease: Lease


class Layout:
    def __init__(self, program: Program, variant: str, threads: int) -> None:
        self.program, self.threads = program, threads
        self.stream = choose_stream(program, threads)
        self.streamed = range(self.stream.first, self.stream.end)
        self.calls = [
            lower(primitive, variant, self.stream.rows, 1)
            if position in self.streamed
            else lower(primitive, variant, program.capacity, threads)
            for position, primitive in enumerate(program.primitives())
        ]
        self.sizes: dict[Region, int] = {"kept": 0, "arena": 0, "private": 0}
        self.homes = self._house_buffers()
        self.scratch = [self._house_scratch(position) for position in range(len(self.calls))]
        homes = [*self.homes.values(), *(home for each in self.scratch for home in each.values())]
        for region in ("arena", "private"):
            self.sizes[region] = place([home.lease for home in homes if home.region == region])

    def _keep(self, size: int) -> Home:
        lease = Lease(size, 0, len(self.calls), self.sizes["kept"])
        self.sizes["kept"] += aligned(size)
        return Home("kept", lease)

    def _house_buffers(self) -> dict[Buffer, Home]:
        program, stream = self.program, self.stream
        homes = {
            buffer: self._keep(bytes_of(buffer, program.capacity))
            for buffer in program.persistent_buffers()
        }
        leases = lease_buffers(program.primitives(), lambda buffer: bytes_of(buffer, 1))
        for lease in set(leases.values()):
            private = lease.first in self.streamed and lease.last in self.streamed
            lease.size *= stream.rows if private else program.capacity
        for buffer, lease in leases.items():
            private = lease.first in self.streamed and lease.last in self.streamed
            homes[buffer] = Home("private" if private else "arena", lease)
        return homes

    def _house_scratch(self, position: int) -> dict[str, Home]:
        call = self.calls[position]
        region: Region = "private" if position in self.streamed else "arena"
        return {
            name: self._keep(size)
            if name == "packed" and call.keeps_packed
            else Home(region, Lease(size, position, position))
            for name, size in call.scratch.items()
        }

    def region_bytes(self, region: Region) -> int:
        return self.sizes[region] * (self.threads if region == "private" else 1)

    def footprint(self) -> Footprint:
        ports = [buffer for buffer in self.program.persistent_buffers() if buffer.batched]
        batched = sum(bytes_of(buffer, self.program.capacity) for buffer in ports)
        working = self.region_bytes("arena") + self.region_bytes("private")
        return Footprint(self.sizes["kept"] - batched, working + batched)

"""Where each operand of a native program lies.

There are three regions: what is kept between steps, the arena that a step reuses, and a private
arena for each thread's streamed samples.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

from cnnctl.backends.base import Footprint, bytes_of
from cnnctl.backends.native.lowering import lower
from cnnctl.backends.native.recomputing import recompute
from cnnctl.backends.native.streaming import Stream, choose_streams
from cnnctl.program.buffers import Buffer
from cnnctl.program.memory import Lease, aligned, lease_buffers, place
from cnnctl.program.program import Program

Region = Literal["kept", "arena", "private"]


class Home(NamedTuple):
    region: Region
    lease: Lease


class Layout:
    def __init__(self, program: Program, variant: str, threads: int) -> None:
        program, self.origins = recompute(program, threads)
        self.program, self.threads = program, threads
        self.streams = choose_streams(program, threads)
        self.stream_at = {at: each for each in self.streams for at in range(each.first, each.end)}
        self.calls = [
            lower(primitive, variant, self.stream_at[position].rows, 1)
            if position in self.stream_at
            else lower(primitive, variant, program.capacity, threads)
            for position, primitive in enumerate(program.primitives())
        ]
        self.sizes: dict[Region, int] = {"kept": 0, "arena": 0, "private": 0}
        self.homes = self._house_buffers()
        self.cold = self._find_cold()
        self.scratch = [self._house_scratch(position) for position in range(len(self.calls))]
        homes = [*self.homes.values(), *(home for each in self.scratch for home in each.values())]
        for region in ("arena", "private"):
            self.sizes[region] = place([home.lease for home in homes if home.region == region])

    def _keep(self, size: int) -> Home:
        lease = Lease(size, 0, len(self.calls), self.sizes["kept"])
        self.sizes["kept"] += aligned(size)
        return Home("kept", lease)

    def _house_buffers(self) -> dict[Buffer, Home]:
        program = self.program
        homes = {
            buffer: self._keep(bytes_of(buffer, program.capacity))
            for buffer in program.persistent_buffers()
        }
        leases = lease_buffers(program.primitives(), lambda buffer: bytes_of(buffer, 1))
        unbatched = {lease for buffer, lease in leases.items() if not buffer.batched}
        houses = {each: self._house(each, each not in unbatched) for each in set(leases.values())}
        return homes | {buffer: houses[lease] for buffer, lease in leases.items()}

    def _house(self, lease: Lease, batched: bool) -> Home:
        """For a lease of one row's bytes."""
        first, last = self.stream_at.get(lease.first), self.stream_at.get(lease.last)
        if batched and first and first == last:
            return Home("private", replace(lease, size=lease.size * first.rows))
        return self._share(
            replace(lease, size=lease.size * (self.program.capacity if batched else 1))
        )

    def _share(self, lease: Lease) -> Home:
        """All of a stream's primitives are at work at once, each on its own piece."""
        first, last = self.stream_at.get(lease.first), self.stream_at.get(lease.last)
        lease.first = first.first if first else lease.first
        lease.last = last.end - 1 if last else lease.last
        return Home("arena", lease)

    def _house_scratch(self, position: int) -> dict[str, Home]:
        call, stream = self.calls[position], self.stream_at.get(position)
        homes = {}
        for name, size in call.scratch.items():
            lease = Lease(size, position, position)
            if name == "packed" and call.keeps_packed:
                homes[name] = self._keep(size)
            elif not stream or name == "packed":
                homes[name] = self._share(lease)
            elif name != "partials":
                homes[name] = Home("private", lease)
        # Each piece leaves its share of a sum over the batch in a part of `partials`.
        if stream and (size := call.partial_bytes):
            pieces = -(-self.program.capacity // stream.rows)
            homes["partials"] = self._share(Lease(pieces * aligned(size), position, position))
        return homes

    def _find_cold(self) -> set[tuple[int, str]]:
        """The position and name of each operand with which a stream first uses a shared map."""
        firsts: dict[tuple[Stream, Lease], tuple[int, str]] = {}
        for position, stream in self.stream_at.items():
            for name, buffer in self.calls[position].operands.items():
                region, lease = self.homes[buffer.root]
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

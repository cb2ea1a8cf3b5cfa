"""Plans memory: each buffer gets an offset in one arena, reused once the buffer is dead."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Primitive

ALIGNMENT = 64
"""The bytes in a cache line, and in the widest vector."""


@dataclass(eq=False)
class Lease:
    """A range of the arena that is held from primitive number `first` through number `last`."""

    size: int
    first: int
    last: int
    offset: int = 0


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lease_buffers(
    primitives: Sequence[Primitive], size_of: Callable[[Buffer], int]
) -> dict[Buffer, Lease]:
    """Return a lease for each buffer that lives within a step. Buffers used in place share one."""
    last_use = {
        buffer: position
        for position, primitive in enumerate(primitives)
        for buffer in primitive.operands().values()
    }
    leases: dict[Buffer, Lease] = {}
    for position, primitive in enumerate(primitives):
        operands = primitive.operands()
        for name, buffer in operands.items():
            if buffer.lifetime != "step" or buffer in leases:
                continue
            lease = Lease(size_of(buffer), position, position)
            if primitive.in_place and name == "output":
                source = operands["input"]
                read_once = sum(other is source for other in operands.values()) == 1
                if source in leases and last_use[source] == position and read_once:
                    lease = leases[source]
            lease.last = last_use[buffer]
            leases[buffer] = lease
    return leases


def place(leases: Sequence[Lease]) -> int:
    """Give each lease an offset by best-fit allocation, and return the size of the arena."""
    held: list[Lease] = []
    total = 0
    for lease in sorted(dict.fromkeys(leases), key=lambda lease: (lease.first, -lease.size)):
        held = [other for other in held if other.last >= lease.first]
        ends = [0, *(other.offset + aligned(other.size) for other in held)]
        gaps = [(other.offset - end, end) for other, end in zip(held, ends, strict=False)]
        fitting = [gap for gap in gaps if gap[0] >= lease.size]
        lease.offset = min(fitting)[1] if fitting else ends[-1]
        bisect.insort(held, lease, key=lambda lease: lease.offset + lease.size)
        total = max(total, lease.offset + aligned(lease.size))
    return total

"""Works out how much of the card's memory a program takes, without needing a card."""

from cnnctl.backends.base import Footprint, bytes_of
from cnnctl.backends.cuda.lowering import BatchSize, lower
from cnnctl.core.errors import InputError
from cnnctl.program.memory import lease_buffers, place
from cnnctl.program.primitives import Gather
from cnnctl.program.program import Program

MAX_BUFFER_VALUES = 2**30
"""The kernels index with 32 bits, which limits the size of a buffer."""


class CudaLayout:
    """Offsets in the arena, the block that temporary buffers share, and the sizes of the rest."""

    def __init__(self, program: Program) -> None:
        self.program, rows = program, program.capacity
        self.primitives = program.primitives()
        self.leases = lease_buffers(self.primitives, lambda buffer: bytes_of(buffer, rows))
        self.arena = place(list(self.leases.values()))
        self.kept = {buffer: bytes_of(buffer, rows) for buffer in program.persistent_buffers()}
        self.gathers = [each for each in self.primitives if isinstance(each, Gather)]
        launches = [lower(each, BatchSize(rows, rows)) for each in self.primitives]
        self.scratch = max((launch.scratch for each in launches for launch in each), default=0)
        self.algorithms = ["".join(launch.algorithm for launch in each) for each in launches]

    def footprint(self) -> Footprint:
        weights = sum(size for buffer, size in self.kept.items() if not buffer.batched)
        ports = sum(self.kept.values()) - weights
        staging = sum(bytes_of(each.samples, 1) for each in self.gathers) * self.program.capacity
        return Footprint(weights, ports + staging + self.arena + self.scratch)

    def require_indexable(self) -> None:
        """Refuse a program with a buffer that is too large for the kernels to index."""
        buffers, rows = [*self.leases, *self.kept], self.program.capacity
        limit = f"the cuda back end holds at most {MAX_BUFFER_VALUES:,} values in one array"
        if any(buffer.elements(1) > MAX_BUFFER_VALUES for buffer in buffers):
            raise InputError(f"{limit}; use smaller layers or a smaller input", place="network")
        max_rows = min(
            (MAX_BUFFER_VALUES // each.size for each in buffers if each.batched), default=rows
        )
        if rows > max_rows:
            raise InputError(
                f"{limit}, so a batch of {rows:,} is too large; a batch of {max_rows:,} fits",
                place="training.batch_size",
            )

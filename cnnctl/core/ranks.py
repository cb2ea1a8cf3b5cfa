"""The collective operations of the processes, or ranks, that train one model together."""

from cnnctl.core.arrays import Array


class Ranks:
    """A process that trains alone. Under MPI, the subclass `MpiRanks` takes its place."""

    rank = 0
    size = 1

    @property
    def leads(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def share(self, count: int) -> tuple[int, int]:
        """Return the start and the end of this rank's share of `count` items."""
        return count * self.rank // self.size, count * (self.rank + 1) // self.size

    def largest_share(self, count: int) -> int:
        """Return the most items that any rank gets of `count`."""
        return -(-count // self.size)

    def sum(self, values: Array, room: Array | None = None) -> Array:
        """Return the sum of all ranks' arrays. It may be written to `room`, to save allocating."""
        return values

    def total(self, *numbers: float) -> tuple[float, ...]:
        """Return the sum of each number over the ranks."""
        return numbers

    def gather(self, values: Array) -> Array:
        """Return all ranks' arrays, stacked along a new first axis."""
        return values[None]

    def cores(self) -> int | None:
        """Return how many cores this rank may use, or None for all of them."""
        return None


ALONE = Ranks()

"""The processes that train one model together."""

from cnnctl.core.arrays import Array


class Ranks:
    """A process on its own. `mpi.MpiRanks` is one of several."""

    rank = 0
    size = 1

    @property
    def leads(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def share(self, count: int) -> tuple[int, int]:
        """Where this rank's part of `count` things starts and ends."""
        return count * self.rank // self.size, count * (self.rank + 1) // self.size

    def largest_share(self, count: int) -> int:
        return -(-count // self.size)

    def sum(self, values: Array, room: Array | None = None) -> Array:
        """The sum of every rank's array, which may be left in `room` to save allocating it."""
        return values

    def total(self, *numbers: float) -> tuple[float, ...]:
        """The sum of each number over the ranks."""
        return numbers

    def gather(self, values: Array) -> Array:
        """Every rank's array, stacked."""
        return values[None]

    def cores(self) -> int | None:
        """The cores that are this rank's to use; None for all."""
        return None


ALONE = Ranks()

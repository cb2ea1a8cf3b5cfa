"""Symbolic buffers, which have a size, a type and a lifetime but no address yet."""

from dataclasses import dataclass, replace
from typing import Literal

REAL = "real"
"""Stands for the back end's working type, which is `ELEMENT` or, in gradient checks, float64."""
ELEMENT = "float32"

Lifetime = Literal["step", "program", "caller"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat array of numbers. The operations that use it know its shape."""

    size: int
    """The number of elements: per sample if it is `batched` or the caller's, or else in all."""
    dtype: str = REAL
    batched: bool = True
    lifetime: Lifetime = "step"
    """`step` memory is reused after its last reader, `program` memory starts as zeros and keeps
    its values, and `caller` memory holds samples, lent through `Executable.bind`."""
    constant: bool = False
    """Whether it changes only before `Executable.refresh`, so that a packed copy can be kept."""
    base: "Buffer | None" = None
    offset: int = 0

    @staticmethod
    def persistent(size: int, dtype: str = REAL) -> "Buffer":
        """Return a buffer that is not batched, and keeps its values from step to step."""
        return Buffer(size, dtype, batched=False, lifetime="program")

    @property
    def root(self) -> "Buffer":
        """The buffer that owns the memory."""
        return self.base or self

    def view(self, offset: int, size: int, *, constant: bool = False) -> "Buffer":
        """Return a buffer that shares part of this one's memory, which must not be batched."""
        if self.batched or offset + size > self.size:
            raise ValueError(f"no view of {size} at {offset} in {self}")
        return replace(
            self, size=size, constant=constant, base=self.root, offset=self.offset + offset
        )

    def elements(self, rows: int) -> int:
        return self.size * rows if self.batched else self.size

"""Symbolic buffers: a size, a type and a lifetime, but no address."""

from dataclasses import dataclass, replace
from typing import Literal

REAL = "real"
"""The back end's working type: `ELEMENT`, or float64 when the reference checks gradients."""
ELEMENT = "float32"

Lifetime = Literal["step", "program", "caller"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat run of numbers. The primitives that use it know its shape."""

    size: int
    """Elements per sample if `batched` or owned by the caller, else in all."""
    dtype: str = REAL
    batched: bool = True
    lifetime: Lifetime = "step"
    """`step` memory is reused after its last reader, `program` memory starts as zeros and keeps
    its values, and `caller` memory holds samples, lent through `Executable.bind`."""
    constant: bool = False
    """Changes only before `Executable.refresh`, so a back end may keep a packed copy."""
    base: "Buffer | None" = None
    offset: int = 0

    @staticmethod
    def persistent(size: int, dtype: str = REAL) -> "Buffer":
        return Buffer(size, dtype, batched=False, lifetime="program")

    @property
    def root(self) -> "Buffer":
        """The buffer that owns the memory."""
        return self.base or self

    def view(self, offset: int, size: int, *, constant: bool = False) -> "Buffer":
        """A part of a buffer that is not batched."""
        if self.batched or offset + size > self.size:
            raise ValueError(f"no view of {size} at {offset} in {self}")
        return replace(
            self, size=size, constant=constant, base=self.root, offset=self.offset + offset
        )

    def elements(self, rows: int) -> int:
        return self.size * rows if self.batched else self.size

"""Lowers a primitive to the call that the C engine plans and runs."""

from dataclasses import dataclass

from cnnctl.backends.base import bytes_of
from cnnctl.backends.native import _engine
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import (
    Convolve,
    ConvolveBack,
    Gather,
    Primitive,
    Producer,
    WeightGradient,
)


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
    name, settings = type(primitive).__name__, describe(primitive, rows, threads)
    operands = {
        key: each for key, each in primitive.operands().items() if each.lifetime != "caller"
    }
    algorithm, scratch = _engine.plan(variant, (name, settings, operands))
    return Call(name, settings, operands, algorithm, dict(scratch))

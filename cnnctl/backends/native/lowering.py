"""From a primitive to the call that the C engine plans and runs."""

from dataclasses import dataclass

from cnnctl.backends.native import _engine
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Convolve, ConvolveBack, Gather, Multiply, Primitive, Producer
from cnnctl.program.window import Window


@dataclass
class Call:
    name: str
    settings: dict[str, float | str]
    operands: dict[str, Buffer]
    algorithm: str
    scratch: dict[str, int]
    """The bytes of each operand that the algorithm needs for itself."""

    @property
    def keeps_packed(self) -> bool:
        """Whether its `packed` scratch must last from step to step."""
        return bool(self.settings["constant"])


def describe(primitive: Primitive, rows: int, threads: int) -> dict[str, float | str]:
    """A primitive's fields, other than its buffers, and what the engine must know besides."""
    settings: dict[str, float | str] = {"capacity": rows, "threads": threads}
    for name, value in vars(primitive).items():
        if isinstance(value, Window):
            settings |= vars(value)
        elif isinstance(value, int | float | str):
            settings[name] = value
    operands = primitive.operands()
    main = "output" if isinstance(primitive, Producer | Gather) else "input"
    settings["size"] = (operands.get(main) or operands["weight"]).size
    settings["constant"] = (
        isinstance(primitive, Convolve | ConvolveBack) and primitive.weight.constant
    )
    if isinstance(primitive, Gather):
        settings["dtype"] = primitive.pool.dtype
    if isinstance(primitive, Multiply):
        settings["second_size"] = primitive.second.size
    return settings


def lower(primitive: Primitive, variant: str, rows: int, threads: int) -> Call:
    name, settings = type(primitive).__name__, describe(primitive, rows, threads)
    operands = {
        key: each for key, each in primitive.operands().items() if each.lifetime != "caller"
    }
    algorithm, scratch = _engine.plan(variant, (name, settings, operands))
    return Call(name, settings, operands, algorithm, dict(scratch))

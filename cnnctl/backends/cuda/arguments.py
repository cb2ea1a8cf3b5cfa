"""The kernels' structs, each declared once for NumPy and for C++."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from cnnctl.backends.fields import CHOICES, SHARED_HEADER, TYPES, c_type
from cnnctl.core.arrays import Array
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Primitive
from cnnctl.program.program import Step
from cnnctl.program.window import Window

KERNELS = Path(__file__).with_name("kernels")
THREADS = 256
"""In every block."""

STRUCTS = {
    # What changes between two replays of a graph lies in the card's memory: these two.
    "Step": {name: c_type(hint) for name, hint in Step.__annotations__.items()},
    "Samples": {"values": "void *", "streamed": "int32_t"},  # streamed: only the batch, in order
    "Call": {
        "step": "Step *",
        "partial": "void *",  # what each part of a split sum comes to
        **TYPES,
        **dict.fromkeys([*Window.__annotations__, "rows"], "int32_t"),
        "size": "int32_t",  # values per row of the operand that the threads are spread over
        "count": "int32_t",  # its values in all
        "parts": "int32_t",  # how many pieces a long sum is split into
        "lanes": "int32_t",  # how many sums a block takes side by side
    },
}
NUMBERS = {"int32_t": np.int32, "uint32_t": np.uint32, "float": np.float32, "double": np.float64}
STEP, SAMPLES, CALL = (
    np.dtype([(name, "u8" if "*" in kind else NUMBERS[kind]) for name, kind in each.items()], True)
    for each in STRUCTS.values()
)
HEADER = f"{SHARED_HEADER}constexpr int THREADS = {THREADS};\n" + "".join(
    f"struct {struct} {{ {' '.join(f'{kind} {name};' for name, kind in fields.items())} }};\n"
    for struct, fields in STRUCTS.items()
)
"""What the kernels include as `fields.h`."""


def record(struct: np.dtype, **fields: float) -> Array:
    """A field that is left out is zero, and one that the struct lacks is an error."""
    values = np.zeros(1, struct)
    for name, value in fields.items():
        values[name] = value
    return values


def fields_of(primitive: Primitive, address: Callable[[Buffer], int]) -> dict[str, float]:
    """A primitive's share of a `Call`."""
    return {name: address(each) for name, each in primitive.operands().items()} | {
        name: CHOICES[name].index(value) if isinstance(value, str) else value
        for name, value in primitive.scalars().items()
    }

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
"""The number of threads in every block."""

STRUCTS = {
    # `Step` and `Samples` lie in the card's memory, since they change between a graph's launches.
    "Step": {name: c_type(hint) for name, hint in Step.__annotations__.items()},
    # `streamed` means that `values` holds only the batch, in order.
    "Samples": {"values": "void *", "streamed": "int32_t"},
    "Call": {
        "step": "Step *",
        "partial": "void *",  # It holds the partial results of a split sum.
        **TYPES,
        **dict.fromkeys([*Window.__annotations__, "rows"], "int32_t"),
        # This is the size of a row of the operand that the threads are spread over.
        "size": "int32_t",
        "count": "int32_t",  # This is the size of all of that operand.
        "parts": "int32_t",  # A long sum is split into this many parts.
        "lanes": "int32_t",  # A block computes this many sums side by side.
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
"""The text that the kernels include as `fields.h`."""


def record(struct: np.dtype, **fields: float) -> Array:
    """Return one struct with these fields, and with zeros in the others."""
    values = np.zeros(1, struct)
    for name, value in fields.items():
        values[name] = value
    return values


def fields_of(primitive: Primitive, address: Callable[[Buffer], int]) -> dict[str, float]:
    """Return the fields of `Call`, the kernels' argument, that come from the operation itself."""
    return {name: address(each) for name, each in primitive.operands().items()} | {
        name: CHOICES[name].index(value) if isinstance(value, str) else value
        for name, value in primitive.scalars().items()
    }

"""Checks the GPU against the NumPy reference, one primitive (operation) of a step at a time.

Whole runs drift apart as rounding flips ReLUs, so each primitive is judged alone, on the inputs
that it had on the card. Then the whole graph must repeat the result bit for bit.
"""

from collections.abc import Callable

import numpy as np

from cnnctl.backends.base import dtype_of
from cnnctl.backends.cuda.storage import Storage
from cnnctl.backends.reference.backend import compute
from cnnctl.core.arrays import Array
from cnnctl.core.errors import RunError
from cnnctl.program.buffers import ELEMENT, Buffer
from cnnctl.program.primitives import Primitive
from cnnctl.program.program import Step

TOLERANCE = 1e-4
"""The allowed error, as a share of an operand's largest value."""
FLOOR = 1e-7
"""An error this small is allowed whatever the size of the values."""
ROUNDING_MARGIN = 1000
"""Where terms cancel, the card may be off by this many times what the reference is in float32."""


def run_verified(storage: Storage, step: Step, span: range, run: Callable[[range], None]) -> None:
    """Run the primitives at the positions in `span`, and raise if the reference disagrees."""
    lasting = _lasting_buffers(storage, span)
    before = {buffer: storage.read(buffer, step.rows) for buffer in lasting}
    for position in span:
        primitive = storage.layout.primitives[position]
        inputs = _read_operands(storage, primitive, step)
        run(range(position, position + 1))
        _compare(primitive, step, inputs, _read_operands(storage, primitive, step))
    expected = {buffer: storage.read(buffer, step.rows) for buffer in lasting}
    for buffer, values in before.items():
        storage.write(buffer, values)
    run(span)
    for buffer, values in expected.items():
        if storage.read(buffer, step.rows).tobytes() != values.tobytes():
            raise _fault("the same step gave two different results")


def _lasting_buffers(storage: Storage, span: range) -> list[Buffer]:
    """Return the buffers that hold values from before the span, which a rerun must restore."""
    layout = storage.layout
    lifetimes = layout.leases.items()
    return [*layout.kept, *(each for each, at in lifetimes if at.first < span.start <= at.last)]


def _read_operands(storage: Storage, primitive: Primitive, step: Step) -> dict[str, Array]:
    return {name: storage.read(each, step.rows) for name, each in primitive.operands().items()}


def _reference(
    primitive: Primitive, step: Step, inputs: dict[str, Array], real: str
) -> dict[str, Array]:
    """Return the operands after the reference has run the primitive in the dtype `real`."""
    arrays = {
        name: inputs[name].astype(dtype_of(each, real), copy=name != "samples")
        for name, each in primitive.operands().items()
    }
    compute(primitive, arrays, step)
    return arrays


@np.errstate(all="ignore")
def _compare(
    primitive: Primitive, step: Step, inputs: dict[str, Array], found: dict[str, Array]
) -> None:
    """Raise if the card's result is further from the reference than rounding explains."""
    exact = _reference(primitive, step, inputs, "float64")
    rounded: dict[str, Array] = {}
    # An input may have been overwritten in place.
    for name in (name for name in found if name not in ("input", "samples")):
        error, size = _largest(found[name] - exact[name]), _largest(exact[name])
        allowed = TOLERANCE * size + FLOOR
        if error <= allowed:
            continue
        rounded = rounded or _reference(primitive, step, inputs, ELEMENT)
        rounding = _largest(rounded[name] - exact[name])
        # What overflows in the reference too is divergence, which the training loop reports.
        if np.isfinite(rounding) and not error <= allowed + ROUNDING_MARGIN * rounding:
            where = " in ".join([type(primitive).__name__, *primitive.layers[:1]])
            raise _fault(f"the {name} of {where} is off by {error:.2g}, in values up to {size:.2g}")


def _largest(values: Array) -> float:
    return float(np.abs(values).max(initial=0))


def _fault(finding: str) -> RunError:
    return RunError(
        f"the cuda back end failed its check against the reference: {finding}; use --backend native"
    )

"""Fuses neighbouring primitives (operations), so that a feature map is written only once.

Layers emit plain primitives and know nothing of this, and the same rules serve the forward and the
backward pass. A rule lists every field that the two primitives may have set, so a field that is
added later prevents fusion until a rule allows it.
"""

from collections import Counter
from collections.abc import Set
from dataclasses import fields, replace
from typing import Any, NamedTuple

from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import (
    Convolve,
    Join,
    MaxPool,
    Pointwise,
    Primitive,
    Producer,
    Resize,
    ResizeBack,
    Slice,
    Sums,
)
from cnnctl.program.program import Program

WIRING = {"layers", "input", "output", "channels"}
EPILOGUE = {field.name for field in fields(Producer)} - WIRING
ACTIVATION = {"activation", "slope", "saved"}
SUMS = {"total", "covariance", "partner"}
AFFINE = {"scale", "shift"}
CONVOLUTION = {"window", "input_channels", "filters", "groups", "weight", "bias"}
INT8 = {"int8", "input_scale", "weight_step"}
RESIZING = {"window", "interpolation", "input_channels"}
JOINING = {"second", "input_channels", "channels"}
SLICING = {"input_channels", "first_channel"}


class Fusion(NamedTuple):
    """A rule for when one of two neighbours, the survivor, can absorb the other's work."""

    first: type[Producer]
    second: type[Producer | Sums]
    takes: set[str]
    """The fields that the absorbed primitive may have set, which move to the survivor."""
    allows: set[str]
    """The fields that the survivor may have set. For a plain `Producer`, only its epilogue's."""
    needs: Set[str] = frozenset()
    """The fields that the absorbed primitive must have set."""
    per_channel: bool = True
    """Whether the two must agree on the channels."""
    second_survives: bool = False


RULES = (
    Fusion(Producer, Sums, takes=SUMS, allows={"addend", *ACTIVATION}, needs={"total"}),
    Fusion(Producer, Pointwise, takes=ACTIVATION, allows={"addend"}, per_channel=False),
    Fusion(Producer, Pointwise, {"addend"}, allows=set(), needs={"addend"}, per_channel=False),
    Fusion(Convolve, Pointwise, takes=AFFINE, allows=CONVOLUTION | INT8, needs=AFFINE),
    Fusion(Pointwise, MaxPool, AFFINE, {"window", "choices"}, needs=AFFINE, second_survives=True),
    Fusion(Resize, Join, takes=JOINING, allows=RESIZING),
    Fusion(Slice, ResizeBack, takes=SLICING, allows=RESIZING, second_survives=True),
)


def fuse(program: Program) -> None:
    """Apply the fusion rules to each section of a program, in place."""
    uses = Counter(buffer for each in program.primitives() for buffer in each.operands().values())
    uses.update(program.ports.values())
    for section, primitives in program.sections.items():
        fused: list[Primitive] = []
        for primitive in primitives:
            merges = (_merge(rule, fused[-1], primitive, uses) for rule in RULES)
            if fused and (merged := next(filter(None, merges), None)):
                fused[-1] = merged
            else:
                fused.append(primitive)
        program.sections[section] = fused


def _merge(
    rule: Fusion, first: Primitive, second: Primitive, uses: Counter[Buffer]
) -> Primitive | None:
    """Return the fused primitive, or None if the rule does not apply to these two."""
    if not isinstance(first, rule.first) or not isinstance(second, rule.second):
        return None
    read_channels = second.input_channels if isinstance(second, Join) else second.channels
    if second.input is not first.output or (rule.per_channel and first.channels != read_channels):
        return None
    survivor, absorbed = (second, first) if rule.second_survives else (first, second)
    kept = _settings(survivor) & EPILOGUE if rule.first is Producer else _settings(survivor)
    if not (kept <= rule.allows and rule.needs <= _settings(absorbed) <= rule.takes):
        return None
    taken: dict[str, Any] = {name: getattr(absorbed, name) for name in rule.takes}
    if isinstance(second, Producer):
        # The buffer between the two disappears, so nothing else may use it.
        if uses[first.output] > 2:
            return None
        taken |= {"input": first.input, "output": second.output}
    return replace(
        survivor, layers=tuple(dict.fromkeys(survivor.layers + absorbed.layers)), **taken
    )


def _settings(primitive: Primitive) -> set[str]:
    """Return the names of the fields that are not at their defaults."""
    changed = (each for each in fields(primitive) if getattr(primitive, each.name) != each.default)
    return {each.name for each in changed} - WIRING

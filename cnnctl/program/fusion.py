"""Merges neighbouring primitives, so that a map crosses the memory bus once instead of twice.

Layers emit plain primitives and know nothing of this; the same rules serve both passes. A rule
lists all that the two may have set, so a field that it has never heard of keeps them apart.
"""

from collections import Counter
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
RESIZING = {"window", "interpolation", "input_channels"}
JOINING = {"second", "input_channels", "channels"}
SLICING = {"input_channels", "first_channel"}


class Rule(NamedTuple):
    """One of two neighbours, the keeper, takes over the work of the other."""

    first: type[Producer]
    second: type[Producer | Sums]
    takes: set[str]
    """All that the other may have set."""
    allows: set[str]
    """All that the keeper may have set; of just any `Producer`, in its epilogue."""
    needs: set[str]
    """What the other must have set."""
    per_channel: bool = True
    """Whether the two must agree on the channels."""
    second_keeps: bool = False


RULES = (
    Rule(Producer, Sums, takes=SUMS, allows={"addend", *ACTIVATION}, needs={"total"}),
    Rule(Producer, Pointwise, takes=ACTIVATION, allows={"addend"}, needs=set(), per_channel=False),
    Rule(Producer, Pointwise, takes={"addend"}, allows=set(), needs={"addend"}, per_channel=False),
    Rule(Convolve, Pointwise, takes=AFFINE, allows=CONVOLUTION, needs=AFFINE),
    Rule(Pointwise, MaxPool, AFFINE, allows={"window", "choices"}, needs=AFFINE, second_keeps=True),
    Rule(Resize, Join, takes=JOINING, allows=RESIZING, needs=set()),
    Rule(Slice, ResizeBack, takes=SLICING, allows=RESIZING, needs=set(), second_keeps=True),
)


def fuse(program: Program) -> None:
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
    rule: Rule, first: Primitive, second: Primitive, uses: Counter[Buffer]
) -> Primitive | None:
    if not isinstance(first, rule.first) or not isinstance(second, rule.second):
        return None
    read_channels = second.input_channels if isinstance(second, Join) else second.channels
    if second.input is not first.output or (rule.per_channel and first.channels != read_channels):
        return None
    keeper, other = (second, first) if rule.second_keeps else (first, second)
    kept = _settings(keeper) & EPILOGUE if rule.first is Producer else _settings(keeper)
    if not (kept <= rule.allows and rule.needs <= _settings(other) <= rule.takes):
        return None
    taken: dict[str, Any] = {name: getattr(other, name) for name in rule.takes}
    if isinstance(second, Producer):
        # The buffer between the two goes, so nothing else may need it.
        if uses[first.output] > 2:
            return None
        taken |= {"input": first.input, "output": second.output}
    return replace(keeper, layers=tuple(dict.fromkeys(keeper.layers + other.layers)), **taken)


def _settings(primitive: Primitive) -> set[str]:
    """The fields that are not at their defaults."""
    changed = (each for each in fields(primitive) if getattr(primitive, each.name) != each.default)
    return {each.name for each in changed} - WIRING

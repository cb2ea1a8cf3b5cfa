"""Which multiplications take bfloat16 when a run asks for it. Every back end rounds the same."""

from dataclasses import replace
from typing import Literal

from cnnctl.program.primitives import (
    Attention,
    AttentionBack,
    Convolution,
    Primitive,
    WeightGradient,
)
from cnnctl.program.program import Program

Precision = Literal["float32", "bfloat16", "auto"]

NARROW_GROUP = 8
MIN_TERMS = 16
MIN_GRADIENT_TERMS = 48
"""A weight's gradient has two maps to round, so it takes more to gain."""
MIN_FLOPS = 2**14


def in_bfloat16(program: Program) -> Program:
    sections = {name: list(map(_rounded, each)) for name, each in program.sections.items()}
    return replace(program, sections=sections)


def _rounded(primitive: Primitive) -> Primitive:
    """Narrow groups and small layers gain nothing by it, so they keep all their bits."""
    if isinstance(primitive, Attention | AttentionBack):
        return replace(primitive, bfloat16=True)
    if not isinstance(primitive, Convolution):
        return primitive
    inputs = primitive.input_channels // primitive.groups
    is_narrow = inputs <= NARROW_GROUP and primitive.groups > 1
    fewest = MIN_GRADIENT_TERMS if isinstance(primitive, WeightGradient) else MIN_TERMS
    is_small = inputs * primitive.window.taps < fewest or primitive.flops() < MIN_FLOPS
    return replace(primitive, bfloat16=not (is_narrow or is_small))

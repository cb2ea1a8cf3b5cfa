"""Chooses which operations multiply in bfloat16 when a run asks for it, alike on all back ends."""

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
"""A grouped convolution with at most this many channels in a group stays in float32."""
MIN_TERMS = 16
"""A convolution whose sums have fewer terms gains too little to pay for the rounding."""
MIN_GRADIENT_TERMS = 48
"""A weight's gradient has two maps to round, so it needs longer sums to gain."""
MIN_FLOPS = 2**14


def in_bfloat16(program: Program) -> Program:
    """Return a copy of the program in which the primitives that gain by it use bfloat16."""
    sections = {name: list(map(_rounded, each)) for name, each in program.sections.items()}
    return replace(program, sections=sections)


def _rounded(primitive: Primitive) -> Primitive:
    if isinstance(primitive, Attention | AttentionBack):
        return replace(primitive, bfloat16=True)
    if not isinstance(primitive, Convolution):
        return primitive
    inputs = primitive.input_channels // primitive.groups
    is_narrow = inputs <= NARROW_GROUP and primitive.groups > 1
    min_terms = MIN_GRADIENT_TERMS if isinstance(primitive, WeightGradient) else MIN_TERMS
    is_small = inputs * primitive.window.taps < min_terms or primitive.flops() < MIN_FLOPS
    return replace(primitive, bfloat16=not (is_narrow or is_small))

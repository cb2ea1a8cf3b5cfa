"""Chooses which operations multiply in bfloat16 or int8 when asked, alike on all back ends."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from cnnctl.program.primitives import (
    Attention,
    AttentionBack,
    Convolution,
    Convolve,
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
INT8_TERMS = range(64, 2**17)
"""Shorter sums gain too little to pay for the rounding, and longer ones could overflow."""
MIN_INT8_CHANNELS = 32
"""A convolution with fewer inputs or filters is dominated by the rounding of its patches."""
WIDE_CHANNELS = 256


def in_bfloat16(program: Program) -> Program:
    """Return a copy of the program in which the primitives that gain by it use bfloat16."""
    return _changed(program, _rounded)


def in_int8(program: Program) -> Program:
    """Return a copy of the program in which attention and fixed convolutions use int8 to gain."""
    return _changed(program, _quantized)


def gains_by_int8(convolution: Convolution) -> bool:
    """Tell whether it is faster in int8. Winograd's method beats it on all but wide maps."""
    window, channels = convolution.window, convolution.input_channels
    return (
        convolution.groups == 1
        and window.taps * channels in INT8_TERMS
        and min(channels, convolution.filters) >= MIN_INT8_CHANNELS
        and (window.taps == 1 or window.stride_y * window.stride_x > 1 or channels >= WIDE_CHANNELS)
    )


def attention_in_int8(attention: Attention) -> Attention:
    """Return it in int8, if its heads fill whole pairs of vectors on every processor."""
    return replace(attention, int8=attention.channels // attention.heads % 32 == 0)


def _quantized(primitive: Primitive) -> Primitive:
    if isinstance(primitive, Attention):
        return attention_in_int8(primitive)
    if isinstance(primitive, Convolve) and primitive.weight.constant and not primitive.total:
        return replace(primitive, int8=primitive.int8 or gains_by_int8(primitive))
    return primitive


def _changed(program: Program, change: Callable[[Primitive], Primitive]) -> Program:
    sections = {name: list(map(change, each)) for name, each in program.sections.items()}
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

"""Fusion merges what its rules describe, and nothing else."""

from dataclasses import replace

import pytest

from cnnctl.program.buffers import Buffer
from cnnctl.program.fusion import fuse
from cnnctl.program.primitives import Convolve, MaxPool, Pointwise, Sums
from cnnctl.program.program import Program
from cnnctl.program.window import Window
from tests.cases import LAYERS, NORMED
from tests.engine import Case, conv, layer

SOURCE, BETWEEN, RESULT, OTHER = (Buffer(4) for _ in range(4))
VECTOR = Buffer.persistent(4)
FIRST = {"input": SOURCE, "output": BETWEEN, "channels": 4}
SECOND = {"input": BETWEEN, "output": RESULT, "channels": 4}
AFFINE = {"scale": VECTOR, "shift": VECTOR}
CONV = Convolve(**FIRST, window=Window(), input_channels=4, filters=4, weight=Buffer.persistent(16))
POOL = MaxPool(**SECOND, window=Window())


class Powered(Pointwise):
    """With a setting that no rule has heard of."""

    power: float = 1.0


def fused(*primitives):
    program = Program(1)
    program.sections["forward"] = list(primitives)
    fuse(program)
    return program.primitives()


@pytest.mark.parametrize(
    "settings", [{}, {"activation": "leaky_relu", "slope": 0.1}, {"addend": OTHER}, AFFINE]
)
def test_a_conv_takes_over(settings):
    assert fused(CONV, Pointwise(**SECOND, **settings)) == [
        replace(CONV, output=RESULT, **settings)
    ]


@pytest.mark.parametrize(
    "primitives",
    [
        [CONV, Pointwise(**SECOND, shift=VECTOR)],
        [CONV, Pointwise(**SECOND, **AFFINE, activation="relu")],
        [CONV, Pointwise(**SECOND, **AFFINE, addend=OTHER)],
        [CONV, Pointwise(**SECOND, addend=OTHER, activation="relu")],
        [CONV, Pointwise(**SECOND, total=VECTOR)],
        [CONV, Pointwise(**SECOND, addend=BETWEEN)],
        [CONV, Powered(**SECOND, power=2.0)],
        [CONV, Pointwise(**SECOND), Sums(input=BETWEEN, channels=4, total=VECTOR)],
        [CONV, Sums(input=BETWEEN, channels=2, total=VECTOR)],
        [replace(CONV, shift=VECTOR), Pointwise(**SECOND, **AFFINE)],
        [replace(CONV, activation="relu"), Pointwise(**SECOND, addend=OTHER)],
        [Powered(**FIRST, **AFFINE, power=2.0), POOL],
        [Pointwise(**FIRST, **AFFINE), replace(POOL, **AFFINE)],
    ],
)
def test_what_no_rule_describes_stays_apart(primitives):
    assert fused(*primitives) == primitives


def test_an_enlarged_map_is_joined_and_sliced_in_no_pass_of_its_own():
    kinds = [type(each).__name__ for each in LAYERS["upsample, joined"].training().primitives()]
    assert (kinds.count("Join"), kinds.count("Slice")) == (0, 1)


def test_the_sums_of_a_residual_cost_no_pass_of_their_own():
    block = layer(
        "residual", layers=[conv(4, 3, padding=1)], shortcut=[conv(4, 1)], activation="relu"
    )
    program = Case((6, 6, 4), [conv(4, 1, **NORMED), block]).training()
    owners = [each.layers[0] for each in program.primitives() if getattr(each, "addend", None)]
    assert owners == ["layers.1.layers.0"] * 2

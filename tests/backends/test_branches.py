"""Join, Slice, Multiply and the sum of products, on the reference and the native back end."""

import numpy as np
import pytest

from cnnctl.backends.native import _engine
from cnnctl.backends.native.backend import NativeBackend
from cnnctl.backends.native.streaming import choose_streams
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Join, Multiply, Slice, SumPool
from cnnctl.program.program import Program, Step
from cnnctl.program.window import Window
from tests.backends.branches import branch_trials
from tests.backends.isolation import EXACT
from tests.engine import assert_close


@pytest.mark.parametrize("variant", _engine.variants())
@pytest.mark.parametrize("threads", [1, 3])
def test_native_matches_the_reference(variant, threads):
    for trial in branch_trials():
        trial.check(trial.run(NativeBackend(threads, variant)))


@pytest.mark.parametrize("backend", [EXACT, NativeBackend(2)], ids=["reference", "native"])
def test_a_gated_branch_is_right_when_a_few_rows_stream_through_it(backend):
    rows, pixels, channels = 64, 900, 5
    source, result = (Buffer(pixels * count, lifetime="program") for count in (channels, 8))
    part, gate = Buffer(pixels * 3), Buffer(3)
    gated, whole = Buffer(part.size), Window(30, 30, 1, 1, 30, 30)
    program = Program(rows, ports={"source": source, "result": result})
    program.sections["forward"] = [
        Slice(input=source, output=part, channels=3, input_channels=channels, first_channel=1),
        SumPool(input=part, second=part, output=gate, channels=3, window=whole, factor=1 / pixels),
        Multiply(input=part, second=gate, output=gated, channels=3),
        Join(input=gated, second=source, output=result, channels=8, input_channels=3),
    ]
    assert choose_streams(program, 2) == [(0, 4, 4)]
    values = np.random.default_rng(0).standard_normal((rows - 1, pixels, channels), np.float32)
    executable = backend.compile(program)
    executable.write("source", values.reshape(rows - 1, -1))
    executable.run(Step(rows - 1))
    middle = values[..., 1:4]
    expected = np.concatenate([middle * (middle**2).mean(axis=1, keepdims=True), values], axis=-1)
    assert_close(executable.read("result")[:-1], expected.reshape(rows - 1, -1))

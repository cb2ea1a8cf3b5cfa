"""Products in int8: the reference stays near float32, and each kernel rounds as it does."""

from dataclasses import replace

import numpy as np
import pytest

from cnnctl.backends.native import _engine
from cnnctl.backends.native.backend import NativeBackend
from cnnctl.backends.select import select_backend
from cnnctl.program.primitives import Convolve
from cnnctl.program.program import Step
from cnnctl.program.window import Window
from tests.backends.isolation import (
    EXACT,
    int8_attention_trials,
    int8_convolution,
    int8_trials,
    random_trial,
)
from tests.cases import LARGE

BACKENDS = [NativeBackend(threads, name) for name in _engine.variants() for threads in (1, 2)]


@pytest.mark.parametrize("trial", list(int8_trials()))
def test_kernels_round_as_the_reference_does(trial):
    for backend in BACKENDS:
        assert backend.compile(trial.program()).algorithms() == ["int8"]
        trial.check(trial.run(backend))
    exact = replace(trial, primitive=replace(trial.primitive, int8=False)).run(EXACT)["output"]
    assert 0 < np.linalg.norm(trial.after["output"] - exact) < 0.06 * np.linalg.norm(exact)


@pytest.mark.parametrize("trial", list(int8_attention_trials()))
def test_attention_rounds_as_the_reference_does(trial):
    """Its rougher exponential moves a few shares by a step, so the match is close but not exact."""
    exact = replace(trial, primitive=replace(trial.primitive, int8=False)).run(EXACT)["output"]
    expected = trial.after["output"]
    rounding = np.linalg.norm(expected - exact)
    assert 0 < rounding < 0.03 * np.linalg.norm(exact[:2])
    for backend in BACKENDS:
        assert np.linalg.norm(trial.run(backend)["output"] - expected) < 0.4 * rounding


def test_the_largest_factors_do_not_overflow():
    """Every mix of signs among eight equal weights meets inputs that all round to the top."""
    signs = 1 - 2 * (np.arange(256) >> np.arange(8)[:, None] & 1)
    given = {"weight": np.float32(signs).ravel(), "input": np.ones((2, 8), np.float32)}
    trial = random_trial(
        int8_convolution(Window(), 8, 256), Step(1), np.random.default_rng(0), given
    )
    for backend in BACKENDS:
        np.testing.assert_allclose(trial.run(backend)["output"][0], signs.sum(0), 0.02, 1e-4)


def test_nan_stays_in_its_own_sample_and_zeros_give_zeros():
    values = np.ones((4, 70), np.float32)
    values[0], values[1, 3] = 0, np.nan
    primitive = int8_convolution(Window(), 70, 2)
    trial = random_trial(primitive, Step(3), np.random.default_rng(0), {"input": values})
    for backend in [EXACT, *BACKENDS]:
        output = trial.run(backend)["output"][:3, 0]
        assert output[0] == 0 and np.isnan(output).tolist() == [False, True, False]


def test_a_backbone_runs_in_int8_only_if_asked_and_faster():
    def chosen(backend, precision="auto"):
        return backend.for_backbone(precision).precision

    for backend in BACKENDS:
        is_plain = backend.variant == _engine.variants()[-1]
        assert chosen(backend) == ("float32" if is_plain else "int8")
        assert chosen(backend, "bfloat16") == "bfloat16"
    assert chosen(EXACT) == "float32"


def test_only_fixed_layers_that_gain_are_rounded():
    def rounded(program):
        primitives = select_backend("reference", 1).with_precision("int8").rounded(program)
        return [
            each for each in primitives.primitives() if isinstance(each, Convolve) and each.int8
        ]

    assert any(rounded(case.prediction()) for case in LARGE.values())
    assert not any(rounded(case.training()) for case in LARGE.values())
    assert not rounded(LARGE["winograd"].prediction())

"""Products in bfloat16: the reference rounds as defined, and each kernel as the reference does."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from cnnctl.backends.native import _engine
from cnnctl.backends.native.backend import NativeBackend
from cnnctl.backends.select import select_backend
from cnnctl.core.errors import InputError
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Attention, AttentionBack, Convolution, Convolve
from cnnctl.program.program import Step
from cnnctl.program.window import Window
from tests.backends.isolation import EXACT, random_trial, rounded_trials
from tests.backends.lone import lone_trials
from tests.cases import LARGE, LAYERS, random_cases, random_tilings

CASES = LAYERS | {f"large {name}": case for name, case in LARGE.items()}


def check(case, thread_counts=(1, 3)):
    for trial in rounded_trials(case):
        for variant in _engine.variants():
            for threads in thread_counts:
                backend = NativeBackend(threads, variant)
                (algorithm,) = backend.compile(trial.program()).algorithms()
                trial.check_rounded(trial.run(backend), algorithm)


@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(name):
    check(CASES[name])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(random_cases())
def test_matches_the_reference_on_random_shapes(case):
    check(case, thread_counts=[2])


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(random_tilings())
def test_matches_the_reference_on_random_tilings(case):
    check(case, thread_counts=[3])


def test_attention_stays_near_the_reference():
    for trial in lone_trials():
        if isinstance(trial.primitive, Attention | AttentionBack) and not trial.primitive.total:
            trial = replace(trial, primitive=replace(trial.primitive, bfloat16=True))
            for variant in _engine.variants():
                trial.check_rounded(trial.run(NativeBackend(2, variant)), "attention")


def dense(inputs, units):
    return Convolve(
        input=Buffer(inputs),
        output=Buffer(units),
        weight=Buffer.persistent(inputs * units),
        window=Window(1, 1, 1, 1),
        input_channels=inputs,
        filters=units,
        channels=units,
        bfloat16=True,
    )


def every_backend():
    return [EXACT, *(NativeBackend(1, variant) for variant in _engine.variants())]


def test_factors_go_to_the_nearest_and_ties_to_the_even():
    unit = 2.0**-7
    values = np.float32(
        [[1 + 0.4 * unit], [1 + 0.5 * unit], [1 + 1.5 * unit], [-1 - 0.6 * unit], [0]]
    )
    given = {"input": values, "weight": np.float32([1 + 0.4 * unit])}
    trial = random_trial(dense(1, 1), Step(4), np.random.default_rng(0), given)
    for backend in every_backend():
        assert trial.run(backend)["output"][:4, 0].tolist() == [1, 1, 1 + 2 * unit, -1 - unit]


@pytest.mark.parametrize("window", [Window(1, 1, 1, 1), Window(3, 3, 1, 1, 3, 3, 2, 2)])
def test_nan_stays_visible_and_in_its_own_sample(window):
    size = window.input_pixels * 3
    primitive = replace(dense(size, 2), window=window, input_channels=3)
    values = np.ones((4, size), np.float32)
    values[1] = np.nan
    trial = random_trial(primitive, Step(3), np.random.default_rng(0), {"input": values})
    for backend in every_backend():
        assert np.isnan(trial.run(backend)["output"][:3, 0]).tolist() == [False, True, False]


def test_only_layers_that_gain_are_rounded():
    def rounded(name, precision="bfloat16"):
        program = select_backend("reference", 1, precision).rounded(LARGE[name].training())
        return [
            each for each in program.primitives() if isinstance(each, Convolution) and each.bfloat16
        ]

    assert len({type(each) for each in rounded("winograd")}) == 3
    assert all(each.groups == 1 for each in rounded("depthwise"))
    assert not rounded("winograd", "float32") and not rounded("winograd", "auto")


def test_auto_follows_the_processor():
    for variant in _engine.variants():
        chosen = NativeBackend(1, variant).with_precision("auto").precision
        assert chosen == ("bfloat16" if _engine.gains_by_bfloat16(variant) else "float32")
    assert not _engine.gains_by_bfloat16(_engine.variants()[-1])
    with pytest.raises(InputError, match="float32, bfloat16 or auto"):
        select_backend(precision="half")

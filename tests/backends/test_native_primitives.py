"""Each native kernel against the reference, on every variant that this machine runs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from cnnctl.backends.native import _engine
from cnnctl.backends.native.backend import NativeBackend
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Pointwise, Sums
from cnnctl.program.program import Step
from tests.backends.isolation import EXACT, Trial, case_trials, random_trial, trials, update_trials
from tests.backends.lone import lone_trials
from tests.cases import ACTIVATIONS, FEEDS, LARGE, LAYERS, LOSSES, random_cases, random_tilings
from tests.engine import Case, assert_close, dense, layer

CASES = LAYERS | LOSSES | FEEDS | {f"large {name}": case for name, case in LARGE.items()}


def check(trials, thread_counts=(1, 3)):
    for trial in trials:
        for variant in _engine.variants():
            for threads in thread_counts:
                trial.check(trial.run(NativeBackend(threads, variant)))


@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(name):
    check(case_trials(CASES[name]))


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(random_cases())
def test_matches_the_reference_on_random_shapes(case):
    check(case_trials(case), thread_counts=[2])


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(random_tilings())
def test_matches_the_reference_on_random_tilings(case):
    check(case_trials(case), thread_counts=[3])


def test_optimizers_match_the_reference():
    check(update_trials())


def test_lone_primitives_match_the_reference():
    check(lone_trials())


@pytest.mark.parametrize("name", ["winograd", "wide winograd", "stem", "depthwise", "pools"])
def test_many_more_threads_than_cores(name):
    for trial in case_trials(LARGE[name]):
        trial.check(trial.run(NativeBackend(64)))


@pytest.mark.parametrize("name", LARGE)
def test_an_empty_batch_gives_zero_gradients(name):
    case = LARGE[name]
    executable = case.run(NativeBackend(2), case.training())
    state = executable.read("state").copy()
    executable.run(Step(0))
    assert not executable.read("gradients").any()
    assert executable.read("loss") == 0
    assert np.array_equal(executable.read("state"), state)


@pytest.mark.parametrize("variant", _engine.variants())
def test_the_cases_reach_every_algorithm(variant):
    reached = set()
    for case in LARGE.values():
        program = case.training()
        names = NativeBackend(2, variant).compile(program).algorithms()
        reached |= {
            (type(each).__name__, name)
            for each, name in zip(program.primitives(), names, strict=True)
        }
    assert ("ConvolveBack", "transposed winograd") in reached
    assert ("WeightGradient", "few filters") in reached
    assert reached >= {
        (primitive, name)
        for primitive in ("Convolve", "ConvolveBack", "WeightGradient")
        for name in ("matmul", "depthwise", "depthwise runs", "direct", "winograd", "wide winograd")
    }


@pytest.mark.parametrize("name", [*ACTIVATIONS, "softmax"])
@pytest.mark.parametrize("size", [1e-4, 1, 30, 1e4])
def test_functions_hold_for_tiny_and_huge_values(name, size):
    case = Case((37,), [dense(37), layer(name)])
    trial = list(trials(case, case.prediction(fused=False)))[2]
    trial.before["input"] *= size
    assert_close(trial.run(NativeBackend(1))["output"], trial.run(EXACT)["output"], 1e-5, 0)


@pytest.mark.parametrize("variant", _engine.variants())
@pytest.mark.parametrize("back", [False, True])
def test_gelu_is_exact_to_float32(variant, back):
    values, buffer = np.linspace(-9, 9, 9999, dtype=np.float32)[None], Buffer(9999)
    saved = buffer if back else None
    gelu = Pointwise(input=buffer, output=buffer, saved=saved, channels=1, activation="gelu")
    given = {"input": np.ones_like(values) if back else values, "saved": values}
    trial = random_trial(gelu, Step(1), np.random.default_rng(0), given)
    found = trial.run(NativeBackend(1, variant))["output"]
    np.testing.assert_allclose(found, trial.after["output"], rtol=2e-7, atol=3e-7)


def test_variance_survives_a_mean_that_dwarfs_the_spread():
    values = np.random.default_rng(0).normal(1000, 1, (64, 3000)).astype(np.float32)
    sums = Sums(
        input=Buffer(3000), channels=3, total=Buffer.persistent(3), covariance=Buffer.persistent(3)
    )
    trial = Trial(
        sums, 64, Step(64), {"input": values, "total": np.zeros(3), "covariance": np.zeros(3)}
    )
    variance = values.reshape(-1, 3).var(axis=0, dtype=np.float64)
    assert_close(trial.run(NativeBackend(2))["covariance"] / 64_000, variance)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "max_pool", "softmax"])
@pytest.mark.parametrize("variant", _engine.variants())
def test_nan_stays_visible(name, variant):
    case = replace(LAYERS["relu"], layers=[*LAYERS["relu"].layers[:1], layer(name)], rows=1)
    for place in range(0, 2 * 6 * 3, 4):
        executable = case.load(NativeBackend(1, variant), case.training())
        samples = case.ports()["samples"]
        samples.reshape(len(samples), -1)[:, place] = np.nan
        executable.bind("samples", samples)
        executable.run(case.step)
        assert np.isnan(executable.read("loss")).all()

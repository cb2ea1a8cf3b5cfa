"""Each CUDA kernel against the reference."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from cnnctl.backends.cuda.arguments import KERNELS
from cnnctl.backends.cuda.lowering import BatchSize, lower
from cnnctl.backends.fields import KERNEL_NAMES
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Sums
from cnnctl.program.program import Step
from tests.backends.branches import branch_trials
from tests.backends.isolation import (
    EXACT,
    Trial,
    case_trials,
    rounded_trials,
    trials,
    update_trials,
)
from tests.backends.lone import lone_trials
from tests.cases import ACTIVATIONS, FEEDS, LARGE, LAYERS, LOSSES, random_cases
from tests.engine import Case, assert_close, dense, layer

# Winograd's cases are the slowest to emulate, and reach nothing new here.
BIG = {f"large {name}": case for name, case in LARGE.items() if "wide winograd" not in name}
WIDE_LOSS = replace(LOSSES["smoothed and weighted"], layers=[dense(600)], rows=2)
CASES = LAYERS | LOSSES | FEEDS | BIG | {"more classes than threads": WIDE_LOSS}


@pytest.fixture(scope="module")
def bare(backend):
    """Without its own check, so that the tests are the judge."""
    bare = copy.copy(backend)
    bare.verified = False
    return bare


def check(trials, backend):
    for trial in trials:
        trial.check(trial.run(backend))


@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(bare, name):
    check(case_trials(CASES[name]), bare)


def test_matches_the_reference_on_random_shapes(bare):
    @settings(max_examples=30, derandomize=True, deadline=None, database=None)
    @given(random_cases())
    def check_case(case):
        check(case_trials(case), bare)

    check_case()


@pytest.mark.parametrize("name", ["stem", "grouped", "dense"])
def test_bfloat16_is_rounded_alike(bare, name):
    check(rounded_trials(LARGE[name]), bare)


def test_optimizers_match_the_reference(bare):
    check(update_trials(size=5001), bare)


def test_branches_match_the_reference(bare):
    check(branch_trials(), bare)


def test_lone_primitives_match_the_reference(bare):
    check(lone_trials(), bare)


def test_the_cases_reach_every_primitive_and_kernel():
    primitives = [
        *((each, case.rows) for case in CASES.values() for each in case.training().primitives()),
        *((trial.primitive, 1) for trial in (*update_trials(size=1), *branch_trials())),
        *((trial.primitive, 1) for trial in lone_trials()),
    ]
    kinds = set(KERNEL_NAMES) - {base for kind in KERNEL_NAMES for base in kind.__bases__}
    assert {type(each) for each, _ in primitives} == kinds
    reached = {
        one.kernel for each, rows in primitives for one in lower(each, BatchSize(rows, rows))
    }
    lines = [line for path in KERNELS.iterdir() for line in path.read_text().splitlines()]
    assert reached == {
        line.split()[1].partition("(")[0] for line in lines if line.startswith("KERNEL")
    }


@pytest.mark.parametrize("name", ["batch_norm, pooled", "large dense", "large depthwise, strided"])
def test_an_empty_batch_gives_zero_gradients(bare, name):
    executable = CASES[name].run(bare, CASES[name].training())
    state = executable.read("state")
    executable.run(Step(0))
    assert not executable.read("gradients").any()
    assert executable.read("loss") == 0
    assert np.array_equal(executable.read("state"), state)


@pytest.mark.parametrize("name", ["dropout", "cross_entropy"])
def test_a_share_of_a_batch_knows_its_place(bare, name):
    case = replace(CASES[name])
    case.step = Step(case.rows, number=2**20, position=5, global_rows=11)
    check(trials(case, case.training()), bare)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "softmax"])
def test_functions_hold_for_tiny_and_huge_values(bare, name):
    case = Case((37,), [dense(37), layer(name)])
    trial = list(trials(case, case.prediction(fused=False)))[2]
    values = trial.before["input"]
    for size in (1e-4, 1, 30, 1e4):
        trial.before["input"] = values * size
        assert_close(trial.run(bare)["output"], trial.run(EXACT)["output"], 1e-5, 0)


def test_variance_survives_a_mean_that_dwarfs_the_spread(bare):
    values = np.random.default_rng(0).normal(1000, 1, (64, 3000)).astype(np.float32)
    total, covariance = Buffer.persistent(3), Buffer.persistent(3)
    sums = Sums(input=Buffer(3000), channels=3, total=total, covariance=covariance)
    before = {"input": values, "total": np.zeros(3), "covariance": np.zeros(3)}
    variance = values.reshape(-1, 3).var(axis=0, dtype=np.float64)
    assert_close(Trial(sums, 64, Step(64), before).run(bare)["covariance"] / 64_000, variance)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "max_pool", "softmax"])
def test_nan_stays_visible(backend, name):
    case = replace(LAYERS["relu"], layers=[*LAYERS["relu"].layers[:1], layer(name)], rows=1)
    for place in (0, 4, 20, 22):
        executable = case.load(backend, case.training())
        samples = case.ports()["samples"]
        samples.reshape(len(samples), -1)[:, place] = np.nan
        executable.bind("samples", samples)
        executable.run(case.step)
        assert np.isnan(executable.read("loss")).all()


@pytest.mark.parametrize("name", ["cross_entropy", "large signal", "large dense"])
def test_the_order_of_threads_and_blocks_changes_no_bit(emulator, name, monkeypatch):
    from cnnctl.backends.cuda.backend import CudaBackend
    from cnnctl.backends.cuda.device import open_device

    case, results = CASES[name], []
    for backwards in (0, 1):
        monkeypatch.setitem(emulator, "backwards", backwards)
        executable = case.run(CudaBackend(open_device(), verified=False), case.training())
        results.append([executable.read(port) for port in ("gradients", "loss", "state")])
    np.testing.assert_equal(*results)

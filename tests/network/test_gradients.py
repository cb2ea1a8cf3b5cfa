"""The reference back end against finite differences, in float64."""

import numpy as np
import pytest

from cnnctl.backends.native.backend import NativeBackend
from cnnctl.backends.reference.backend import ReferenceBackend
from tests.cases import LAYERS, LOSSES
from tests.engine import assert_close
from tests.network.random_graphs import random_graph

CASES = LAYERS | LOSSES
EXACT = ReferenceBackend("float64")
NUDGE = 1e-6


def assert_slopes(case, directions=3):
    executable = case.run(EXACT, case.training())
    parameters, layout = executable.read("parameters").copy(), case.network.parameters
    gradients = layout.views(executable.read("gradients").copy())

    def loss_at(values):
        executable.write("parameters", values)
        executable.run(case.step, last="forward")
        return executable.read("loss").item()

    assert gradients
    floor = 1e-8 * max(1, loss_at(parameters))  # the loss's own rounding, over the nudge
    for key, gradient in gradients.items():
        for seed in range(directions):
            direction = np.zeros_like(parameters)
            along = layout.views(direction)[key]
            along[...] = np.random.default_rng(seed).normal(size=along.shape)
            rise = loss_at(parameters + NUDGE * direction) - loss_at(parameters - NUDGE * direction)
            assert_close((gradient * along).sum(), rise / (2 * NUDGE), 1e-6, floor, key)


def assert_fusion_changes_nothing(case):
    for build, ports in (
        (case.training, ["loss", "gradients", "state"]),
        (case.prediction, ["outputs"]),
    ):
        fused, plain = case.run(EXACT, build(fused=True)), case.run(EXACT, build(fused=False))
        for port in ports:
            assert_close(fused.read(port), plain.read(port), 1e-12, 1e-14, port)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name):
    assert_slopes(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_fusion_changes_nothing(name):
    assert_fusion_changes_nothing(CASES[name])


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph(seed):
    case = random_graph(seed)
    assert_slopes(case, directions=1)
    assert_fusion_changes_nothing(case)
    for program, ports in (
        (case.training(), ["loss", "gradients", "state"]),
        (case.prediction(), ["outputs"]),
    ):
        found, expected = case.run(NativeBackend(2), program), case.run(EXACT, program)
        for port in ports:
            assert_close(found.read(port), expected.read(port), note=port)

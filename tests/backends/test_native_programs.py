"""Whole programs on the native back end: memory plan, streaming, threads and guards."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from cnnctl.backends.native.backend import NativeBackend
from cnnctl.backends.native.recomputing import recompute
from cnnctl.backends.native.simulation import SimulatedBackend
from cnnctl.backends.native.streaming import choose_streams
from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Pointwise
from cnnctl.program.program import Program, Step
from cnnctl.tasks.classification import ClassObjective
from cnnctl.tasks.segmentation.objective import MaskObjective
from tests.backends.isolation import EXACT
from tests.cases import FEEDS, LARGE, LAYERS, LOSSES, NORMED
from tests.engine import Case, assert_close, conv, dense, layer
from tests.project import IS_WINDOWS

CASES = LAYERS | LOSSES | FEEDS
STREAMED = Case(
    (30, 30, 3),
    [
        conv(16, 3, padding=1, **NORMED),
        layer(
            "residual", layers=[conv(16, 3, padding=1, **NORMED), conv(16, 1)], activation="relu"
        ),
        layer("max_pool", size=2),
        dense(40, activation="relu"),
        dense(10),
    ],
    ClassObjective("cross_entropy"),
    rows=37,
    spare_rows=3,
    dtype="uint8",
)

SMOOTH = NORMED | {"activation": "silu"}
INVERTED = Case(
    (23, 21, 3),
    [
        conv(8, 3, padding=1, **SMOOTH),
        layer(
            "residual",
            layers=[
                conv(20, 1, **SMOOTH),
                conv(20, 5, padding=2, groups=20, **SMOOTH),
                layer("squeeze_excite", activation="tanh"),
                conv(8, 1),
            ],
        ),
        layer("global_mean_pool"),
        dense(10),
    ],
    ClassObjective("cross_entropy"),
    rows=16,
    spare_rows=0,
)


@pytest.mark.parametrize("name", CASES)
def test_a_step_matches_the_reference(name):
    case = CASES[name]
    found, expected = (
        case.run(each, case.training()) for each in (NativeBackend(2), ReferenceBackend())
    )
    scores = "counts" if isinstance(case.objective, MaskObjective) else "outputs"
    for port in ("loss", scores, "gradients", "state"):
        assert_close(found.read(port), expected.read(port), note=port)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("scored", [False, True])
def test_streamed_samples_match_the_reference(threads, scored):
    case = STREAMED
    program = (
        case.objective.evaluation_program(case.network, case.feed) if scored else case.prediction()
    )
    stream = choose_streams(program, threads)[0]
    assert stream.first + 3 < stream.end < len(program.primitives())
    found, expected = (
        case.run(NativeBackend(threads), program),
        case.run(ReferenceBackend(), program),
    )
    for port in ("outputs", "losses") if scored else ("outputs",):
        assert_close(found.read(port), expected.read(port), note=port)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("rows", [0, 1, 15, 16])
def test_streamed_training_matches_the_reference(threads, rows):
    case = INVERTED
    program, step = case.training(), case.step._replace(rows=rows)
    remade, _ = recompute(program, threads)
    assert len(remade.sections["backward"]) > len(program.sections["backward"]) + 3
    assert choose_streams(remade, threads)[-1].end == len(remade.primitives())
    # A full step comes first, so that a short one has its leftovers to ignore.
    found, expected = (case.run(each, program) for each in (NativeBackend(threads), EXACT))
    for executable in found, expected:
        executable.run(step)
    for port in ("loss", "outputs", "gradients", "state"):
        assert_close(found.read(port), expected.read(port), note=port)
    assert len(found.time(step)) == len(found.algorithms()) == len(program.primitives())


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_trains_in_a_stream(name, monkeypatch):
    monkeypatch.setattr("cnnctl.backends.native.streaming.MIN_CYCLES", 0)
    case = replace(LAYERS[name], rows=7, spare_rows=1)
    program = case.training()
    assert choose_streams(program, 2)
    found, expected = (case.run(each, program) for each in (NativeBackend(2), EXACT))
    for port in ("loss", "outputs", "gradients", "state"):
        assert_close(found.read(port), expected.read(port), note=port)


def test_a_tiny_network_is_not_streamed():
    case = Case((2,), [dense(24, activation="relu"), dense(7)], rows=128, spare_rows=0)
    assert not choose_streams(case.training(), 2)


def test_new_weights_replace_the_packed_ones():
    executable = STREAMED.run(NativeBackend(2), STREAMED.prediction())
    executable.write("parameters", np.zeros(STREAMED.network.parameters.size))
    executable.refresh()
    executable.run(STREAMED.step)
    assert_close(executable.read("outputs")[: STREAMED.rows], 0.1)


@pytest.mark.parametrize("threads", [3, 16])
def test_few_samples_on_many_threads_match_the_reference_and_the_simulation(threads):
    layers = [conv(filters, 3, padding=1, **NORMED) for filters in (40, 70, 64)]
    case = Case((12, 14, 3), [*layers, dense(10)], ClassObjective("cross_entropy"), rows=2)
    real, simulated, expected = (
        case.run(each, case.training()).read("gradients")
        for each in (NativeBackend(threads), SimulatedBackend(threads), EXACT)
    )
    assert_close(real, expected)
    assert np.array_equal(real, simulated)


@pytest.mark.parametrize("threads", [2, 7, 64])
def test_results_do_not_depend_on_which_thread_takes_a_task(threads):
    executable = STREAMED.run(NativeBackend(threads), STREAMED.training())
    first = executable.read("gradients").copy()
    for _ in range(10):
        executable.run(STREAMED.step)
        assert np.array_equal(executable.read("gradients"), first)


def test_threads_that_pack_a_streams_weights_keep_out_of_each_others_scratch():
    layers = [*[conv(16, 3, padding=1, activation="tanh")] * 8, dense(2)]
    case = Case((16, 16, 16), layers, rows=8, spare_rows=0)
    executable = case.run(NativeBackend(2), case.training())
    assert sum(name == "winograd" for name in executable.algorithms()) > 8
    first = executable.read("outputs").copy()
    for _ in range(1000):
        executable.run(case.step, last="forward")
        assert np.array_equal(executable.read("outputs"), first)


def test_programs_run_side_by_side_in_python_threads():
    def gradients(_):
        return STREAMED.run(NativeBackend(2), STREAMED.training()).read("gradients")

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(gradients, range(4))
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_go_on_with_its_parents_program():
    case = LARGE["winograd"]
    executable = case.run(NativeBackend(3), case.training())
    expected = executable.read("gradients").copy()

    def go_on():
        executable.write("gradients", np.zeros_like(expected))
        executable.run(case.step)
        raise SystemExit(not np.array_equal(executable.read("gradients"), expected))

    child = multiprocessing.get_context("fork").Process(target=go_on, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_caller_keeps_its_denormals():
    STREAMED.run(NativeBackend(2), STREAMED.training())
    assert np.float32(1e-38) / np.float32(16) > 0


def test_a_shared_out_batch_draws_the_same_dropout_masks():
    case = replace(LAYERS["dropout"], rows=4)
    executable = case.run(NativeBackend(1), case.training())
    whole = executable.read("outputs").copy()
    executable.write("indices", case.ports()["indices"][3:])
    executable.run(case.step._replace(rows=1, position=3, global_rows=4))
    assert np.array_equal(executable.read("outputs")[0], whole[3])


def test_a_buffer_that_is_too_small_is_refused_when_the_program_is_built():
    program = Program(2)
    program.sections["backward"].append(Pointwise(input=Buffer(8), output=Buffer(800), channels=4))
    with pytest.raises(ValueError, match="wrong size: input"):
        NativeBackend(1).compile(program)


@pytest.mark.parametrize(("index", "rows"), [(-1, 1), (5, 1), (0, 4), (0, -1)])
def test_indices_and_rows_out_of_range_are_refused(index, rows):
    case = LAYERS["conv"]
    executable = case.load(NativeBackend(1), case.training())
    executable.write("indices", np.array([index]))
    with pytest.raises(IndexError):
        executable.run(Step(rows))

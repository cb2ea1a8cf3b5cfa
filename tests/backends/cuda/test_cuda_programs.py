"""Whole programs on `cuda`: graphs, streaming, and the check of a first run."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from cnnctl.backends.cuda import lowering
from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.backends.select import select_backend
from cnnctl.core.errors import InputError, RunError
from cnnctl.program.primitives import Convolve, Update
from cnnctl.program.program import Step
from cnnctl.training.optimizers import Adam, append_update
from tests.cases import FEEDS, LAYERS, LOSSES, NORMED, after_conv
from tests.engine import Case, assert_close, conv, dense, layer

CASES = LAYERS | LOSSES | FEEDS
SMOOTH = after_conv(
    conv(5, 3, batch_norm=True, activation="tanh"), layer("dropout", rate=0.3), dense(2), rows=4
)


def whole_step(case):
    program = case.training()
    append_update(program, case.network.parameters, Adam(epsilon=1e-3), clip_norm=1.0)
    return program


@pytest.mark.parametrize("name", CASES)
def test_programs_match_the_reference(backend, name):
    case = CASES[name]
    for program, port in ((case.training(), "gradients"), (case.prediction(), "outputs")):
        found, wanted = (case.run(each, program) for each in (backend, ReferenceBackend()))
        assert_close(found.read(port), wanted.read(port), 1e-3)


def test_replays_follow_the_step_the_rows_and_the_samples(backend):
    program, samples = whole_step(SMOOTH), SMOOTH.ports()["samples"]
    found, wanted = (SMOOTH.load(each, program) for each in (backend, ReferenceBackend()))
    for number, rows in enumerate([3, 4, 4, 2, 4, 2]):
        for executable in (found, wanted):
            executable.bind("samples", np.roll(samples, number, axis=0))
            executable.write("indices", np.arange(rows)[::-1] + number % 2)
            executable.run(Step(rows, number, learning_rate=0.01 * (number + 1)))
        for port in ("loss", "parameters", "state", "first"):
            assert_close(found.read(port), wanted.read(port), 1e-3, note=f"{port} at {number}")


def test_sections_and_timing_equal_a_whole_step(backend):
    program, step = whole_step(SMOOTH), SMOOTH.step
    whole, pieces, timed = (SMOOTH.load(backend, program) for _ in range(3))
    whole.run(step)
    for section in ("prepare", "forward", "backward", "update"):
        pieces.run(step, section, section)
    seconds = timed.time(step)
    assert len(seconds) == len(timed.algorithms()) == len(program.primitives())
    for other in (pieces, timed):
        assert np.array_equal(other.read("parameters"), whole.read("parameters"))


def test_streamed_samples_give_the_same_bits(backend, monkeypatch):
    resident = SMOOTH.run(backend, SMOOTH.training())
    monkeypatch.setattr("cnnctl.backends.cuda.storage.RESIDENT_SHARE", 0)
    streamed = SMOOTH.run(backend, SMOOTH.training())
    assert np.array_equal(streamed.read("gradients"), resident.read("gradients"))


@pytest.mark.parametrize("index", [-1, 6])
def test_an_index_outside_the_pool_never_reaches_the_card(backend, index):
    executable = SMOOTH.load(backend, SMOOTH.training())
    executable.write("indices", np.array([index]))
    with pytest.raises(IndexError):
        executable.run(SMOOTH.step)


def test_runs_from_another_thread(backend):
    executable = SMOOTH.load(backend, SMOOTH.prediction())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(executable.run, SMOOTH.step).result()
    wanted = SMOOTH.run(ReferenceBackend(), SMOOTH.prediction()).read("outputs")
    assert_close(executable.read("outputs"), wanted)


def spoil(monkeypatch, kind, change):
    """Make the first launch of each such primitive wrong."""
    right = lowering.LOWERINGS[kind]

    def wrong(primitive, batch):
        first, *others = right(primitive, batch)
        return [change(first, batch), *others]

    monkeypatch.setitem(lowering.LOWERINGS, kind, wrong)


def without_bias(launch, batch):
    return launch._replace(fields=launch.fields | {"bias": 0})


def test_a_wrong_kernel_stops_training_and_prediction(backend, monkeypatch):
    spoil(monkeypatch, Convolve, without_bias)
    for program in (SMOOTH.training(), SMOOTH.prediction()):
        with pytest.raises(RunError, match=r"output of Convolve in layers\.0 is off by"):
            SMOOTH.run(backend, program)


def test_a_wrong_update_is_noticed(backend, monkeypatch):
    spoil(monkeypatch, Update, lambda launch, _: launch._replace(fields={"count": 1}))
    with pytest.raises(RunError, match="of Update"):
        SMOOTH.run(backend, whole_step(SMOOTH))


def test_a_larger_batch_is_checked_again(backend, monkeypatch):
    spoil(monkeypatch, Convolve, lambda launch, _: launch._replace(blocks=1))
    case = after_conv(rows=9)
    executable = case.load(backend, case.prediction())
    executable.run(Step(1))
    with pytest.raises(RunError, match="use --backend native"):
        executable.run(Step(9))


def test_a_graph_that_differs_from_its_pieces_is_noticed(backend, monkeypatch):
    changes = iter([lambda launch, _: launch, without_bias])
    case = after_conv()
    executable = case.load(backend, case.prediction())
    spoil(monkeypatch, Convolve, lambda launch, batch: next(changes)(launch, batch))
    with pytest.raises(RunError, match="two different results"):
        executable.run(case.step)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_terms_that_cancel_raise_no_false_alarm(backend, rows):
    layers = [dense(1), layer("batch_norm"), dense(6, **NORMED), dense(2)]
    case = Case((5,), layers, rows=rows)
    assert np.isfinite(case.run(backend, whole_step(case)).read("parameters")).all()


def test_a_step_is_one_launch_of_a_graph_that_is_kept(emulator):
    executable = SMOOTH.run(select_backend("cuda"), whole_step(SMOOTH))
    graphs, launches = emulator["graphs"], emulator["launches"]
    for number, rows in enumerate([4, 3, 4, 3, 4]):
        executable.run(Step(rows, number, 0.01))
    assert (emulator["graphs"] - graphs, emulator["launches"] - launches) == (1, 5)


def test_the_footprint_is_what_is_taken_and_given_back(emulator):
    backend, program = select_backend("cuda"), whole_step(SMOOTH)
    gc.collect()
    before = emulator["used"]
    executable = backend.compile(program)
    assert emulator["used"] - before == pytest.approx(backend.footprint(program).total, abs=100)
    del executable
    assert emulator["used"] == before


def test_samples_stay_on_the_card_only_if_they_fit(emulator, monkeypatch):
    executable = SMOOTH.load(select_backend("cuda"), SMOOTH.training())
    samples = np.zeros((1000, *SMOOTH.shape), np.float32)
    gc.collect()
    before = emulator["used"]
    with monkeypatch.context() as patch:
        patch.setitem(emulator, "memory", before + samples.nbytes)
        executable.bind("samples", samples)
        assert emulator["used"] == before
    executable.bind("samples", samples)
    assert emulator["used"] > before + 0.9 * samples.nbytes


def test_an_array_past_32_bit_indices_is_refused(backend):
    program = replace(after_conv(shape=(512, 512, 3)).prediction(), capacity=2000)
    with pytest.raises(InputError, match="a batch of 1,024 fits"):
        backend.compile(program)

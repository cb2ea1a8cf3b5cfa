import numpy as np
import psutil
import pytest

from cnnctl.core import machine
from cnnctl.core.errors import RunError
from cnnctl.core.files import replace_atomically
from cnnctl.core.randomness import permutation, stream_key, uniform


def test_draws_are_uniform_and_unrelated_between_steps_seeds_and_neighbours():
    draws = [uniform(stream_key(seed, "x"), step, 100_000) for seed in (0, 1) for step in (0, 1)]
    assert np.histogram(draws[0], 10, (0, 1))[0] == pytest.approx(10_000, rel=0.04)
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1)])
    assert np.abs(correlations - np.eye(5)).max() < 0.015


def test_a_permutation_holds_each_number_once():
    order = permutation(1, 2, 1000)
    assert sorted(order) == list(range(1000)) != list(order)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(RunError, match="No space"), replace_atomically(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="this system has no such limits")
@pytest.mark.parametrize("limited", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_ulimit_limits_the_memory(monkeypatch, limited):
    none, wanted = psutil.RLIM_INFINITY, getattr(psutil, limited)
    monkeypatch.setattr(
        psutil.Process, "rlimit", lambda _, kind: (1000 if kind == wanted else none, none)
    )
    assert machine.usable_memory() == 1000

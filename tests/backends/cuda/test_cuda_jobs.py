"""The commands with `--backend cuda`, and what they say when it cannot work."""

import sys
from pathlib import Path

import numpy as np
import pytest

from cnnctl.backends.select import select_backend
from cnnctl.core.errors import InputError, RunError
from tests.project import AUGMENT, NORM_NET, arrays, assert_same_run, pictures

CUDA = ("--backend", "cuda")


@pytest.fixture
def configured(project):
    project.config(pictures(), NORM_NET, data={"augment": AUGMENT}, epochs=2, optimizer="sgd")
    return project


@pytest.fixture
def device(emulator):
    """The module, without a card that is already open."""
    from cnnctl.backends.cuda import device

    device.open_device.cache_clear()
    yield device
    device.open_device.cache_clear()


def test_trains_as_the_reference_does_and_shares_its_models(backend, configured):
    assert configured.train(options=CUDA)["backend"] == "cuda"
    configured.train(out="other", options=("--backend", "reference"))
    wanted = arrays("other/model.npz")
    for name, values in arrays("run/model.npz").items():
        np.testing.assert_allclose(values, wanted[name], atol=1e-4)
    np.save("x.npy", pictures()[0])
    configured.run("predict", "other/model.npz", "x.npy", "-o", "first.npy", *CUDA)
    configured.run("predict", "run/model.npz", "x.npy", "-o", "second.npy")
    np.testing.assert_allclose(np.load("first.npy"), np.load("second.npy"), atol=1e-3)


def test_resumes_exactly_and_on_either_device(backend, configured):
    configured.train(out="whole", options=CUDA)
    configured.train("training.epochs=1", options=CUDA)
    configured.train(options=(*CUDA, "--resume"))
    assert_same_run("whole", "run")
    assert configured.train("training.epochs=3", options=("--resume",))["backend"] != "cuda"
    assert configured.train("training.epochs=4", options=(*CUDA, "--resume"))["backend"] == "cuda"


def test_profile_and_check(backend, configured):
    layers = configured.json("profile", "net.json", "--seconds", "0.01", *CUDA)["layers"]
    assert layers[1]["algorithm"].startswith("tiles")
    assert configured.json("check", "net.json", *CUDA)["passed"]


def test_auto_leaves_the_card_alone(backend):
    assert select_backend("auto").name != "cuda"


def test_too_little_memory_names_a_batch_that_fits(emulator, configured, monkeypatch):
    from cnnctl.backends.cuda.backend import RESERVE

    monkeypatch.setitem(emulator, "memory", emulator["used"] + RESERVE + 50_000)
    message = configured.refusal("train", "net.json", *CUDA)
    assert "a batch of 16 needs" in message
    assert "the GPU can spare" in message and message.endswith("a batch of 8 fits")


def test_memory_that_runs_out_later_is_named(emulator, device):
    with pytest.raises(RunError, match="needs 5 GB more of the GPU's memory"):
        device.Memory(device.open_device(), 5_000_000_000)


def test_each_rank_takes_its_own_card(emulator, device, monkeypatch):
    monkeypatch.setitem(emulator, "cards", 4)
    for name in device.LOCAL_RANKS:
        with monkeypatch.context() as patch:
            patch.setenv(name, "6")
            assert device.Device().number == 2


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [("cards", 0, "sees no card"), ("version", 12040, r"is for CUDA 12\.4; install")],
)
def test_says_what_the_driver_lacks(emulator, device, monkeypatch, setting, value, words):
    monkeypatch.setitem(emulator, setting, value)
    with pytest.raises(InputError, match=words):
        select_backend("cuda")


def test_says_that_the_driver_is_missing(emulator, configured):
    """A process of its own has no emulator."""
    assert configured.start("train", "net.json", *CUDA).wait() == 2
    assert "found no NVIDIA driver" in Path("err.txt").read_text()


def test_says_that_the_extra_is_missing(configured, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.delitem(sys.modules, "cnnctl.backends.cuda.device", raising=False)
    assert 'pip install "cnnctl[cuda]"' in configured.refusal("train", "net.json", *CUDA)

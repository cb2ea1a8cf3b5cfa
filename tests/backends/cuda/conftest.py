"""Tests of `cuda` run on a card, or else on the stand-in for NVIDIA's driver in emulator/."""

import ctypes
import functools
import shutil
import subprocess
from pathlib import Path

import pytest

from cnnctl.backends.cuda.arguments import HEADER, KERNELS
from cnnctl.backends.select import select_backend
from cnnctl.core.errors import InputError

DRIVER = "libcuda.so.1"


@functools.cache
def has_driver():
    """First asked before the emulator takes the driver's name."""
    try:
        return bool(ctypes.CDLL(DRIVER))
    except OSError:
        return False


class Emulator:
    """The `emulator_` variables of the library."""

    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))

    def __getitem__(self, name):
        return ctypes.c_int64.in_dll(self._library, f"emulator_{name}").value

    def __setitem__(self, name, value):
        ctypes.c_int64.in_dll(self._library, f"emulator_{name}").value = value

    def get(self, name, default):
        """For `monkeypatch.setitem`."""
        return self[name]


@pytest.fixture(scope="session")
def built_emulator(tmp_path_factory):
    pytest.importorskip("cuda.bindings", reason="the emulator needs cuda-bindings, on Linux")
    if has_driver():
        pytest.skip("the emulator cannot share a process with NVIDIA's driver")
    if not shutil.which("c++"):
        pytest.skip("the emulator needs a C++ compiler")
    path = tmp_path_factory.mktemp("emulator") / DRIVER
    options = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-Wl,-Bsymbolic,-soname,{DRIVER}"]
    path.with_name("fields.h").write_text(HEADER)
    options += [f"-I{KERNELS}", f"-I{path.parent}"]
    sources = Path(__file__).with_name("emulator").glob("*.cpp")
    subprocess.run(["c++", *options, *sources, "-o", path, "-ldl"], check=True)
    return Emulator(path)


@pytest.fixture(scope="module")
def emulator(built_emulator):
    """Plugs in the emulated card. A library cannot be unloaded, so afterwards it shows none."""
    from cnnctl.backends.cuda.device import open_device

    built_emulator["cards"] = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cnnctl.backends.cuda.compiler.compile_kernels", lambda _: b"unused")
        yield built_emulator
    built_emulator["cards"] = 0
    open_device.cache_clear()


@pytest.fixture(scope="module", params=["emulated", "hardware"])
def backend(request):
    if request.param == "emulated":
        request.getfixturevalue("emulator")
    elif not has_driver():
        pytest.skip("there is no NVIDIA driver")
    try:
        return select_backend("cuda")
    except InputError as error:
        if request.param == "emulated":
            raise
        pytest.skip(error.message)

"""Wraps NVIDIA's driver API. No other module calls the driver.

All work goes to the default stream, so copies and graphs happen in the order of the calls.
"""

import functools
import itertools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from cnnctl.backends.cuda import compiler
from cnnctl.backends.cuda.arguments import THREADS
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.machine import format_bytes

OLDEST_DRIVER = 13_000
"""This stands for CUDA 13.0, in the form that `cuDriverGetVersion` gives."""
LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
)
"""The variables that hold a rank's number on its machine. Slurm is last, as others run in it."""


class Kernel(NamedTuple):
    """A kernel's name, the number of blocks to launch, and its packed `Call` argument."""

    name: str
    blocks: int
    argument: Array


def _checked(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a driver function and return its results, or raise if its status is an error."""
    status, *results = function(*arguments)
    if status:
        raise RunError(f"the GPU failed in {function.__name__} with {status.name}")
    return results[0] if len(results) == 1 else results


def _start_driver() -> None:
    """Initialise the driver, or explain why it cannot be used."""
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise _unusable("found no NVIDIA driver; install release 580 or later") from error
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise _unusable("the NVIDIA driver sees no card; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if status:
        raise _unusable(f"the NVIDIA driver does not start ({status.name}); check nvidia-smi")
    version = _checked(driver.cuDriverGetVersion)
    if version < OLDEST_DRIVER:
        found = f"{version // 1000}.{version % 1000 // 10}"
        raise _unusable(f"the NVIDIA driver is for CUDA {found}; install release 580 or later")


def _unusable(reason: str) -> InputError:
    return InputError(f"{reason}, or use --backend native", place="--backend")


def _local_rank() -> int:
    values = (os.environ.get(name, "") for name in LOCAL_RANKS)
    return next((int(value) for value in values if value.isdecimal()), 0)


class Device:
    """The first visible card or, under MPI, this rank's."""

    def __init__(self) -> None:
        _start_driver()
        self.number: int = _local_rank() % _checked(driver.cuDeviceGetCount)
        card = _checked(driver.cuDeviceGet, self.number)
        self.name: str = _checked(driver.cuDeviceGetName, 256, card).partition(b"\0")[0].decode()
        attributes = driver.CUdevice_attribute
        major, minor = (
            _checked(driver.cuDeviceGetAttribute, attribute, card)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        image = compiler.compile_kernels(10 * major + minor)
        self._context = _checked(driver.cuDevicePrimaryCtxRetain, card)
        self._module = self.call(driver.cuModuleLoadData, image)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call a driver function in this card's context."""
        # Each thread has a current context of its own, and a model may be used from any thread.
        _checked(driver.cuCtxSetCurrent, self._context)
        return _checked(function, *arguments)

    def free_memory(self) -> int:
        return int(self.call(driver.cuMemGetInfo)[0])

    def upload(self, address: int, values: Array) -> None:
        if values.size:
            values = np.ascontiguousarray(values)
            self.call(driver.cuMemcpyHtoD, address, values.ctypes.data, values.nbytes)

    def download(self, address: int, shape: int | tuple[int, ...], dtype: np.dtype) -> Array:
        values = np.empty(shape, dtype)
        if values.size:
            self.call(driver.cuMemcpyDtoH, values.ctypes.data, address, values.nbytes)
        return values

    def function(self, name: str) -> object:
        return self.call(driver.cuModuleGetFunction, self._module, name.encode())

    def release_with(self, owner: object, release: Callable[..., Any], handle: object) -> None:
        """Release a handle when its owner is garbage collected, but not when the process exits."""
        weakref.finalize(owner, self._release, release, handle).atexit = False

    def _release(self, release: Callable[..., Any], handle: object) -> None:
        # These are not checked, since the next real call to a failed card reports the failure.
        driver.cuCtxSetCurrent(self._context)
        driver.cuCtxSynchronize()
        release(handle)


@functools.cache
def open_device() -> Device:
    """Return the card, which a process opens only once because that compiles the kernels."""
    return Device()


class Memory:
    """An allocation on the card, which starts as zeros."""

    def __init__(self, device: Device, size: int) -> None:
        try:
            pointer = device.call(driver.cuMemAlloc, max(size, 1))
        except RunError as error:
            raise RunError(
                f"needs {format_bytes(size)} more of the GPU's memory, but "
                f"{format_bytes(device.free_memory())} is free; "
                "stop what else uses the card, or use a smaller batch"
            ) from error
        device.release_with(self, driver.cuMemFree, pointer)
        device.call(driver.cuMemsetD8, pointer, 0, max(size, 1))
        self.address, self.size = int(pointer), size


class CudaGraph:
    """Groups of kernels that run one after the other, at the cost of one launch."""

    def __init__(
        self, device: Device, groups: Sequence[Sequence[Kernel]], timed: bool = False
    ) -> None:
        self._device = device
        self._graph = device.call(driver.cuGraphCreate, 0)
        device.release_with(self, driver.cuGraphDestroy, self._graph)
        self._last: list[object] = []
        self._events: list[object] = []
        for group in [[], *groups]:
            for kernel in group:
                self._add_kernel(kernel)
            if timed:
                self._add_event()
        self._executable = device.call(driver.cuGraphInstantiate, self._graph, 0)
        device.release_with(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self) -> None:
        if self._last:
            self._device.call(driver.cuGraphLaunch, self._executable, driver.CUstream(0))

    def seconds(self) -> list[float]:
        """Return the seconds that each group took in the last launch of a timed graph."""
        self._device.call(driver.cuCtxSynchronize)
        pairs = itertools.pairwise(self._events)
        return [self._device.call(driver.cuEventElapsedTime, *pair) / 1e3 for pair in pairs]

    def _add_kernel(self, kernel: Kernel) -> None:
        node = driver.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._device.function(kernel.name)
        node.gridDimX, node.gridDimY, node.gridDimZ = kernel.blocks, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = THREADS, 1, 1
        # The driver copies the argument as it adds the node.
        pointers = np.array([kernel.argument.ctypes.data], np.uintp)
        node.kernelParams = pointers.ctypes.data
        self._add(driver.cuGraphAddKernelNode, node)

    def _add_event(self) -> None:
        event = self._device.call(driver.cuEventCreate, 0)
        self._device.release_with(self, driver.cuEventDestroy, event)
        self._events.append(event)
        self._add(driver.cuGraphAddEventRecordNode, event)

    def _add(self, add: Callable[..., Any], content: object) -> None:
        self._last = [self._device.call(add, self._graph, self._last, len(self._last), content)]

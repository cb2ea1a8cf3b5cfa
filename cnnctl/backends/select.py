"""Chooses a back end by name."""

from typing import get_args

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.extras import install_line
from cnnctl.core.machine import physical_cores
from cnnctl.core.parallel import limit_workers
from cnnctl.program.precision import Precision

MAX_THREADS = 256


def select_backend(
    name: str = "auto", threads: int | None = None, precision: Precision = "float32"
) -> Backend:
    """Return the named back end. `auto` means `native`, since `cuda` is still experimental.

    `threads` also limits how many pictures this process decodes at once.
    """
    if precision not in get_args(Precision):
        raise InputError(f"found {precision!r}; use float32, bfloat16 or auto", place="--precision")
    backend = _named_backend(name, threads).with_precision(precision)
    limit_workers(threads)
    return backend


def _named_backend(name: str, threads: int | None) -> Backend:
    if threads is None:
        threads = min(physical_cores(), MAX_THREADS)
    if not 1 <= threads <= MAX_THREADS:
        raise InputError(f"found {threads}; use 1 to {MAX_THREADS}", place="--threads")
    if name == "reference":
        return _reference_backend()
    if name == "cuda":
        return _cuda_backend()
    if name not in ("auto", "native"):
        raise InputError(f"found {name!r}; use auto, native, reference or cuda", place="--backend")
    try:
        from cnnctl.backends.native.backend import NativeBackend
    except ImportError as error:
        reason = f"the C kernels were not built ({error}); `pip install -v` shows why"
        if name == "native":
            raise InputError(reason, place="--backend") from error
        backend = _reference_backend()
        backend.notice = f"Using the slow reference back end: {reason}."
        return backend
    return NativeBackend(threads)


def _reference_backend() -> Backend:
    from cnnctl.backends.reference.backend import ReferenceBackend

    return ReferenceBackend()


def _cuda_backend() -> Backend:
    try:
        from cnnctl.backends.cuda.backend import CudaBackend
        from cnnctl.backends.cuda.device import open_device
    except ImportError as error:
        raise InputError(
            f"cuda needs NVIDIA's libraries ({error}); run {install_line('cuda')}",
            place="--backend",
        ) from error
    return CudaBackend(open_device())

"""Finds the cores and memory that this process may really use.

psutil is imported only where it is needed, so that `predict` does not wait for it.
"""

import math
import os
import re
import sys
from contextlib import suppress

from cnnctl.core.control_groups import PROCESS, core_limits, memory_limits

SURE_BYTES = 1 << 28
"""Every machine is assumed to have this much memory, so that a small job need not check."""


def allowed_cores(process: int = 0) -> set[int]:
    """Return the cores that a process, by default this one, may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(process) if affinity else range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return how many cores the CPU affinity and the control groups' quotas allow."""
    return min([len(allowed_cores()), *map(math.ceil, core_limits())])


def usable_memory() -> int:
    """Return the bytes of physical memory, or a control group's or `ulimit`'s limit if lower."""
    import psutil

    own: list[int] = []
    if sys.platform == "linux":
        own = [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min([psutil.virtual_memory().total, *memory_limits(), *(n for n in own if n >= 0)])


def cap_memory(process: int, most: int) -> None:
    """On Linux, have a process's allocations fail past `most` bytes, with no core dump."""
    import psutil

    if sys.platform == "linux":
        with suppress(ValueError, OSError, psutil.Error):  # it is lower already, or has ended
            psutil.Process(process).rlimit(psutil.RLIMIT_CORE, (0, 0))
            psutil.Process(process).rlimit(psutil.RLIMIT_AS, (most, most))


def peak_memory() -> int:
    """Return this process's peak resident memory in bytes, or on macOS its current one."""
    import psutil

    with suppress(OSError):  # Linux knows the peak, but psutil does not report it.
        if peak := re.search(rb"VmHWM:\s*(\d+)", (PROCESS / "status").read_bytes()):
            return int(peak[1]) * 1024
    memory = psutil.Process().memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))


def format_bytes(count: float) -> str:
    """Write a size for people: `1.5 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"

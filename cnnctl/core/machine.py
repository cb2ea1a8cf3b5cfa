"""The cores and memory that this process may really use. Predicting should not wait for psutil."""

import math
import os
import re
import sys
from contextlib import suppress

from cnnctl.core.control_groups import PROCESS, core_limits, memory_limits

SURE_BYTES = 1 << 28
"""Any machine is taken to have this much, so that a small job need not ask."""


def allowed_cores(process: int = 0) -> set[int]:
    """Those that a process, by default this one, may run on; all, if the system does not say."""
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(process) if affinity else range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The fewer of the CPU affinity and the control groups' quotas."""
    return min([len(allowed_cores()), *map(math.ceil, core_limits())])


def usable_memory() -> int:
    """The bytes of physical memory, or a control group's or `ulimit`'s limit if that is lower."""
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
    """The most resident bytes that this process has had; on macOS, those that it has now."""
    import psutil

    with suppress(OSError):  # Linux knows the peak, but psutil does not ask for it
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

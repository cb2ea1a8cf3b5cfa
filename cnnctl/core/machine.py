"""The cores and memory that this process may really use."""

import math
import os
import resource

from cnnctl.core.control_groups import core_limits, memory_limits


def usable_cores() -> int:
    """The fewer of the CPU affinity and the control groups' quotas."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, core_limits())])


def usable_memory() -> int:
    """The bytes of physical memory, or a control group's or `ulimit`'s limit if that is lower."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    process = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
    return min([physical, *memory_limits(), *(process - {resource.RLIM_INFINITY})])


def format_bytes(count: float) -> str:
    """Write a size for people: `1.5 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"

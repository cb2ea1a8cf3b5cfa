"""Finds the cores and memory that this process may really use.

Containers, Slurm and systemd limit both through Linux's control groups, version 1 or 2. psutil is
imported only where it is needed, so that `predict` does not wait for it.
"""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

SURE_BYTES = 1 << 28
"""Every machine is assumed to have this much memory, so that a small job need not check."""
PROCESS = Path("/proc/self")
PROCESSORS = Path("/sys/devices/system/cpu")


def allowed_cores(process: int = 0) -> set[int]:
    """Return the cores that a process, by default this one, may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(process) if affinity else range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return how many cores the CPU affinity and the control groups' quotas allow."""
    return min([len(allowed_cores()), *map(math.ceil, core_limits())])


def physical_cores() -> int:
    """Return the usable cores, counting the hardware threads of one core as one."""
    if sys.platform == "linux":
        siblings = {
            _read(PROCESSORS / f"cpu{core}/topology/thread_siblings_list") or core
            for core in allowed_cores()
        }
        return min(len(siblings), usable_cores())
    import psutil

    return psutil.cpu_count(logical=False) or usable_cores()


def usable_memory() -> int:
    """Return the bytes of physical memory, or a control group's or `ulimit`'s limit if lower."""
    import psutil

    own: list[int] = []
    if sys.platform == "linux":
        own = [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min([psutil.virtual_memory().total, *memory_limits(), *(n for n in own if n >= 0)])


def cap_memory(process: int, most: int) -> None:
    """Make a Linux process's allocations fail past `most` bytes, with no core dump."""
    import psutil

    if sys.platform == "linux":
        with suppress(ValueError, OSError, psutil.Error):  # The cap is lower, or it has ended.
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


def core_limits() -> Iterator[float]:
    """Yield each quota of processor time that applies, in cores."""
    for group in _control_groups(PROCESS, "cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                yield quota / period


def memory_limits() -> Iterator[int]:
    """Yield each memory limit that applies, in bytes."""
    for group in _control_groups(PROCESS, "memory"):
        yield from _numbers(group, "memory.max", "memory.limit_in_bytes")


@cache
def _control_groups(process: Path, controller: str) -> list[Path]:
    """Return the folders of the process's group and its ancestors, whose limits all apply."""
    # Each hierarchy of version 1 lists its controllers. The only one of version 2 lists none.
    lines = [line.split(":", 2) for line in _read(process / "cgroup").splitlines()]
    own = {name: Path(path) for _, names, path in lines for name in names.split(",")}
    folders = []
    for line in _read(process / "mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] == "cgroup2":
            group = own.get("")
        elif system[0] == "cgroup" and controller in system[2].split(","):
            group = own.get(controller)
        else:
            continue
        # A container is shown only the part of the hierarchy from `top` down.
        top, folder = map(_unescaped, mount[3:5])
        if group and group.is_relative_to(top) and ".." not in group.parts:
            below = group.relative_to(top)
            folders += [folder / each for each in (below, *below.parents)]
    return folders


def _unescaped(path: str) -> Path:
    """Decode the octal escapes by which `mountinfo` writes spaces and the like."""
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path))


def _numbers(group: Path, *names: str) -> list[int]:
    """Return the numbers in these files, leaving out "max" and -1, which mean no limit."""
    return [int(word) for name in names for word in _read(group / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""

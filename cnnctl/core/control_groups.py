"""The limits that a container, Slurm or systemd sets through Linux's control groups, v1 or v2."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

PROCESS = Path("/proc/self")


def core_limits() -> Iterator[float]:
    """Yield each quota of processor time that applies, in cores."""
    for group in _groups(PROCESS, "cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                yield quota / period


def memory_limits() -> Iterator[int]:
    """Yield each memory limit that applies, in bytes."""
    for group in _groups(PROCESS, "memory"):
        yield from _numbers(group, "memory.max", "memory.limit_in_bytes")


@cache
def _groups(process: Path, controller: str) -> list[Path]:
    """Return the folders of the process's group and of its ancestors, whose limits all apply."""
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

"""Noticing that a file is written to while it is being read."""

import os
from pathlib import Path

CHANGED = "was changed while in use; start again once it is complete"

Stamp = tuple[int, int, int, int]


def stamp(file: Path | int) -> Stamp:
    """Return numbers that change whenever a file, given by path or descriptor, is written to."""
    status = os.stat(file)  # noqa: PTH116 (a Path takes no descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

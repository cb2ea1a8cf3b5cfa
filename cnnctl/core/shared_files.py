"""Reading and locking files that others may be reading or writing at the same time."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

CHANGED = "was changed while in use; start again once it is complete"

Stamp = tuple[int, int, int, int]

_seeking = threading.Lock()
"""A lock, since a file has one position for all threads and copies of its descriptor."""


def stamp(file: Path | str | int) -> Stamp:
    """Return numbers that change whenever a file, given by path or descriptor, is written to."""
    status = os.stat(file)  # noqa: PTH116 (a Path takes no descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_at(file: IO[bytes], starts: Sequence[int], length: int) -> bytearray:
    """Read `length` bytes from each start, bypassing buffers. Fewer come back if the file ends."""
    data, done = bytearray(len(starts) * length), 0
    with _seeking, io.FileIO(file.fileno(), closefd=False) as raw, memoryview(data) as view:
        position = raw.tell()
        try:
            for start in starts:
                raw.seek(start)
                end = done + length
                while done < end and (count := raw.readinto(view[done:end])):
                    done += count
                if done < end:
                    break
        finally:
            raw.seek(position)
    return data if done == len(data) else data[:done]


@contextmanager
def holding(path: Path) -> Iterator[bool]:
    """Create and lock an empty file, and remove it afterwards. Yield whether we got the lock."""
    from filelock import lock_descriptor

    with path.open("ab") as file:
        try:
            is_ours = lock_descriptor(file.fileno(), blocking=False)
        except OSError:  # Some network file systems have no locks, which is no reason to stop.
            is_ours = True
        try:
            yield is_ours
        finally:
            file.close()  # Windows cannot remove an open file.
            if is_ours:
                with suppress(OSError):
                    path.unlink()

"""Locks a file against other processes, for no longer than this process lives."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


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

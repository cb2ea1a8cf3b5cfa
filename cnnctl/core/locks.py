"""Holding something against other processes, for no longer than this one lives."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def holding(path: Path) -> Iterator[bool]:
    """Lock this empty file, which is made and removed. Yields False if another process has it."""
    from filelock import lock_descriptor

    with path.open("ab") as file:
        try:
            is_ours = lock_descriptor(file.fileno(), blocking=False)
        except OSError:  # some network file systems have no locks, which is no reason to stop
            is_ours = True
        try:
            yield is_ours
        finally:
            file.close()  # first, since Windows removes no open file
            if is_ours:
                with suppress(OSError):
                    path.unlink()

"""The cache folder, which holds decoded pictures, unpacked zips and backbone features."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cnnctl.core.files import ABANDONED_SECONDS, replace_atomically

CACHE_LIFE_SECONDS = 30 * 24 * 3600
"""How long an unused file stays in a cache."""


@dataclass(frozen=True)
class DiskCache:
    """The entries of one kind that were made from one subject, such as a folder of pictures.

    An entry is a file or a folder named `<subject>-<state><suffix>`, where the state is a hash of
    whatever would outdate it. It is never changed once written, so runs can share the cache.
    """

    folder: Path
    suffix: str
    subject: str
    """A `digest` that identifies the subject."""

    def path(self, state: str) -> Path:
        """Return the path of the entry for a `digest` of the subject's state."""
        return self.folder / f"{self.subject}-{state}{self.suffix}"

    def entries(self) -> list[Path]:
        """Return the subject's entries, largest first, after removing expired ones of any."""
        found = _sweep(self.folder, self.suffix)
        own = sorted(path for path in found if path.name.startswith(self.subject))
        return sorted(own, key=lambda path: -found[path].st_size)

    def make_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        """Yield a file that becomes the entry at `path` once it is complete."""
        self.make_folder()
        with replace_atomically(path) as file:
            yield file

    def evict(self, max_bytes: int) -> None:
        """Remove the least recently used entries of this kind until the rest fit in `max_bytes`."""
        found = _sweep(self.folder, self.suffix)
        for path in sorted(found, key=lambda path: -found[path].st_mtime):
            max_bytes -= found[path].st_size
            if max_bytes < 0:
                remove_entry(path)


def digest(*buffers: bytes | memoryview) -> str:
    """Return a short hash of some bytes, for use in an entry's name."""
    total = hashlib.sha256()
    for buffer in buffers:
        total.update(buffer)
    return total.hexdigest()[:16]


def mark_used(entry: Path) -> None:
    """Keep an entry from expiring. In a read-only cache this does nothing."""
    with suppress(OSError):
        os.utime(entry)


def remove_entry(entry: Path) -> None:
    """Remove an entry if possible. Another run may have it open, or have removed it already."""
    with suppress(OSError):
        (shutil.rmtree if entry.is_dir() else os.unlink)(entry)


def _sweep(folder: Path, suffix: str) -> dict[Path, os.stat_result]:
    """Remove cache entries that are long unused or were never finished, and return the others.

    An entry's name is two hashes and the suffix, so no file of the user's is mistaken for one.
    """
    entries = {}
    for path in folder.glob(f"*{'[0-9a-f]' * 16}-{'[0-9a-f]' * 16}{suffix}*"):
        with suppress(OSError):  # Another run may be sweeping too.
            status, is_whole = path.stat(), path.suffix == suffix
            life = CACHE_LIFE_SECONDS if is_whole else ABANDONED_SECONDS
            if time.time() - status.st_mtime > life:
                remove_entry(path)
            elif is_whole:
                entries[path] = status
    return entries

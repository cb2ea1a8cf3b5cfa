"""Decoded images, kept on the disk so that each file is decoded once.

An entry's name is two hashes: of the folder and how it is decoded, and of its files' names, sizes
and times. An entry is never changed. Once a file has changed, a new entry takes the other pictures
from the old one, and then its place.
"""

import hashlib
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import RunError
from cnnctl.core.files import replace_atomically, sweep_cache
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.core.version import VERSION
from cnnctl.data.images.cache_entry import (
    ARRAYS,
    HASH,
    Contents,
    Entry,
    finish_entry,
    is_intact,
    open_entry,
    write_pixels,
)
from cnnctl.data.images.decoding import decode_all
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.pictures import PictureRule
from cnnctl.data.store import DiskStore, Store, digests, positions_in

SUFFIX = ".pixels"
NAMES_NOTED = 64
SAME_SET = 0.9
"""An entry is outdated if this share of its files are in the new one, or are gone."""


def cached_pixels(images: ImageFiles, rule: PictureRule, folder: Path, reporter: Reporter) -> Entry:
    """Open these images' entry, first decoding those that no entry has."""
    states = list(map(_state, images.names, images.paths()))
    subject = _digest(repr((VERSION, ARRAYS, images.folder.resolve(), rule)).encode())
    path = folder / f"{subject}-{_digest(b''.join(states))}{SUFFIX}"
    what = f"{images.folder}: {counted(len(states), 'image')}"
    if entry := open_entry(path, rule):
        with suppress(OSError):
            os.utime(path)
        reporter.status(f"{what} read from the cache in {folder}")
        return entry
    if os.path.exists(path):  # noqa: PTH110 (never raises)
        reporter.notice(f"{path} is damaged, so the images are decoded again")
    with ExitStack() as stack:
        maker, outdated = _Maker(images, digests(states), rule, reporter), []
        for other in sweep_cache(folder, SUFFIX):
            if other.name.startswith(subject):
                if old := open_entry(other, rule):
                    stack.enter_context(old.file)
                    maker.consider(old)
                if other != path and (not old or _is_outdated(old.contents, images)):
                    outdated.append(other)
        entry = _write_to(path, maker, rule)
        if entry:
            stack.close()  # Windows removes no open file
        for other in outdated:  # also after a failure, as they may be what fills the disk
            with suppress(OSError):
                other.unlink()
        if not entry:
            reporter.notice(
                f"{what} not cached, as {folder} cannot be written; data.cache names another"
            )
            return _uncached(maker)
    size = format_bytes(os.fstat(entry.file.fileno()).st_size)
    if kept := len(maker.kept):
        what = f"{what}, of which {kept:,} kept and {len(states) - kept:,}"
    reporter.status(f"{what} decoded into the cache in {folder} ({size})")
    return entry


class _Maker:
    """Writes an entry, with the pictures of unchanged files from the old entry that has most."""

    def __init__(
        self, images: ImageFiles, states: Array, rule: PictureRule, reporter: Reporter
    ) -> None:
        self._images, self._states, self._rule, self._reporter = images, states, rule, reporter
        self._old: tuple[Contents, Store] | None = None
        self.kept = self._old_rows = np.zeros(0, np.intp)
        """The files that need no decoding."""

    def consider(self, old: Entry) -> None:
        readable = old.contents.readable  # a file that failed gets another try
        rows = positions_in(old.contents.states[readable], self._states)
        if len(kept := np.flatnonzero(rows >= 0)) > len(self.kept):
            stored, check = self._rule.stored, partial(is_intact, old.file)
            self._old = old.contents, DiskStore(old.file, 0, len(readable), stored, is_intact=check)
            self.kept, self._old_rows = kept, rows[kept]

    def write(self, file: IO[bytes]) -> Entry:
        names, count = self._images.names, len(self._states)
        some_names = names[:: math.ceil(count / NAMES_NOTED)]
        arrays = {name: np.zeros(count, HASH) for name in ARRAYS}
        new = Contents(some_names, failures={}, levels={}, **arrays)
        new.states[:] = self._states
        if self._old:
            old = self._old[0]
            were = old.readable[self._old_rows]
            for name, array in arrays.items():
                array[self.kept] = getattr(old, name)[were]
            moves = zip(self.kept.tolist(), were.tolist(), strict=True)
            new.levels.update({now: old.levels[was] for now, was in moves if was in old.levels})
        checksum = write_pixels(file, self._pixels(new))
        return finish_entry(file, checksum, new)

    def _pixels(self, contents: Contents) -> Iterator[Array]:
        """Kept and decoded pictures, in the order of their files."""
        copied = 0
        for places, pixels in self._decoded(contents):
            kept_before = np.searchsorted(self.kept, places)
            for count in np.unique(kept_before).tolist():
                yield from self._kept_pixels(slice(copied, count))
                yield pixels[kept_before == count]
                copied = count
        yield from self._kept_pixels(slice(copied, None))

    def _kept_pixels(self, some: slice) -> Iterator[Array]:
        if self._old:
            yield from self._old[1].chunks(self._old_rows[some], self._rule.dtype.itemsize)

    def _decoded(self, contents: Contents) -> Iterator[tuple[Array, Array]]:
        """Some files and their pictures at a time. All else about them goes into `contents`."""
        fresh, start = np.delete(np.arange(len(self._states)), self.kept).tolist(), 0
        paths = self._images.paths()
        paths = [paths[place] for place in fresh]
        for decoded in decode_all(paths, self._rule, may_fork=True, with_hashes=True):
            contents.failures.update({fresh[i]: fault for i, fault in decoded.failures.items()})
            contents.levels.update({fresh[i]: level for i, level in decoded.levels.items()})
            places = [
                place for place in fresh[start : decoded.end] if place not in contents.failures
            ]
            contents.file_hashes[places] = decoded.file_hashes
            contents.identities[places] = digests(decoded.pixels)
            self._reporter.progress("decoding images", start := decoded.end, len(fresh))
            yield np.array(places), decoded.pixels


def _write_to(path: Path, maker: _Maker, rule: PictureRule) -> Entry | None:
    """None if the folder cannot be written."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replace_atomically(path) as file:
            maker.write(file)
    except (OSError, RunError) as error:
        if not isinstance(error.__cause__ or error, OSError):
            raise
    return open_entry(path, rule)  # after a failure, perhaps that of a run which finished first


def _uncached(maker: _Maker) -> Entry:
    try:
        return maker.write(tempfile.TemporaryFile())
    except OSError as error:
        raise RunError(
            f"found no room for the decoded images ({error.strerror}); set data.cache"
        ) from error


def _is_outdated(old: Contents, images: ImageFiles) -> bool:
    """Whether it is of this set, and not of another list of files in the same folder."""
    others = ImageFiles(images.folder, list(set(old.some_names).difference(images.names)))
    return sum(map(os.path.exists, others.paths())) <= (1 - SAME_SET) * len(old.some_names)


def _state(name: str, path: str) -> bytes:
    try:
        # The change time also moves when a copy keeps the size and the modification time.
        status = os.stat(path)  # noqa: PTH116 (a Path per file would double the time)
        text = f"{status.st_ino}/{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
    except (OSError, ValueError):
        text = ""
    return f"{name}\0{text}\0".encode(errors="surrogatepass")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

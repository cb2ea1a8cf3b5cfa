"""The cache of decoded pictures, thanks to which each image file is decoded only once.

An entry holds the pixels of all readable files, then the arrays of its index, then the rest of the
index as JSON, then the length of that JSON, and last a checksum. Once some files have changed, a
new entry copies the other pictures from the old one and replaces it.

A `PictureRule` gives the size and channels to decode to, and each rule has its own entry.
"""

import json
import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from cnnctl.core.arrays import Array, thinned
from cnnctl.core.errors import RunError
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.core.shared_files import read_at, stamp
from cnnctl.core.text import counted
from cnnctl.core.version import VERSION
from cnnctl.data.disk_cache import DiskCache, digest, mark_used, remove_entry
from cnnctl.data.images.decoding import decode_all
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.pictures import PictureRule
from cnnctl.data.images.raster import Level
from cnnctl.data.scans.pictures import file_of, files_of
from cnnctl.data.store import CHUNK_BYTES, DiskStore, digests, positions_in

FILE_RECORD = np.dtype([("state", "<u8"), ("file_hash", "<u8"), ("pixel_hash", "<u8")])
"""Hashes of a file's name, size and times; of its bytes; and of its decoded picture."""
LENGTH_BYTES = 8
CHECKSUM_BYTES = 4
NOTED_NAMES = 64
SAME_SET_SHARE = 0.9
"""A new entry replaces an old one if this share of the old files are in the new set or are gone."""


@dataclass(frozen=True)
class CachedPictures:
    """An open cache entry, whose file starts with one picture for each readable image file."""

    file: IO[bytes]
    records: Array
    """A `FILE_RECORD` for each image file."""
    some_names: Sequence[str]
    """File names from all over the set, which tell it from other sets in the same folder."""
    failures: dict[int, str]
    """Why each unreadable file failed, by its index."""
    levels: dict[int, Level]
    """The value range of each file of more than 8 bits, by its index."""

    @property
    def readable(self) -> Array:
        """The indices of the files that have a picture."""
        return np.delete(np.arange(len(self.records)), list(self.failures))


def cached_pixels(
    images: ImageFiles, rule: PictureRule, folder: Path, reporter: Reporter
) -> CachedPictures:
    """Open the entry of these images, first decoding those that no entry has."""
    states = list(map(_file_state, images.names, images.paths()))
    subject = repr((VERSION, FILE_RECORD, images.folder.resolve(), rule))
    cache = DiskCache(folder, ".pixels", digest(subject.encode()))
    path = cache.path(digest(b"".join(states)))
    what = f"{images.folder}: {counted(len(states), 'image')}"
    if entry := _open_entry(path, rule):
        mark_used(path)
        reporter.status(f"{what} read from the cache in {folder}")
        return entry
    if os.path.exists(path):  # noqa: PTH110 (Path.exists can raise)
        reporter.notice(f"{path} is damaged, so the images are decoded again")
    writer = _EntryWriter(images, digests(states), rule, reporter)
    with ExitStack() as old_files:
        outdated = []
        for other in cache.entries():
            if old := _open_entry(other, rule):
                old_files.enter_context(old.file)
                writer.offer(old)
            if other != path and (not old or _is_same_set(old, images)):
                outdated.append(other)
        if entry := writer.write_into(cache, path):
            old_files.close()  # Windows cannot remove an open file.
        for other in outdated:  # They go after a failure too, as they may be what fills the disk.
            remove_entry(other)
        if not entry:
            reporter.notice(
                f"{what} not cached, as {folder} cannot be written; data.cache names another"
            )
            return writer.write_temporary()
    size = format_bytes(os.fstat(entry.file.fileno()).st_size)
    if kept := len(writer.kept):
        what = f"{what}, of which {kept:,} kept and {len(states) - kept:,}"
    reporter.status(f"{what} decoded into the cache in {folder} ({size})")
    return entry


def is_intact(file: IO[bytes]) -> bool:
    """Return whether an entry's bytes still match its checksum."""
    end = max(0, os.fstat(file.fileno()).st_size - CHECKSUM_BYTES)
    checksum = 0
    for start in range(0, end, CHUNK_BYTES):
        checksum = zlib.crc32(read_at(file, [start], min(CHUNK_BYTES, end - start)), checksum)
    return read_at(file, [end], CHECKSUM_BYTES) == checksum.to_bytes(CHECKSUM_BYTES)


def _open_entry(path: Path, rule: PictureRule) -> CachedPictures | None:
    """Open an entry, or return None if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError), ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if not is_intact(file):
            return None
        end = file.seek(-LENGTH_BYTES - CHECKSUM_BYTES, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read(LENGTH_BYTES)))
        count, names, failures, levels = json.loads(file.read(end - start))
        pixel_bytes = file.seek(start - count * FILE_RECORD.itemsize)
        if pixel_bytes != (count - len(failures)) * rule.stored.itemsize:
            return None
        records = np.frombuffer(file.read(count * FILE_RECORD.itemsize), FILE_RECORD)
        levels = {index: Level(*level) for index, level in levels}
        stack.pop_all()
        return CachedPictures(file, records, names, dict(failures), levels)
    return None


class _EntryWriter:
    """Writes an entry, copying the pictures of unchanged files from an old one."""

    def __init__(
        self, images: ImageFiles, states: Array, rule: PictureRule, reporter: Reporter
    ) -> None:
        self._images = images
        self._states = states
        self._rule = rule
        self._reporter = reporter
        self._old: tuple[CachedPictures, DiskStore] | None = None
        self.kept = np.zeros(0, np.intp)
        """The indices of the files that need no decoding."""
        self._old_rows = self.kept
        """Where each of those is among the old entry's pictures."""

    def offer(self, old: CachedPictures) -> None:
        """Copy from this entry if it has more unchanged files than any offered before."""
        rows = positions_in(old.records["state"][old.readable], self._states)
        if len(kept := np.flatnonzero(rows >= 0)) > len(self.kept):
            check = partial(is_intact, old.file)
            store = DiskStore(old.file, 0, len(old.readable), self._rule.stored, is_intact=check)
            self._old = old, store
            self.kept = kept
            self._old_rows = rows[kept]

    def write_into(self, cache: DiskCache, path: Path) -> CachedPictures | None:
        """Write the entry and open it, or return None if the cache cannot be written."""
        try:
            with cache.writing(path) as file:
                self._write(file)
        except (OSError, RunError) as error:
            if not isinstance(error.__cause__ or error, OSError):
                raise
        return _open_entry(path, self._rule)  # After a failure, another run may have written it.

    def write_temporary(self) -> CachedPictures:
        """Write the entry to a temporary file, for when the cache cannot be written."""
        try:
            return self._write(tempfile.TemporaryFile())
        except OSError as error:
            raise RunError(
                f"found no room for the decoded images ({error.strerror}); set data.cache"
            ) from error

    def _write(self, file: IO[bytes]) -> CachedPictures:
        names = self._images.names
        some_names = thinned(names, NOTED_NAMES)
        new = CachedPictures(file, np.zeros(len(names), FILE_RECORD), some_names, {}, {})
        new.records["state"] = self._states
        if self._old:
            old, _ = self._old
            old_indices = old.readable[self._old_rows]
            new.records[self.kept] = old.records[old_indices]
            moves = zip(self.kept.tolist(), old_indices.tolist(), strict=True)
            new.levels.update({now: old.levels[was] for now, was in moves if was in old.levels})
        checksum = 0
        pixels: Iterator[bytes | memoryview] = (chunk.data for chunk in self._pixels(new))
        for piece in chain(pixels, _index_bytes(new)):
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
        file.write(checksum.to_bytes(CHECKSUM_BYTES))
        file.flush()
        return new

    def _pixels(self, new: CachedPictures) -> Iterator[Array]:
        """Yield the kept and the newly decoded pictures in file order, filling in `new`'s index."""
        changed = np.delete(np.arange(len(self._states)), self.kept).tolist()
        all_paths = self._images.paths()
        paths = [all_paths[index] for index in changed]
        copied = 0
        for decoded in decode_all(paths, self._rule, with_hashes=True):
            indices = [changed[index] for index in decoded.indices]
            new.failures.update({changed[i]: fault for i, fault in decoded.failures.items()})
            new.levels.update({changed[i]: level for i, level in decoded.levels.items()})
            new.records["file_hash"][indices] = decoded.file_hashes
            new.records["pixel_hash"][indices] = digests(decoded.pixels)
            self._reporter.progress("decoding images", decoded.end, len(paths))
            kept_before = np.searchsorted(self.kept, indices)
            for count in np.unique(kept_before).tolist():
                yield from self._old_pixels(self._old_rows[copied:count])
                yield decoded.pixels[kept_before == count]
                copied = count
        yield from self._old_pixels(self._old_rows[copied:])

    def _old_pixels(self, rows: Array) -> Iterator[Array]:
        if self._old:
            _, store = self._old
            yield from store.chunks(rows, self._rule.dtype.itemsize)


def _index_bytes(entry: CachedPictures) -> Iterator[bytes]:
    """Yield all that follows the pixels but the checksum. It runs once they are written."""
    by_index = [list(entry.failures.items()), list(entry.levels.items())]
    text = json.dumps([len(entry.records), entry.some_names, *by_index]).encode()
    yield from (entry.records.tobytes(), text, len(text).to_bytes(LENGTH_BYTES))


def _is_same_set(old: CachedPictures, images: ImageFiles) -> bool:
    """Return whether an entry is an earlier state of this set, and not another list of files."""
    others = ImageFiles(images.folder, list(set(old.some_names).difference(images.names)))
    remaining = sum(map(os.path.exists, map(file_of, others.paths())))
    return remaining <= (1 - SAME_SET_SHARE) * len(old.some_names)


def _file_state(name: str, path: str) -> bytes:
    """Return bytes that change whenever a picture's files are renamed, replaced or written to."""
    try:
        stamps = [stamp(file) for file in files_of(path)]
    except (OSError, ValueError):
        stamps = []
    return f"{name}\0{stamps}\0".encode(errors="surrogatepass")

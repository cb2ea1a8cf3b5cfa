"""Decoded images, kept on the disk so that each set is decoded once.

An entry is one file: the pixels, a hash of each picture, a JSON note, the note's length, and a
checksum of all that. Its name is two hashes: of which files were decoded and how, and of their
sizes and times. A changed file so misses the old entry, which the new one then replaces.
"""

import hashlib
import json
import os
import tempfile
import time
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import RunError
from cnnctl.core.files import CACHE_LIFE_SECONDS, replace_atomically
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.core.version import VERSION
from cnnctl.data.images.decoding import decode_all
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.pictures import PictureRule
from cnnctl.data.images.raster import Level
from cnnctl.data.store import CHUNK_BYTES, digests

SUFFIX = ".pixels"
LENGTH_BYTES, CHECKSUM_BYTES, IDENTITY_BYTES = 8, 4, 8


@dataclass(frozen=True)
class Entry:
    """An open file that starts with one picture for each image that could be read."""

    file: IO[bytes]
    failures: dict[int, str]
    levels: dict[int, Level]
    identities: Array
    """A uint64 hash of each picture."""


def is_intact(file: IO[bytes]) -> bool:
    """Whether an entry's bytes are still those that were written."""
    descriptor, checksum = file.fileno(), 0
    end = max(0, os.fstat(descriptor).st_size - CHECKSUM_BYTES)
    for start in range(0, end, CHUNK_BYTES):
        checksum = zlib.crc32(os.pread(descriptor, min(CHUNK_BYTES, end - start), start), checksum)
    return os.pread(descriptor, CHECKSUM_BYTES, end) == checksum.to_bytes(CHECKSUM_BYTES)


def cached_pixels(images: ImageFiles, rule: PictureRule, folder: Path, reporter: Reporter) -> Entry:
    """Open these images' entry, decoding them first if need be."""
    paths = images.paths()
    subject = _digest(repr((VERSION, images.folder.resolve(), rule, images.names[0])))
    path = folder / f"{subject}-{_state(paths)}{SUFFIX}"
    what = f"{images.folder}: {counted(len(paths), 'image')}"
    if entry := _open_entry(path, len(paths), rule):
        reporter.status(f"{what} read from the cache in {folder}")
        return entry
    if os.path.exists(path):  # noqa: PTH110 (never raises)
        reporter.notice(f"{path} is damaged, so the images are decoded again")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _evict(folder, subject, path)
        with replace_atomically(path) as file:
            _write(file, paths, rule, reporter)
        if entry := _open_entry(path, len(paths), rule):
            size = format_bytes(path.stat().st_size)
            reporter.status(f"{what} decoded into the cache in {folder} ({size})")
            return entry
    except (OSError, RunError) as error:
        if not isinstance(error.__cause__ or error, OSError):
            raise
    reporter.notice(f"{what} not cached, as {folder} cannot be written; data.cache names another")
    return _uncached(paths, rule, reporter)


def _uncached(paths: Sequence[str], rule: PictureRule, reporter: Reporter) -> Entry:
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (the entry's reader closes it)
        return _write(file, paths, rule, reporter)
    except OSError as error:
        raise RunError(
            f"found no room for the decoded images ({error.strerror}); set data.cache"
        ) from error


def _write(file: IO[bytes], paths: Sequence[str], rule: PictureRule, reporter: Reporter) -> Entry:
    failures: dict[int, str] = {}
    levels: dict[int, Level] = {}
    identities, checksum = bytearray(), 0
    for decoded in decode_all(paths, rule, may_fork=True):
        pixels = decoded.pixels.tobytes()
        file.write(pixels)
        checksum = zlib.crc32(pixels, checksum)
        identities += digests(decoded.pixels).tobytes()
        failures |= decoded.failures
        levels |= decoded.levels
        reporter.progress("decoding images", decoded.end, len(paths))
    note = json.dumps([list(failures.items()), list(levels.items())]).encode()
    ending = identities + note + len(note).to_bytes(LENGTH_BYTES)
    file.write(ending + zlib.crc32(ending, checksum).to_bytes(CHECKSUM_BYTES))
    file.flush()
    return Entry(file, failures, levels, np.frombuffer(identities, "<u8"))


def _open_entry(path: Path, count: int, rule: PictureRule) -> Entry | None:
    """The entry, if it is there and whole."""
    with suppress(OSError, ValueError, TypeError), ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if not is_intact(file):
            return None
        end = file.seek(-LENGTH_BYTES - CHECKSUM_BYTES, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read(LENGTH_BYTES)))
        failures, levels = json.loads(file.read(end - start))
        count -= len(failures)
        pixel_bytes = file.seek(start - count * IDENTITY_BYTES)
        if pixel_bytes != count * np.dtype((rule.dtype, rule.shape)).itemsize:
            return None
        identities = np.frombuffer(file.read(count * IDENTITY_BYTES), "<u8")
        entry = Entry(file, dict(failures), {i: Level(*level) for i, level in levels}, identities)
        with suppress(OSError):
            os.utime(path)
        stack.pop_all()
        return entry
    return None


def _evict(folder: Path, subject: str, current: Path) -> None:
    """Remove this subject's outdated entries, and any of ours that a month has not used."""
    for path in folder.glob(f"*{'[0-9a-f]' * 16}-{'[0-9a-f]' * 16}{SUFFIX}*"):
        with suppress(OSError):
            outdated = path.name.startswith(subject) and path != current
            if outdated or time.time() - path.stat().st_mtime > CACHE_LIFE_SECONDS:
                path.unlink()


def _state(paths: Sequence[str]) -> str:
    states = []
    for path in paths:
        try:
            # The change time also moves when a copy keeps the size and the modification time.
            status = os.stat(path)  # noqa: PTH116 (a Path per file would double the time)
            name = path.rpartition("/")[2]
            states.append(
                f"{name}/{status.st_ino}/{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
            )
        except (OSError, ValueError):
            states.append(path)
    return _digest("\n".join(states))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]

"""One file of decoded images.

It holds the pixels, the arrays of `Contents`, a JSON note with the rest of it, the note's length,
and a checksum of all that.
"""

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.images.pictures import PictureRule
from cnnctl.data.images.raster import Level
from cnnctl.data.positioned import read_at
from cnnctl.data.store import CHUNK_BYTES

LENGTH_BYTES, CHECKSUM_BYTES = 8, 4
HASH = np.dtype("<u8")
ARRAYS = ("states", "file_hashes", "identities")
"""The fields of `Contents` that have a hash for each file, in the order that they are stored."""


@dataclass(frozen=True)
class Contents:
    """What is known of each file. Those that could not be read have zeros in the arrays."""

    some_names: list[str]
    """Spread over the set, to tell it from other sets in its folder."""
    states: Array
    """A hash of each file's name, size and times."""
    file_hashes: Array
    """A hash of each file's bytes."""
    identities: Array
    """A hash of each picture."""
    failures: dict[int, str]
    levels: dict[int, Level]

    @property
    def readable(self) -> Array:
        """The files that have a picture, in the pictures' order."""
        return np.delete(np.arange(len(self.states)), list(self.failures))


@dataclass(frozen=True)
class Entry:
    """An open file that starts with one picture for each image that could be read."""

    file: IO[bytes]
    contents: Contents


def write_pixels(file: IO[bytes], chunks: Iterable[Array]) -> int:
    """Begin an entry, and give the checksum so far."""
    return _append(file, (chunk.data for chunk in chunks), 0)


def finish_entry(file: IO[bytes], checksum: int, contents: Contents) -> Entry:
    arrays = [getattr(contents, name).data for name in ARRAYS]
    by_index = [list(each.items()) for each in (contents.failures, contents.levels)]
    note = json.dumps([len(contents.states), contents.some_names, *by_index]).encode()
    checksum = _append(file, [*arrays, note, len(note).to_bytes(LENGTH_BYTES)], checksum)
    _append(file, [checksum.to_bytes(CHECKSUM_BYTES)], 0)
    return Entry(file, contents)


def _append(file: IO[bytes], pieces: Iterable[bytes | memoryview], checksum: int) -> int:
    for piece in pieces:
        file.write(piece)
        checksum = zlib.crc32(piece, checksum)
    file.flush()
    return checksum


def open_entry(path: Path, rule: PictureRule) -> Entry | None:
    """The entry, if it is there and whole."""
    with suppress(OSError, ValueError, TypeError), ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if not is_intact(file):
            return None
        end = file.seek(-LENGTH_BYTES - CHECKSUM_BYTES, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read(LENGTH_BYTES)))
        count, names, failures, levels = json.loads(file.read(end - start))
        pixel_bytes = file.seek(start - count * len(ARRAYS) * HASH.itemsize)
        if pixel_bytes != (count - len(failures)) * rule.stored.itemsize:
            return None
        arrays = {name: np.frombuffer(file.read(count * HASH.itemsize), HASH) for name in ARRAYS}
        levels = {index: Level(*level) for index, level in levels}
        entry = Entry(file, Contents(names, failures=dict(failures), levels=levels, **arrays))
        stack.pop_all()
        return entry
    return None


def is_intact(file: IO[bytes]) -> bool:
    """Whether an entry's bytes are still those that were written."""
    end, checksum = max(0, os.fstat(file.fileno()).st_size - CHECKSUM_BYTES), 0
    for start in range(0, end, CHUNK_BYTES):
        checksum = zlib.crc32(read_at(file, [start], min(CHUNK_BYTES, end - start)), checksum)
    return read_at(file, [end], CHECKSUM_BYTES) == checksum.to_bytes(CHECKSUM_BYTES)

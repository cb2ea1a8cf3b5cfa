"""Storing converted samples, in memory where they fit and on the disk where they do not."""

import hashlib
import math
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.machine import usable_memory
from cnnctl.core.shared_files import CHANGED, read_at, stamp

CHUNK_BYTES = 1 << 20
MAX_HELD_BYTES = 1 << 30
HASH_BYTES = 32
"""Hashing a value takes this much memory, which decides how many rows fit in the cache."""
LARGE_ROW = 2048
"""Rows of this many bytes come from the system's file cache nearly as fast as from an array."""


def fits_in_memory(
    count: int, shape: Shape, dtype: np.dtype[Any], most: int = MAX_HELD_BYTES
) -> bool:
    """Return whether to hold these samples, leaving room for other splits and the network."""
    row_bytes = math.prod(shape) * dtype.itemsize
    limit = usable_memory() // 4
    return count * row_bytes <= (min(limit, most) if row_bytes >= LARGE_ROW else limit)


def chunk_rows(shape: Shape, item_bytes: int = 8) -> int:
    """Return how many samples to work on at a time, so that they stay in the processor's cache."""
    return max(1, CHUNK_BYTES // (math.prod(shape) * item_bytes))


class Store:
    """Samples of one shape and dtype that can be fetched by row."""

    array: Array | None = None
    """All of the samples, if they are in memory."""

    def __init__(self, count: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.count, self.shape, self.dtype = count, shape, dtype

    def take(self, rows: Array) -> Array:
        """Return a C-contiguous copy of these rows."""
        raise NotImplementedError

    def astype(self, dtype: np.dtype[Any]) -> "Store":
        """Return the same samples in a dtype that holds them all."""
        return self if dtype == self.dtype else WidenedStore(self, dtype)

    def chunks(self, rows: Array | None = None, item_bytes: int = 8) -> Iterator[Array]:
        """Yield the samples of these rows, or of all, a few at a time."""
        return map(self.take, self._row_chunks(rows, item_bytes))

    def vouch(self, identities: Array) -> None:
        """Remember each sample's hash, to check a file's content if its timestamp changes."""

    def _row_chunks(self, rows: Array | None, item_bytes: int = 8) -> Iterator[Array]:
        rows = np.arange(self.count) if rows is None else rows
        size = chunk_rows(self.shape, item_bytes)
        for start in range(0, len(rows), size):
            yield rows[start : start + size]


class MemoryStore(Store):
    """Samples that are held in one array."""

    array: Array

    def __init__(self, array: Array) -> None:
        super().__init__(len(array), array.shape[1:], array.dtype)
        self.array = array

    def take(self, rows: Array) -> Array:
        return self.array.take(rows, axis=0)

    def astype(self, dtype: np.dtype[Any]) -> Store:
        if dtype != self.dtype and fits_in_memory(self.count, self.shape, dtype):
            return MemoryStore(self.array.astype(dtype))
        return super().astype(dtype)


class WidenedStore(Store):
    """Another store's samples in a wider dtype, cast as they are fetched."""

    def __init__(self, narrow: Store, dtype: np.dtype[Any]) -> None:
        super().__init__(narrow.count, narrow.shape, dtype)
        self._narrow = narrow

    def take(self, rows: Array) -> Array:
        return self._narrow.take(rows).astype(self.dtype)


class MirroredStore(Store):
    """Another store's samples of this `shape`, mirrored from left to right as they are fetched."""

    def __init__(self, original: Store, shape: Shape) -> None:
        super().__init__(original.count, shape, original.dtype)
        self._original = original

    def take(self, rows: Array) -> Array:
        return self._original.take(rows).reshape(-1, *self.shape)[..., ::-1, :].copy()


class DiskStore(Store):
    """Rows of equal size in a file, which it keeps open. `convert` makes samples of them."""

    def __init__(
        self,
        file: IO[bytes],
        offset: int,
        count: int,
        stored: np.dtype[Any],
        convert: Callable[[Array], Array] = np.asarray,
        is_intact: Callable[[], bool] | None = None,
    ) -> None:
        """Take over a file whose rows have the type `stored`, such as `("uint8", (28, 28))`.

        `is_intact` tells whether a file that has been touched still holds the same rows.
        """
        self._is_intact, self._stamp = is_intact, stamp(file.fileno())
        self._file, self._offset, self._stored, self._convert = file, offset, stored, convert
        self._identities: Array | None = None
        # The file must close promptly, since Windows neither replaces nor removes an open one.
        weakref.finalize(self, file.close)
        first = self._read(np.arange(1))
        super().__init__(count, first.shape[1:], first.dtype)

    def take(self, rows: Array) -> Array:
        samples = self._read(rows)
        if (now := stamp(self._file.fileno())) != self._stamp:
            if not self._has_same_rows():
                raise InputError(CHANGED, file=self._file.name)
            self._stamp = now
        return samples

    def vouch(self, identities: Array) -> None:
        self._identities = identities

    def _has_same_rows(self) -> bool:
        if self._is_intact or self._identities is None:
            return bool(self._is_intact and self._is_intact())
        chunks = map(self._read, self._row_chunks(None))
        return np.array_equal(sample_digests(chunks), self._identities)

    def _read(self, rows: Array) -> Array:
        # The file is read and not mapped, since mapped pages count as the process's memory.
        size = length = self._stored.itemsize
        starts = rows.tolist()
        if len(rows) > 1 and (np.diff(rows) == 1).all():
            starts, length = starts[:1], size * len(rows)
        data = read_at(self._file, [self._offset + row * size for row in starts], length)
        if len(data) != len(rows) * size:
            raise InputError("was cut short while in use; start again", file=self._file.name)
        if not data:
            return np.empty((0, *self.shape), self.dtype)
        return self._convert(np.frombuffer(data, self._stored))


def collect(
    chunks: Iterable[Array], count: int, shape: Shape, dtype: np.dtype[Any], folder: Path
) -> Store:
    """Gather streamed samples in memory, or in a temporary file in `folder` if they do not fit."""
    if fits_in_memory(count, shape, dtype):
        array, start = np.empty((count, *shape), dtype), 0
        for chunk in chunks:
            array[start : start + len(chunk)] = chunk
            start += len(chunk)
        return MemoryStore(array[:start])
    return DiskStore(_spilled(chunks, dtype, folder), 0, count, np.dtype((dtype, shape)))


def _spilled(chunks: Iterable[Array], dtype: np.dtype[Any], folder: Path) -> IO[bytes]:
    """Write chunks to a temporary file in `folder`, and return it open."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (the store closes it)
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, dtype).data)
        file.flush()
    except OSError as error:
        raise RunError(
            f"cannot hold the unpacked data: {error.strerror}; set data.cache to another folder",
            file=folder,
        ) from error
    return file


def room_for(shape: Shape, dtype: np.dtype[Any], folder: Path) -> Array:
    """Make an empty array, backed by a temporary file in `folder` if it does not fit in memory."""
    if fits_in_memory(1, shape, dtype):
        return np.empty(shape, dtype)
    count = math.prod(shape) * dtype.itemsize // CHUNK_BYTES + 1
    zeros = [np.zeros(CHUNK_BYTES, np.uint8)] * count
    # The zeros are really written, so that a full disk shows now.
    with _spilled(zeros, np.dtype(np.uint8), folder) as file:
        return np.memmap(file, dtype, "r+", shape=shape)


def digests(items: Iterable[Any]) -> Array:
    """Return the first 64 bits of each buffer's SHA-256."""
    hashes = b"".join([hashlib.sha256(item).digest() for item in items])
    return np.frombuffer(hashes, "<u8")[::4].copy()


def sample_digests(chunks: Iterable[Array]) -> Array:
    """Return a 64-bit hash of each sample. They are hashed as `bytes`, which are quick to make."""
    pieces = (np.frombuffer(chunk, f"V{chunk[0].nbytes}").tolist() for chunk in filter(len, chunks))
    return np.concatenate([digests([]), *map(digests, pieces)])


def quick_digests(chunks: Iterable[Array], dtype: type[np.floating[Any]]) -> Array:
    """Hash each sample as values of `dtype`. For short rows this is far quicker than SHA-256."""
    hashes = [digests([])]
    for chunk in filter(len, chunks):
        values = chunk.reshape(len(chunk), -1).astype(dtype, copy=False)
        salts = mix_bits(np.arange(1, values.shape[1] + 1, dtype=np.uint64))
        bits = values.view(f"u{values.itemsize}") ^ salts
        hashes.append(np.einsum("ij->i", mix_bits(bits)))
    return np.concatenate(hashes)


def mix_bits(bits: Array) -> Array:
    """Apply the finaliser of SplitMix64 in place, after which each bit depends on all others."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def positions_in(known: Array, wanted: Array) -> Array:
    """Return the position of each wanted hash among the known ones, or -1."""
    position_of = {each: position for position, each in enumerate(known.tolist())}
    return np.array([position_of.get(each, -1) for each in wanted.tolist()], np.intp)

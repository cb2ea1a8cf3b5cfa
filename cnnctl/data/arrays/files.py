"""Arrays in .npy, .npz and idx files, read a few rows at a time.

`numpy.load` cannot do this: it reads an .npz member whole, and mapped pages count as resident.
"""

import gzip
import math
import re
import shutil
import struct
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.lib import format as npy

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.shared_files import CHANGED, Stamp, read_at, stamp

IDX_NAME = re.compile(r"(idx\d(-\w+)?|-ubyte|\.idx)(\.gz)?$", re.IGNORECASE)
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
DEFLATE_BEST_RATIO = 1032
"""No gzip file unpacks to more than this many times its size."""
LARGEST_VALUE = 1e38
"""Larger magnitudes are refused, since they come close to overflowing float32."""
DAMAGE = (ValueError, EOFError, struct.error, zipfile.BadZipFile, zlib.error, tokenize.TokenError)
"""The errors that NumPy, zip and gzip raise for a damaged file."""

ArrayHeader = tuple[Shape, bool, np.dtype[Any]]
"""An array's shape, whether it is in Fortran order, and its dtype."""


@dataclass(frozen=True)
class ArrayFile:
    """An array on the disk, of which only the header has been read."""

    path: Path
    member: str | None
    """The array's name in an .npz, or None for a file of one array."""
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    header_bytes: int
    offset: int | None
    """Where the values start in the file, or None if they are compressed."""
    stamp: Stamp
    """The file's stamp from before the header was read, by which changes are noticed."""

    def __str__(self) -> str:
        return f"{self.path}[{self.member.removesuffix('.npy')}]" if self.member else str(self.path)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def require_unchanged(self) -> None:
        """Raise an error if the file has been written to since it was opened."""
        with suppress(OSError):
            if stamp(self.path) == self.stamp:
                return
        raise InputError(CHANGED, file=self.path)

    def read(self) -> Array:
        """Return the whole array."""
        return next(self.chunks(self.shape[0]))

    def chunks(self, rows: int) -> Iterator[Array]:
        """Yield the array in order, at most `rows` of its first axis at a time."""
        self.require_unchanged()
        with _open(self.path, self.member) as stream:
            stream.read(self.header_bytes)
            if self.fortran_order:
                yield from self._fortran_chunks(stream, rows)
                return
            for start in range(0, self.shape[0], rows):
                count = min(rows, self.shape[0] - start)
                data = stream.read(count * self.row_bytes)
                self.require_unchanged()
                yield np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])
            stream.read(1)  # gzip verifies its checksum on reaching the end.

    def _fortran_chunks(self, stream: IO[bytes], rows: int) -> Iterator[Array]:
        """Gather rows by seeking, since Fortran order keeps each feature's values together."""
        total = self.shape[0]
        size = self.dtype.itemsize
        with tempfile.TemporaryFile() if self.offset is None else self.path.open("rb") as file:
            if self.offset is None:
                shutil.copyfileobj(stream, file)
                file.flush()
            for start in range(0, total, rows):
                count = min(rows, total - start)
                first = (self.offset or 0) + start * size
                places = range(first, first + total * self.row_bytes, total * size)
                data = read_at(file, places, count * size)
                self.require_unchanged()
                yield np.frombuffer(data, self.dtype).reshape((count, *self.shape[1:]), order="F")


def is_array_file(path: Path) -> bool:
    """Return whether a path is named as an .npy, .npz or idx file."""
    return path.suffix.lower() in (".npy", ".npz") or bool(IDX_NAME.search(path.name))


def archive_members(path: Path) -> list[str]:
    """Return the names of the arrays in an .npz."""
    with _naming_damage(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def open_array(path: Path, name: str | None = None) -> ArrayFile:
    """Read and check the header of an .npy or idx file, or of the array `name` in an .npz."""
    member = None if name is None else f"{name}.npy"
    with _open(path, member) as stream:
        opened = stamp(path)
        is_npy = member or path.suffix.lower() == ".npy"
        shape, fortran_order, dtype = npy_header(stream) if is_npy else _idx_header(stream)
        header_bytes = stream.tell()
        start, capacity = _extent(path, member)
    offset = None if start is None else start + header_bytes
    array = ArrayFile(path, member, shape, dtype, fortran_order, header_bytes, offset, opened)
    check_array(shape, dtype, str(array))
    needed = header_bytes + shape[0] * array.row_bytes
    if needed > capacity:
        raise InputError(
            f"is truncated: an array of shape {shape} needs {needed:,} bytes, but there are at "
            f"most {capacity:,}; copy or save it again",
            file=str(array),
        )
    return array


def check_array(shape: Shape, dtype: np.dtype[Any], origin: str) -> None:
    """Refuse arrays that hold no samples, or neither numbers nor text."""
    if dtype.hasobject:
        raise InputError(
            "holds pickled Python objects, which are never loaded because they can run code; "
            "save plain numbers or text, as with array.astype('float32') or array.astype(str)",
            file=origin,
        )
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise InputError(f"holds {dtype} values; save plain real numbers or text", file=origin)
    if not shape or min(shape) <= 0:
        raise InputError(f"holds no samples: its shape is {shape}", file=origin)


def npy_header(stream: IO[bytes]) -> ArrayHeader:
    """Read the header of an .npy stream, leaving the stream at the first value."""
    if npy.read_magic(stream) == (1, 0):
        return npy.read_array_header_1_0(stream)
    return npy.read_array_header_2_0(stream)


def _idx_header(stream: IO[bytes]) -> ArrayHeader:
    zero, code, axes = struct.unpack(">HBB", stream.read(4))
    if zero or code not in IDX_TYPES:
        raise ValueError("it does not start as an idx file does")
    return struct.unpack(f">{axes}I", stream.read(4 * axes)), False, np.dtype(IDX_TYPES[code])


def _extent(path: Path, member: str | None) -> tuple[int | None, int]:
    """Return where an array's bytes start (None if compressed), and how many there can be."""
    size = path.stat().st_size
    if member is None:
        return (None, size * DEFLATE_BEST_RATIO) if path.suffix.lower() == ".gz" else (0, size)
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        entry = archive.getinfo(member)
        if entry.compress_type != zipfile.ZIP_STORED:
            return None, entry.file_size
        # The entry's own header is 30 bytes, ending in the lengths of two fields that follow it.
        file.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))), entry.file_size


@contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with _naming_damage(path), ExitStack() as stack:
        if member:
            yield stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open(member))
        elif path.suffix.lower() == ".gz":
            yield cast(IO[bytes], stack.enter_context(gzip.open(path)))
        else:
            yield stack.enter_context(path.open("rb"))


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    """Turn a failure to read an array file into an error that names it."""
    try:
        if path.stat().st_size == 0:
            raise InputError("is empty (0 bytes); copy or save it again", file=path)
        yield
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", file=path) from error
    except (*DAMAGE, NotImplementedError) as error:
        raise InputError(
            f"is truncated, damaged or not what its name says ({error}); copy it again, or save "
            "it with numpy.save or numpy.savez",
            file=path,
        ) from error

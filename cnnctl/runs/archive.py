"""The container of models and checkpoints: an .npz of arrays, with JSON under `meta`."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import patiently, replace_atomically
from cnnctl.core.machine import SURE_BYTES, format_bytes, usable_memory
from cnnctl.core.version import VERSION

FORMAT = 3
REPLACING_SECONDS = 0.25
"""Windows does not open a file in the moment when a run replaces it."""
REMEDY = "use the model.npz that `cnnctl train` wrote"
DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, MemoryError)
BAD_HEADER = (tokenize.TokenError, SyntaxError, TypeError)
"""The errors of a damaged array header, which NumPy parses as Python."""


class Archive(NamedTuple):
    """The contents of a model file, a checkpoint or a record of fingerprints."""

    meta: dict[str, Any]
    """The JSON part, which is empty if the file holds only arrays."""
    arrays: dict[str, Array]


def write_archive(
    path: Path, meta: Mapping[str, Any], arrays: Mapping[str, Array], compressed: bool = False
) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **meta})
    members: dict[str, Any] = {"meta": np.array(text), **arrays}
    with replace_atomically(path) as file:
        (np.savez_compressed if compressed else np.savez)(file, **members)


class OpenArchive(Mapping[str, Array]):
    """Reads an array each time that it is asked for, so that they need not all be held."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive, self._path = archive, path
        self._members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        with _explained(path):
            _require_room(archive, path)
            meta = json.loads(self["meta"].item()) if "meta" in self._members else {}
        self._members.pop("meta", None)
        self.meta = _checked_meta(meta, path)

    def __getitem__(self, name: str) -> Array:
        with _explained(self._path), self._archive.open(self._members[name]) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


@contextmanager
def open_archive(path: Path) -> Iterator[OpenArchive]:
    """Open an archive whose arrays are read one at a time."""
    with _explained(path):
        archive = patiently(lambda: zipfile.ZipFile(path), REPLACING_SECONDS)
    with archive:
        yield OpenArchive(archive, path)


def read_archive(path: Path, with_arrays: bool = True) -> Archive:
    with open_archive(path) as archive:
        return Archive(archive.meta, dict(archive) if with_arrays else {})


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn the errors of reading a damaged archive into one message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}; {REMEDY}", file=path) from error
    except (*DAMAGE, *BAD_HEADER) as error:
        raise InputError(f"is not a whole cnnctl model ({error}); {REMEDY}", file=path) from error


def _checked_meta(meta: Any, path: Path) -> dict[str, Any]:
    if not isinstance(meta, dict) or (meta and "format" not in meta):
        raise InputError(f"is not a cnnctl model; {REMEDY}", file=path)
    if meta and meta.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"has format {meta.get('format')} (from cnnctl {meta.get('version')}), but cnnctl "
            f"{VERSION} reads formats up to {FORMAT}; upgrade cnnctl",
            file=path,
        )
    return meta


def _require_room(archive: zipfile.ZipFile, path: Path) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > SURE_BYTES and size > usable_memory() // 2:
        raise InputError(f"unpacks to {format_bytes(size)}, too much for this machine", file=path)

"""The container of models and checkpoints: an .npz of arrays, with JSON under `meta`."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import replace_atomically
from cnnctl.core.machine import format_bytes, usable_memory
from cnnctl.core.version import VERSION

FORMAT = 2
REMEDY = "use the model.npz that `cnnctl train` wrote"
DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, MemoryError)


class Archive(NamedTuple):
    meta: dict[str, Any]
    """Empty if the file is only arrays."""
    arrays: dict[str, Array]


def write_archive(path: Path, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **meta})
    members: dict[str, Any] = {"meta": np.array(text), **arrays}
    with replace_atomically(path) as file:
        np.savez(file, **members)


def read_archive(path: Path, with_arrays: bool = True) -> Archive:
    try:
        with zipfile.ZipFile(path) as archive:
            _require_room(archive, path)
            names = [name for name in archive.namelist() if with_arrays or name == "meta.npy"]
            arrays = dict(_read_member(archive, name) for name in names)
        meta = json.loads(arrays.pop("meta").item()) if "meta" in arrays else {}
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}; {REMEDY}", file=path) from error
    except (*DAMAGE, TypeError) as error:
        raise InputError(f"is not a whole cnnctl model ({error}); {REMEDY}", file=path) from error
    if not isinstance(meta, dict) or (meta and "format" not in meta):
        raise InputError(f"is not a cnnctl model; {REMEDY}", file=path)
    if meta and meta.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"has format {meta.get('format')} (from cnnctl {meta.get('version')}), but cnnctl "
            f"{VERSION} reads formats up to {FORMAT}; upgrade cnnctl",
            file=path,
        )
    return Archive(meta, arrays)


def _require_room(archive: zipfile.ZipFile, path: Path) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > usable_memory() // 2:
        raise InputError(f"unpacks to {format_bytes(size)}, too much for this machine", file=path)


def _read_member(archive: zipfile.ZipFile, name: str) -> tuple[str, Array]:
    with archive.open(name) as member:
        return name.removesuffix(".npy"), np.lib.format.read_array(member, allow_pickle=False)

"""Writing files so that a crash or a full disk never leaves half of one."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cnnctl.core.errors import InputError, RunError

CACHE_LIFE_SECONDS = 30 * 24 * 3600
"""How long an unused file stays in a cache."""
ABANDONED_SECONDS = 3600
"""A half-written file that has not grown for this long is of a run that was killed."""


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and on the disk."""
    # Not the process number, which runs in two containers or on two machines may share.
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot be written: {error.strerror or error}", file=path) from error
    finally:
        partial.unlink(missing_ok=True)


def cache_folder(configured: str | None) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(configured) if configured else Path(home) / "cnnctl"


def sweep_cache(folder: Path, suffix: str) -> dict[Path, os.stat_result]:
    """Remove the entries that are long unused or were never finished, and give the whole ones left.

    An entry's name is two hashes and the suffix, so no file of the user's is taken for one.
    """
    entries = {}
    for path in folder.glob(f"*{'[0-9a-f]' * 16}-{'[0-9a-f]' * 16}{suffix}*"):
        with suppress(OSError):  # another run may be sweeping too
            status, is_whole = path.stat(), path.suffix == suffix
            life = CACHE_LIFE_SECONDS if is_whole else ABANDONED_SECONDS
            if time.time() - status.st_mtime > life:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
            elif is_whole:
                entries[path] = status
    return entries


def make_folder(folder: Path) -> None:
    """The one that `-o` names, or one inside it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot be made a folder: {error.strerror}; choose another with -o"
        raise InputError(message, file=folder) from error


def check_output_path(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"found {path}; name a {' or '.join(suffixes)} file", place="--output")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist", place="--output")

"""Writing files so that a crash or a full disk never leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cnnctl.core.errors import InputError, RunError

CACHE_LIFE_SECONDS = 30 * 24 * 3600
"""How long an unused file stays in a cache."""


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot be written: {error.strerror or error}", file=path) from error
    finally:
        partial.unlink(missing_ok=True)


def check_output_path(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"found {path}; name a {' or '.join(suffixes)} file", place="--output")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist", place="--output")

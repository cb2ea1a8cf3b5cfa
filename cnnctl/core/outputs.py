"""Writes the files that a user names with `-o`, never replacing one that the user has edited.

For each file that it writes, cnnctl leaves an empty record in its cache, named by a hash of the
output's name and content. So nothing clutters the user's folders, and a project can move. A file
with no record, as after the cache is cleared, counts as the user's own.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cnnctl.core.errors import HeldError, InputError
from cnnctl.core.files import (
    CLOSE_IT,
    allowed_name,
    cache_folder,
    clear_partials,
    patiently,
    replace_atomically,
)

RECORDS = "written"


def check_output_path(path: Path, *suffixes: str) -> None:
    """Refuse, before any long work, a file that `write_output` could not or would not write."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"found {path}; name a {' or '.join(suffixes)} file", place="--output")
    if allowed_name(path.name) != path.name:  # Text after a `:` would name a hidden stream.
        raise InputError(f"Windows allows no file to be named {path.name}", place="--output")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist", place="--output")
    try:
        # This changes nothing, but fails now if another program holds the file open.
        patiently(lambda: path.rename(path))
    except PermissionError as error:
        raise HeldError(f"cannot be written: {error.strerror}; {CLOSE_IT}", file=path) from error
    except OSError:
        pass
    require_replaceable(path)


def is_written(path: Path) -> bool:
    """Return whether a file holds what cnnctl wrote under its name."""
    try:
        return _record_of(path).exists()
    except OSError:
        return False


def require_replaceable(path: Path) -> None:
    """Refuse a file that holds anything but what cnnctl wrote under its name."""
    if not os.path.lexists(path):
        return
    with suppress(OSError):  # A file that cannot be read counts as the user's.
        if not path.stat().st_size or is_written(path):
            return
    raise InputError(
        "is not replaced, since it has been edited or cnnctl has no record of writing it; "
        "delete it, or write elsewhere with -o",
        file=path,
    )


@contextmanager
def write_output(path: Path, or_beside: bool = False) -> Iterator[BinaryIO]:
    """Replace a file atomically, unless the user has edited it, even while the work ran."""
    clear_partials(path.parent, [path.name])
    with replace_atomically(path, or_beside) as file:
        yield file
        require_replaceable(path)
        file.flush()
        # Recording before the move means that a kill cannot leave an output without its record.
        record_output(path, Path(file.name))


def record_output(path: Path, content: Path | None = None) -> None:
    """Record that cnnctl wrote `path`, whose bytes may still be in the file `content`."""
    with suppress(OSError):  # An unwritable cache is no reason to lose the output.
        record = _record_of(path, content)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def _record_of(path: Path, content: Path | None = None) -> Path:
    with (content or path).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(os.fsencode(path.name))
    return cache_folder(None) / RECORDS / digest.hexdigest()

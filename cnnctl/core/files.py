"""Writes files so that a crash or a full disk never leaves half of one."""

import itertools
import os
import re
import time
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from cnnctl.core.errors import HeldError, InputError, RunError

Result = TypeVar("Result")
ABANDONED_SECONDS = 3600
"""A half-written file that has not grown for this long was left by a killed run."""
PATIENCE_SECONDS = 5.0
RETRY_SECONDS = 0.02
FORBIDDEN_ON_WINDOWS = re.compile(
    r'(?i)[<>:"/\\|?*\x00-\x1f]|[. ]$'
    r"|^(?=(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³]) *(\.|$))"
)
"""Matches a forbidden character, a final dot or space, or the start of a device's name."""
CLOSE_IT = "close any program that has it open"


@contextmanager
def replace_atomically(path: Path, or_beside: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and on the disk.

    If another program holds `path` open, `or_beside` keeps the new file under another name, which
    the error gives.
    """
    # The mark is random, since runs on two machines may have the same process number.
    mark = os.urandom(4).hex()
    partial = path.with_name(f".{path.name}.{mark}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        move_patiently(partial, path)
    except OSError as error:
        message, advice = f"cannot be written: {error.strerror or error}", CLOSE_IT
        if not (isinstance(error, PermissionError) and error.filename2):
            raise RunError(message, file=path) from error
        if or_beside:
            with suppress(OSError):
                kept = partial.rename(path.with_stem(f"{path.stem}-{mark}"))
                advice = f"another program may have it open, so the new one is {kept}"
        raise HeldError(f"{message}; {advice}", file=path) from error
    finally:
        with suppress(OSError):  # If the name was invalid, removing it fails too.
            partial.unlink()


def clear_partials(folder: Path, names: Collection[str] = ()) -> None:
    """Remove the half-written files that killed commands left behind.

    Partial copies of the files in `names`, which the caller is about to write, are removed at once.
    Others may belong to a running command, so they are removed only when long abandoned.
    """
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}.partial"):
        name = path.name[1:].rsplit(".", 2)[0]
        with suppress(OSError):
            if name in names or time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                path.unlink()


def move_patiently(source: Path, target: Path) -> None:
    patiently(lambda: source.replace(target))


def patiently(action: Callable[[], Result], seconds: float | None = None) -> Result:
    """Retry an action for a few seconds while it raises `PermissionError`.

    Windows cannot move or replace an open file, and virus scanners open every new file.
    """
    deadline = time.monotonic() + (seconds or PATIENCE_SECONDS)
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(RETRY_SECONDS)
    return action()


def folded(name: str | Path) -> str:
    """Return a name as many disks compare it, ignoring case and how accents are encoded."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def numbered(name: str) -> Iterator[str]:
    """Yield a name, and then `name-2`, `name-3` and so on, for finding one that is free."""
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def allowed_name(name: str) -> str:
    """Return a file's name with `_` in place of whatever this system forbids in one."""
    return FORBIDDEN_ON_WINDOWS.sub("_", name) if os.name == "nt" else name


def cache_folder(configured: str | None) -> Path:
    """Return the configured cache folder, or else the user's default one."""
    if configured:
        return Path(configured)
    if home := os.environ.get("XDG_CACHE_HOME"):  # We honour it on every system.
        return Path(home, "cnnctl")
    from platformdirs import user_cache_path

    return user_cache_path("cnnctl", appauthor=False)


def make_folder(folder: Path) -> None:
    """Create an output folder, and advise another `-o` if that fails."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot be made a folder: {error.strerror}; choose another with -o"
        raise InputError(message, file=folder) from error

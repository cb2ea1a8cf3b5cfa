"""Each failure becomes one message and an exit code."""

import errno
import os
import stat
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from cnnctl.core.errors import CnnctlError, InputError

CTRL_C = 130


def say(text: str) -> None:
    """Write a line to stderr. A closed stderr is ignored, so that it cannot end a run."""
    try:
        click.echo(text, err=True)
    except OSError:
        # Ctrl-C may have ended `tee` too. Unless stderr is replaced, the flush at exit fails again.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def as_given(text: str) -> str:
    """Rewrite the paths of files that were unpacked from a zip as paths into that zip."""
    if ".unpacked" not in text:  # This spares most messages the import.
        return text
    from cnnctl.data.archives import naming_archives

    return naming_archives(text)


@contextmanager
def ending_on_closed_pipe() -> Iterator[None]:
    """Turn Windows' error for a closed pipe into the one on which click ends quietly."""
    try:
        yield
    except OSError as failure:
        may_be = os.name == "nt" and failure.errno == errno.EINVAL and not failure.filename
        if may_be and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            raise BrokenPipeError(errno.EPIPE, "nobody reads the output") from failure
        raise


def report_failure(failure: BaseException, prefix: str = "") -> int:
    """Print a failure's message, and return its exit code."""
    if isinstance(failure, KeyboardInterrupt):
        message = str(failure) or "Interrupted."
    elif isinstance(failure, CnnctlError):
        message = f"Error: {failure}"
    elif isinstance(failure, MemoryError):
        message = "Error: out of memory; use a smaller batch or network, or close other programs"
    elif isinstance(failure, OSError):
        name = f"{failure.filename}: " if failure.filename else ""
        message = f"Error: {name}{failure.strerror or failure}"
    else:
        # This is a bug in cnnctl, so the traceback is the message.
        message = "".join(traceback.format_exception(failure))
    say(prefix + as_given(message))
    return exit_code(failure)


def report_unreadable(failures: Sequence[Exception], summary: str) -> None:
    """Print why each unreadable input failed, and then end the command with their number."""
    for failure in failures:
        report_failure(failure)
    if failures:
        raise InputError(f"{len(failures):,} {summary}")


def exit_code(failure: BaseException) -> int:
    return getattr(failure, "exit_code", CTRL_C if isinstance(failure, KeyboardInterrupt) else 1)

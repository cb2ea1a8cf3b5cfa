"""Each failure becomes one message and an exit code."""

import errno
import os
import stat
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from cnnctl.core.errors import CnnctlError

CTRL_C = 130


def say(text: str) -> None:
    """Write a line to stderr. That nobody reads it any more is no reason to lose a run."""
    try:
        click.echo(text, err=True)
    except OSError:
        # As when Ctrl-C has ended `tee` too. Python would fail again on flushing at exit.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def as_given(text: str) -> str:
    """With the paths that the user knows, where they lead into an unpacked zip."""
    if ".unpacked" not in text:  # which spares most messages the import
        return text
    from cnnctl.data.archives import naming_archives

    return naming_archives(text)


@contextmanager
def ending_on_closed_pipe() -> Iterator[None]:
    """click ends quietly after `| head`, but Windows calls a closed pipe an invalid argument."""
    try:
        yield
    except OSError as failure:
        may_be = os.name == "nt" and failure.errno == errno.EINVAL and not failure.filename
        if may_be and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            raise BrokenPipeError(errno.EPIPE, "nobody reads the output") from failure
        raise


def report_failure(failure: BaseException, prefix: str = "") -> int:
    """Print the message and return the code."""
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
        # A fault of cnnctl's own, where the traceback is the message.
        message = "".join(traceback.format_exception(failure))
    say(prefix + as_given(message))
    return exit_code(failure)


def exit_code(failure: BaseException) -> int:
    return getattr(failure, "exit_code", CTRL_C if isinstance(failure, KeyboardInterrupt) else 1)

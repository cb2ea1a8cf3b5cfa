"""The `cnnctl` command."""

import atexit
import errno
import gc
import io
import os
import sys
from typing import Any

import click

from cnnctl.cli.audit import audit
from cnnctl.cli.check import check
from cnnctl.cli.compare import compare
from cnnctl.cli.evaluate import evaluate
from cnnctl.cli.explain import explain
from cnnctl.cli.export import export
from cnnctl.cli.failures import is_closed_pipe, report_failure
from cnnctl.cli.init import init
from cnnctl.cli.predict import predict
from cnnctl.cli.profile import profile
from cnnctl.cli.schema import schema
from cnnctl.cli.serve import serve
from cnnctl.cli.summary import summary
from cnnctl.cli.train import train
from cnnctl.cli.tune import tune
from cnnctl.core.errors import CnnctlError
from cnnctl.core.version import VERSION
from cnnctl.training.interrupts import unwinding_on_sigterm

COMMANDS = (
    *(init, audit, train, tune, evaluate, compare),
    *(predict, explain, serve, export, summary, profile, check, schema),
)
BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with unwinding_on_sigterm():
                return super().invoke(ctx)
        except click.UsageError as failure:
            from cnnctl.cli.launch import leave_to_first_rank

            leave_to_first_rank(failure.exit_code)
            raise
        except (CnnctlError, KeyboardInterrupt, MemoryError, OSError) as failure:
            if is_closed_pipe(failure):  # as from `| head`, which click ends quietly
                raise BrokenPipeError(errno.EPIPE, "nobody reads the output") from failure
            sys.exit(report_failure(failure))


@click.group(
    cls=Commands,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="cnnctl")
def main() -> None:
    """Train convolutional networks from a JSON config, and predict with them."""
    # Before NumPy is imported: its idle BLAS threads would spin on the cores that ours need.
    for name in BLAS_THREADS:
        os.environ.setdefault(name, "1")
    # Imports make many objects and no garbage, and what is left at the end needs no collecting.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe on Windows would get an old code page, while predictions are always UTF-8.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")

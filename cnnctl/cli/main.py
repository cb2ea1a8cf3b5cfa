"""The `cnnctl` command."""

import atexit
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
from cnnctl.cli.failures import ending_on_closed_pipe, report_failure
from cnnctl.cli.init import init
from cnnctl.cli.label import label
from cnnctl.cli.predict import predict
from cnnctl.cli.profile import profile
from cnnctl.cli.quantize import quantize
from cnnctl.cli.schema import schema
from cnnctl.cli.serve import serve
from cnnctl.cli.summary import summary
from cnnctl.cli.train import train
from cnnctl.cli.tune import tune
from cnnctl.core.errors import CnnctlError
from cnnctl.core.version import VERSION
from cnnctl.training.interrupts import unwinding_on_sigterm

COMMANDS = (
    *(label, init, audit, train, tune, evaluate, compare),
    *(predict, explain, serve, quantize, export, summary, profile, check, schema),
)
BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Commands(click.Group):
    """The group of all commands. It turns each expected failure into a message and exit code."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows, click would take `img[1].png` for `img1.png`, and `$$` or `%%` for one sign.
        options["windows_expand_args"] = False
        return super().main(*arguments, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with ending_on_closed_pipe():  # The help text may be piped too.
            return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with ending_on_closed_pipe(), unwinding_on_sigterm():
                return super().invoke(ctx)
        except click.UsageError as failure:
            from cnnctl.cli.launch import leave_to_first_rank

            leave_to_first_rank(failure.exit_code)
            raise
        except BrokenPipeError:
            raise
        except (CnnctlError, KeyboardInterrupt, MemoryError, OSError) as failure:
            sys.exit(report_failure(failure))


@click.group(
    cls=Commands,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="cnnctl")
def main() -> None:
    """Train convolutional networks from a JSON config, and predict with them."""
    # This must precede NumPy's import, or its idle BLAS threads spin on the cores that ours need.
    for name in BLAS_THREADS:
        os.environ.setdefault(name, "1")
    # The hub's cache works without links, which Windows allows few users to make.
    os.environ.setdefault("HF_HUB_DISABLE_SYMLINKS_WARNING", "1")
    # Pydantic would search every installed package for plugins, which slows the start.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports make many objects and no garbage, and what is left at the end needs no collecting.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe on Windows would get an old code page and CRLF, unlike predictions.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace", newline="\n")

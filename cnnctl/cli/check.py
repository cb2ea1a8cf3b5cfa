"""`cnnctl check`."""

from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, print_result, set_option
from cnnctl.core.errors import RunError


@click.command()
@click.argument("config", type=PATH)
@set_option
@backend_options
@json_option
def check(
    config: Path, overrides: tuple[str, ...], backend: str, threads: int | None, as_json: bool
) -> None:
    """Check that a config's network is computed correctly on this machine.

    Gradients are compared with finite differences, and the fast back end with a plain one.
    """
    from cnnctl.api import check as job
    from cnnctl.cli.console import Console
    from cnnctl.config.source import read_config
    from cnnctl.reporting.networks import format_check

    source = read_config(config, overrides)
    with Console() as console, source.blamed():
        report = job.check(source.config, console.backend(backend, threads), console)
    print_result(report, as_json, format_check)
    if not report["passed"]:
        raise RunError("cnnctl computes this network wrongly; please report it", file=config)

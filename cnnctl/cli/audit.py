"""`cnnctl audit`."""

from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, print_result, set_option


@click.command()
@click.argument("config", type=PATH)
@click.option(
    "-o",
    "--output",
    "--out",
    type=PATH,
    metavar="DIR",
    help="The folder for audit.html and audit.csv.  [default: audits/<config>]",
)
@set_option
@backend_options
@json_option
def audit(
    config: Path,
    output: Path | None,
    overrides: tuple[str, ...],
    backend: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Find wrong labels, copies and odd samples before training.

    It looks at every part of the config's data, and changes none of it.
    """
    from cnnctl.api.audit import run_audit
    from cnnctl.auditing.summary import format_audit
    from cnnctl.cli.console import Console
    from cnnctl.config.source import read_config

    source = read_config(config, overrides)
    with Console() as console:
        result = run_audit(source, output, console.backend(backend, threads), console)
    print_result(result, as_json, format_audit)

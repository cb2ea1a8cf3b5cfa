"""`cnnctl tune`."""

import time
from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, print_result, set_option


@click.command()
@click.argument("config", type=PATH)
@click.option(
    "--minutes",
    type=float,
    default=10,
    metavar="N",
    help="How long to search at most; 0.5 is half a minute.  [default: 10]",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="tuned.json",
    metavar="FILE",
    help="The config to write.  [default: tuned.json]",
)
@set_option
@backend_options
@json_option
def tune(
    config: Path,
    minutes: float,
    output: Path,
    overrides: tuple[str, ...],
    backend: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Search for better training settings, and write them as a new config.

    It never looks at the test part. Ctrl-C stops it and keeps the best config so far, and the same
    command continues the search.
    """
    started = time.monotonic()
    from dataclasses import asdict

    from cnnctl.api.tune import tune_source
    from cnnctl.cli.console import Console
    from cnnctl.config.source import read_config
    from cnnctl.reporting.tuning import format_tuning

    with Console() as console:
        source = read_config(config, overrides)
        chosen = console.backend(backend, threads, source.config.training.precision)
        engine = chosen.with_precision("float32")
        result = tune_source(source, output, minutes, engine, console, started)
    print_result(asdict(result), as_json, format_tuning)

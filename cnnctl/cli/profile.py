"""`cnnctl profile`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cnnctl.cli.options import (
    PATH,
    backend_options,
    json_option,
    precision_option,
    print_result,
    set_option,
)

if TYPE_CHECKING:
    from cnnctl.program.precision import Precision


@click.command()
@click.argument("config", type=PATH)
@click.option(
    "--sort",
    type=click.Choice(["order", "time", "name"]),
    default="order",
    show_default=True,
    help="The order of the rows.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=1.0,
    show_default=True,
    help="About how long to time steps for.",
)
@click.option(
    "--simulate",
    is_flag=True,
    help="Project the times on as many cores as --threads, from tasks timed on one. "
    "It leaves out that real cores share the memory's bandwidth.",
)
@set_option
@precision_option
@backend_options
@json_option
def profile(
    config: Path,
    sort: str,
    seconds: float,
    simulate: bool,
    overrides: tuple[str, ...],
    precision: "Precision | None",
    backend: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time real training steps, layer by layer.

    A config without data is timed on random inputs. Nothing is written. GFLOP/s counts the work
    of a direct convolution, so a faster method can pass 100% of the peak. Layers that run as one
    are timed under the first of them.
    """
    from cnnctl.api import profile as job
    from cnnctl.cli.console import Console
    from cnnctl.config.source import read_config
    from cnnctl.data.labels import natural_key
    from cnnctl.reporting.networks import format_profile

    asked = [f"training.precision={precision}"] if precision else []
    source = read_config(config, [*overrides, *asked])
    with Console() as console, source.blamed():
        chosen = console.backend(backend, threads, source.config.training.precision)
        report = (job.simulate if simulate else job.profile)(
            source.config, chosen, console, seconds
        )
    if sort == "time":
        report["layers"].sort(key=lambda row: -row["total_ms"])
    elif sort == "name":
        report["layers"].sort(key=lambda row: natural_key(row["name"]))
    print_result(report, as_json, format_profile)

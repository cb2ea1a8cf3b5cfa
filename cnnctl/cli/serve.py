"""`cnnctl serve`."""

import gc
import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cnnctl.cli.options import PATH, model_options, parse_size, port_option

if TYPE_CHECKING:
    from cnnctl.program.precision import Precision

OBJECTS_BETWEEN_COLLECTIONS = 2000


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen; 0.0.0.0 lets other machines in.",
)
@port_option
@click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="NAME",
    help="A host name to answer to besides localhost, as behind a proxy. Repeatable.",
)
@click.option(
    "--max-body",
    type=parse_size,
    metavar="SIZE",
    default="64MB",
    show_default=True,
    help="The largest request to accept.",
)
@model_options
def serve(
    model: Path,
    host: str,
    port: int,
    allow_hosts: tuple[str, ...],
    max_body: int,
    threshold: float | None,
    tta: bool,
    precision: "Precision | None",
    backend: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Answer predictions over HTTP, with a page to try the model on.

    Prints its address, and runs until Ctrl-C. POST /predict takes a picture as the body, several
    as a form, or JSON {"inputs": [...]}.
    """
    from cnnctl.api.serve import start_server
    from cnnctl.cli.console import Console

    console = Console()
    engine = console.backend(backend, threads, precision)
    server = start_server(model, host, port, allow_hosts, max_body, engine, tta, threshold, console)
    # Unlike the other commands, a server runs long enough to need regular garbage collection.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)

    def announce() -> None:
        console.status(f"Serving {model} at {server.url}; open that in a browser. Ctrl-C stops it.")
        click.echo(json.dumps({"url": server.url}) if as_json else server.url)

    server.wait(announce)

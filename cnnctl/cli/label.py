"""`cnnctl label`."""

import json
from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, port_option


@click.command()
@click.argument("data", type=PATH)
@click.option("--classes", default="", metavar="A,B", help="Classes to offer from the start.")
@click.option(
    "-o",
    "--output",
    "--out",
    type=PATH,
    default="labels.csv",
    show_default=True,
    metavar="FILE",
    help="The manifest that the labels go to. If it exists, labelling continues it.",
)
@port_option
@backend_options
@json_option
def label(
    data: Path,
    classes: str,
    output: Path,
    port: int,
    backend: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Label a folder of pictures on a page that learns as you go.

    DATA is that folder, or a config whose labels are to be reviewed. Prints the page's address,
    and runs until Ctrl-C. Each label is saved at once, for `cnnctl init labels.csv`, and no
    picture is moved or changed.

    A script can GET /queue?count=N and /items, and POST {"labels": {"a.jpg": "cat"}} to /labels.
    """
    from cnnctl.api.label import start_labelling
    from cnnctl.cli.console import Console

    names = [name for name in classes.split(",") if name]
    with Console() as console:
        engine = console.backend(backend, threads)
        server = start_labelling(data, output, names, port, engine, console)

    def announce() -> None:
        console.status(f"Labels are saved as you go. Afterwards: cnnctl init {output}")
        click.echo(json.dumps({"url": server.url}) if as_json else server.url)

    server.wait(announce)

"""`cnnctl explain`."""

import csv
import sys
from pathlib import Path

import click

from cnnctl.cli.failures import report_unreadable
from cnnctl.cli.options import PATH, backend_options, json_option, print_result, with_wildcards


@click.command()
@click.argument("model", type=PATH)
@click.argument("images", type=PATH, nargs=-1, callback=with_wildcards, metavar="[IMAGE...|TABLE]")
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="explanations",
    show_default=True,
    metavar="DIR",
    help="The folder to write the pictures to.",
)
@click.option(
    "--class",
    "label",
    metavar="LABEL",
    help="The class or target to explain.  [default: the predicted class]",
)
@click.option(
    "--layer",
    metavar="NAME",
    help="The layer to look at, as `cnnctl summary` names it. An earlier one shows finer detail.  "
    "[default: the last that gives a map]",
)
@backend_options
@json_option
def explain(
    model: Path,
    images: tuple[Path, ...],
    output: Path,
    label: str | None,
    layer: str | None,
    backend: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Show what the model's answers rest on: parts of images, or a table's columns.

    Yellow marks what speaks most for the class, by Grad-CAM, or what an anomaly detector finds
    most unusual. A model that segments shows its mask, and a detector its boxes. Prints a CSV row
    for each picture that it writes.

    For a model of a table, prints each column's importance: how much the loss rises when that
    column is shuffled, on the rows of TABLE that were not trained on, or on the run's test part.
    """
    from cnnctl.api.explain import run_explain
    from cnnctl.cli.console import Console
    from cnnctl.data.tables.csv_writer import without_formula

    with Console() as console:
        engine = console.backend(backend, threads)
        explained = run_explain(model, images, output, label, layer, engine, console)
    if as_json:
        print_result(explained.result, as_json, str)
    else:
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(explained.header)
        for row in explained.rows:
            cells = (row[name] for name in explained.header)
            table.writerow(
                f"{cell:.7g}" if isinstance(cell, float) else without_formula(str(cell))
                for cell in cells
            )
    report_unreadable(explained.failures, "of the images could not be read")

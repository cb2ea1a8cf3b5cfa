"""`cnnctl explain`."""

import csv
import sys
from pathlib import Path
from typing import Any

import click

from cnnctl.cli.failures import report_unreadable
from cnnctl.cli.options import PATH, backend_options, json_option, print_result, with_wildcards
from cnnctl.core.errors import InputError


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
    help="The folder for the pictures.",
)
@click.option(
    "--class", "label", metavar="LABEL", help="The class or target.  [default: the predicted class]"
)
@click.option(
    "--layer", metavar="NAME", help="The map to look at, as in layers.4.  [default: the last]"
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
    most unusual. A segmenter shows its mask. Prints a CSV row for each picture that it writes.

    For a model of a table, prints each column's importance: how much the loss rises when that
    column is shuffled, on the rows of TABLE that were not trained on, or on the run's test part.
    """
    from cnnctl.api.explain import open_images, write_explanations
    from cnnctl.api.importance import has_columns, importances
    from cnnctl.cli.console import Console
    from cnnctl.runs.model_file import load_model
    from cnnctl.runs.provenance import read_provenance
    from cnnctl.tasks import task_of

    loaded = load_model(model)
    if has_columns(loaded.spec):
        if images[1:] or label or layer:
            raise InputError("a model of a table takes one TABLE, and no --class or --layer")
        with Console() as console:
            engine, table = console.backend(backend, threads), next(iter(images), None)
            ranked = importances(loaded, read_provenance(model), table, engine, console)
        ranks = [{"column": name, "importance": value} for name, value in ranked.items()]
        _print_rows({"columns": ranks}, ranks, ["column", "importance"], as_json)
        return
    if not images:
        raise click.UsageError("Missing argument 'IMAGE...'.")
    rows = []
    with Console() as console:
        engine = console.backend(backend, threads)
        explainer = task_of(loaded.spec).explainer(loaded, engine, layer)
        chosen = explainer.chosen_output(label, "--class")
        stream = open_images(loaded.spec, images, console)
        console.notice(f"Looking at {explainer.layer}, a map of {list(explainer.shape[:2])}.")
        for row in write_explanations(loaded, engine, explainer, chosen, stream, output):
            rows.append(row)
            console.progress("Explaining", len(rows), stream.total or 0)
    result = {"layer": explainer.layer, "explanations": rows}
    _print_rows(result, rows, ["input", *explainer.columns, "output"], as_json)
    report_unreadable(stream.failures, "of the images could not be read")


def _print_rows(
    result: dict[str, Any], rows: list[dict[str, Any]], columns: list[str], as_json: bool
) -> None:
    """Print the whole result as JSON, or else its rows as CSV."""
    from cnnctl.data.tables.csv_writer import without_formula

    if as_json:
        print_result(result, as_json, str)
    else:
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(columns)
        for row in rows:
            cells = (row[name] for name in columns)
            table.writerow(
                f"{cell:.7g}" if isinstance(cell, float) else without_formula(str(cell))
                for cell in cells
            )

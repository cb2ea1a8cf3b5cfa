"""`cnnctl explain`."""

import csv
import sys
from pathlib import Path

import click

from cnnctl.cli.failures import report_unreadable
from cnnctl.cli.options import PATH, backend_options, json_option, print_result, with_wildcards


@click.command()
@click.argument("model", type=PATH)
@click.argument(
    "images", type=PATH, nargs=-1, callback=with_wildcards, required=True, metavar="IMAGE..."
)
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
    """Draw over images what the model's answer rests on.

    Yellow marks what speaks most for the class, by Grad-CAM, or what an anomaly detector finds
    most unusual. A segmenter shows its mask. Prints a CSV row for each picture that it writes.
    """
    from cnnctl.api.explain import open_images, write_explanations
    from cnnctl.cli.console import Console
    from cnnctl.data.tables.csv_writer import without_formula
    from cnnctl.runs.model_file import load_model
    from cnnctl.tasks import task_of

    loaded = load_model(model)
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
    if as_json:
        print_result({"layer": explainer.layer, "explanations": rows}, as_json, str)
    else:
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(columns := ["input", *explainer.columns, "output"])
        for row in rows:
            cells = (row[name] for name in columns)
            table.writerow(
                f"{cell:.7g}" if isinstance(cell, float) else without_formula(str(cell))
                for cell in cells
            )
    report_unreadable(stream.failures, "of the images could not be read")

"""`cnnctl explain`."""

import csv
import sys
from pathlib import Path

import click

from cnnctl.cli.failures import report_failure
from cnnctl.cli.options import PATH, backend_options, json_option, print_result, with_wildcards
from cnnctl.core.errors import InputError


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
    """Draw heat maps over images, or folders of images.

    Yellow marks what speaks most for the class, by Grad-CAM, or what an anomaly detector finds
    oddest. Prints CSV, a row for each picture written.
    """
    from cnnctl.api.explain import AnomalyExplainer, Explainer, open_images
    from cnnctl.cli.console import Console
    from cnnctl.data.tables.csv_writer import without_formula
    from cnnctl.figures.tables import printable
    from cnnctl.runs.model_file import load_model
    from cnnctl.tasks import task_of

    loaded, explanations = load_model(model), []
    with Console() as console:
        kind = Explainer if task_of(loaded.spec).has_gradients else AnomalyExplainer
        explainer = kind(loaded, console.backend(backend, threads), label, layer)
        stream = open_images(loaded.spec, images, console)
        console.notice(f"Looking at {explainer.layer}, a map of {list(explainer.shape[:2])}.")
        for each in explainer.explain(stream, output):
            explanations.append(each)
            console.progress("Explaining", len(explanations), stream.total or 0)
            if each.remark:
                console.notice(printable(each.remark))
    if as_json:
        rows = [each._asdict() for each in explanations]
        print_result({"layer": explainer.layer, "explanations": rows}, as_json, str)
    else:
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(explainer.columns)
        for each in explanations:
            cells = each[: len(explainer.columns)]
            table.writerow(
                [f"{c:.7g}" if isinstance(c, float) else without_formula(str(c)) for c in cells]
            )
    for failure in stream.failures:
        report_failure(failure)
    if stream.failures:
        raise InputError(f"{len(stream.failures):,} of the images could not be read")

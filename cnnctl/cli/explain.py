"""`cnnctl explain`."""

import csv
import sys
from pathlib import Path

import click

from cnnctl.cli.failures import report_failure
from cnnctl.cli.options import PATH, backend_options, json_option, print_result
from cnnctl.core.errors import InputError


@click.command()
@click.argument("model", type=PATH)
@click.argument("images", type=PATH, nargs=-1, required=True, metavar="IMAGE...")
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
    """Draw Grad-CAM heat maps over images, or folders of images.

    Yellow marks what speaks most for the class. Prints CSV, a row for each picture written.
    """
    from cnnctl.cli.console import Console
    from cnnctl.commands.answer_files import as_text
    from cnnctl.commands.explain import Explainer
    from cnnctl.model.file import load_model
    from cnnctl.reporting.tables import printable

    loaded, explanations = load_model(model), []
    with Console() as console:
        explainer = Explainer(loaded, console.backend(backend, threads), label, layer)
        stream, grad_cam = explainer.open(images, console), explainer.grad_cam
        console.notice(f"Looking at {grad_cam.layer}, a map of {list(grad_cam.shape[:2])}.")
        for each in explainer.explain(stream, output):
            explanations.append(each)
            console.progress("Explaining", len(explanations), stream.total or 0)
            if each.is_blank:
                console.notice(printable(f"{each.input}: no part of it speaks for {each.label}."))
    if as_json:
        rows = [each._asdict() for each in explanations]
        print_result({"layer": grad_cam.layer, "explanations": rows}, as_json, str)
    else:
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(["input", "label", "confidence", "output"])
        for name, chosen, confidence, path, _ in explanations:
            table.writerow([*map(as_text, (name, chosen)), f"{confidence:.7g}", as_text(str(path))])
    for failure in stream.failures:
        report_failure(failure)
    if stream.failures:
        raise InputError(f"{len(stream.failures):,} of the images could not be read")

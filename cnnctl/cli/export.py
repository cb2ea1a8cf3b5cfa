"""`cnnctl export`."""

from pathlib import Path

import click

from cnnctl.cli.options import PATH, json_option, print_result, threshold_option


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "-o", "--output", type=PATH, default="model.onnx", show_default=True, help="The file to write."
)
@threshold_option
@json_option
def export(model: Path, output: Path, threshold: float | None, as_json: bool) -> None:
    """Write a model as an ONNX file, which other programs can run.

    MODEL is a run folder or a model file. The graph takes any number of samples, channels last and
    in their stored units, and normalises them itself. Class names and the resize rule are in its
    metadata. A classifier with a threshold also gives `label`.
    """
    from cnnctl.api import export as job
    from cnnctl.reporting.networks import format_export

    print_result(job.export(model, output, threshold=threshold), as_json, format_export)

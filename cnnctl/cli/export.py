"""`cnnctl export`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from cnnctl.cli.options import PATH, json_option, print_result, threshold_option

MAX_SHOWN = 200
"""Of the characters of a metadata entry."""


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "-o", "--output", type=PATH, default="model.onnx", show_default=True, help="The file to write."
)
@threshold_option
@json_option
def export(model: Path, output: Path, threshold: float | None, as_json: bool) -> None:
    """Write a model as ONNX, normalisation included.

    The graph takes any number of samples, channels last and in their stored units. Class names
    and the resize rule are in its metadata. A classifier with a threshold also gives `label`.
    """
    from cnnctl.api import export as job
    from cnnctl.runs.model_file import load_model

    print_result(job.export(load_model(model, threshold), output), as_json, _format_result)


def _format_result(result: Mapping[str, Any]) -> str:
    from cnnctl.core.machine import format_bytes
    from cnnctl.figures.tables import format_table, printable

    takes, gives = (", ".join(map(str, result[key])) for key in ("input_shape", "output_shape"))
    label = ", and the label by its threshold" if "label" in result["outputs"] else ""
    rows = [
        [f"  {key}", text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}..."]
        for key, text in result["metadata"].items()
        if key != "backbones"
    ]
    summary = (
        f"Wrote {result['output']} ({format_bytes(result['bytes'])}): "
        f"{result['input_dtype']} input [batch, {takes}] to float32 output [batch, {gives}]{label}"
    )
    terms = [printable(f"Built on {name}: {text}") for name, text in result["backbones"].items()]
    return "\n".join([summary, format_table(rows, left=(0, 1)), *terms])

"""`cnnctl evaluate`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cnnctl.cli.options import PATH, model_options, print_result, table_options

if TYPE_CHECKING:
    from cnnctl.program.precision import Precision


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH, required=False)
@click.option(
    "--targets",
    "--masks",
    "--boxes",
    type=PATH,
    help="The true targets, masks or boxes, if DATA holds only inputs.",
)
@table_options
@model_options
def evaluate(
    model: Path,
    data: Path | None,
    targets: Path | None,
    threshold: float | None,
    tta: bool,
    precision: "Precision | None",
    backend: str,
    threads: int | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Score a model on labelled data.

    MODEL is a run folder or a model file. If DATA has a test part, only that is scored. Without
    DATA, it scores the samples that the run kept out of training.
    """
    from cnnctl.api import evaluate as job
    from cnnctl.cli.console import Console
    from cnnctl.reporting.scores import format_evaluation
    from cnnctl.runs.model_file import load_model
    from cnnctl.runs.provenance import read_provenance
    from cnnctl.tasks import task_of

    loaded = load_model(model, threshold)
    with Console() as console:
        chosen = console.backend(backend, threads, precision)
        scores = job.evaluate(
            loaded, read_provenance(model), data, targets, chosen, console, tta, reading
        )
    format_text = partial(format_evaluation, task_of(loaded.spec).report())
    print_result(scores | {"backend": chosen.name}, as_json, format_text)

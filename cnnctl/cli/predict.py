"""`cnnctl predict`."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cnnctl.cli.failures import report_unreadable
from cnnctl.cli.options import (
    PATH,
    model_options,
    parse_size,
    print_result,
    table_options,
    with_wildcards,
)
from cnnctl.core.errors import InputError
from cnnctl.core.outputs import check_output_path, write_output
from cnnctl.core.text import counted

if TYPE_CHECKING:
    from cnnctl.inference.predictor import Predictions
    from cnnctl.program.precision import Precision


@click.command()
@click.argument("model", type=PATH)
@click.argument(
    "inputs", type=PATH, nargs=-1, callback=with_wildcards, required=True, metavar="INPUT..."
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="PATH",
    help="A .csv or .npy file to write, a folder for masks, or the place for --format.  "
    "[default: print the table]",
)
@click.option("--probabilities", is_flag=True, help="Add a column with each class's probability.")
@click.option(
    "--objects", is_flag=True, help="Print a row for each object in a mask: its area and place."
)
@click.option("--counts", is_flag=True, help="Print each picture's number of objects, by class.")
@click.option(
    "--min-area",
    type=click.IntRange(min=0),
    metavar="N",
    help="Ignore objects in a mask that have fewer pixels.  "
    "[default: learnt from the training masks]",
)
@click.option(
    "--draw", type=PATH, metavar="DIR", help="Write each picture into DIR with its boxes drawn."
)
@click.option(
    "--format",
    type=click.Choice(["yolo", "coco"]),
    help="Write the boxes for a labelling tool, to the folder (yolo) or .json file (coco) of -o.",
)
@click.option(
    "--sort", type=PATH, metavar="DIR", help="Copy each picture into DIR/<its predicted class>."
)
@click.option(
    "--interval",
    type=float,
    metavar="SHARE",
    help="Add `lower` and `upper`, between which this share of true values lie, such as 0.9.",
)
@click.option(
    "--id",
    "id_column",
    metavar="COLUMN",
    help="The column that names a table's rows in the output.  [default: their numbers]",
)
@click.option(
    "--max-memory",
    type=parse_size,
    metavar="SIZE",
    default="256MB",
    show_default=True,
    help="The most memory that one batch may take.",
)
@table_options
@model_options
def predict(
    model: Path,
    inputs: tuple[Path, ...],
    output: Path | None,
    sort: Path | None,
    id_column: str | None,
    max_memory: int,
    threshold: float | None,
    tta: bool,
    precision: "Precision | None",
    backend: str,
    threads: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Predict on arrays, tables, images or folders of images.

    MODEL is a run folder or a model file. Prints CSV, with a row for each sample in input order,
    or for each object that a detector finds. Inputs may be larger than memory.
    """
    from cnnctl.cli.console import Console
    from cnnctl.data.stream import InputStream
    from cnnctl.inference.predictor import Options
    from cnnctl.runs import prediction_files
    from cnnctl.runs.model_file import load_model
    from cnnctl.runs.sorting import Sorter
    from cnnctl.tasks import task_of

    loaded = load_model(model, threshold)
    spec = loaded.spec
    options = Options(*map(given.pop, Options._fields))
    done = unfamiliar = 0

    def batches() -> Iterator["Predictions"]:
        nonlocal done, unfamiliar
        for predictions in predictor.predict(stream):
            if sorter:
                sorter.add(predictions)
            yield predictions
            done += len(predictions.names)
            unfamiliar += 0 if predictions.unfamiliar is None else int(predictions.unfamiliar.sum())
            if output or not sys.stdout.isatty():
                console.progress("Predicting", done, stream.total or 0)

    with Console() as console:
        engine = console.backend(backend, threads, precision)
        predictor = task_of(spec).predictor(loaded, engine, tta, max_memory)
        predictor.use_options(options)
        if output := predictor.use_output(output, console):
            _check_output(output, [model, *inputs])
        stream = InputStream(spec.preprocessing, inputs, id_column, console, reading=given)
        sorter = Sorter(spec, stream, sort) if sort else None
        tables = (table for table in map(predictor.table, batches()) if len(table["input"]))
        opened = write_output(output, or_beside=True) if output else nullcontext(sys.stdout.buffer)
        with opened as file:
            if output and output.suffix.lower() == ".npy":
                prediction_files.write_npy(file, batches(), spec)
            elif as_json and not output:
                prediction_files.write_json(file, tables)
            else:
                prediction_files.write_csv(file, tables, predictor.header(), spec)
            file.flush()
        if sorter:
            console.notice(f"Copied {counted(sorter.copied, 'new picture')} into {sort}.")
        if output:
            flagged = f"; {unfamiliar:,} of the inputs are unfamiliar" if unfamiliar else ""
            console.notice(f"Wrote the answers for {counted(done, 'input')} to {output}{flagged}.")
    if output and as_json:
        print_result({"output": output, "samples": done}, as_json, str)
    report_unreadable(stream.failures, "of the inputs could not be read and have no row")


def _check_output(output: Path, inputs: list[Path]) -> None:
    """Refuse an output file that is an input too, or that cannot be written."""
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input; write to another file", place="--output")
    check_output_path(output, ".csv", ".npy")

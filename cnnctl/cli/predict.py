"""`cnnctl predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cnnctl.cli.failures import report_failure
from cnnctl.cli.options import (
    PATH,
    backend_options,
    json_option,
    parse_size,
    precision_option,
    print_result,
    table_options,
    threshold_option,
    tta_option,
    with_wildcards,
)
from cnnctl.core.errors import InputError
from cnnctl.core.outputs import check_output_path, write_output

if TYPE_CHECKING:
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
    help="A .csv or .npy file to write, or a folder for masks.",
)
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--id", "id_column", metavar="COLUMN", help="The column that names a table's rows.")
@click.option(
    "--max-memory",
    type=parse_size,
    metavar="SIZE",
    default="256MB",
    show_default=True,
    help="The most that one batch may take.",
)
@threshold_option
@tta_option
@table_options
@precision_option
@backend_options
@json_option
def predict(
    model: Path,
    inputs: tuple[Path, ...],
    output: Path | None,
    probabilities: bool,
    id_column: str | None,
    max_memory: int,
    threshold: float | None,
    tta: bool,
    precision: "Precision | None",
    backend: str,
    threads: int | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Predict on arrays, tables, images or folders of images.

    Prints CSV, a row for each sample in input order. Inputs may be larger than memory.
    """
    from cnnctl.api import answer_files
    from cnnctl.api import predict as job
    from cnnctl.cli.console import Console
    from cnnctl.data.stream import InputStream
    from cnnctl.inference.file import load_model
    from cnnctl.inference.predictor import Predictor

    loaded = load_model(model, threshold)
    folder, output = (output, None) if loaded.spec.task.takes_masks else (None, output)
    if output:
        if output.exists() and any(p.exists() and output.samefile(p) for p in (model, *inputs)):
            raise InputError(f"{output} is also an input; write to another file", place="--output")
        check_output_path(output, ".csv", ".npy")
    if probabilities and not loaded.spec.task.classes:
        raise InputError("this model gives values, not classes", place="--probabilities")
    if probabilities and loaded.spec.task.takes_masks:
        raise InputError(
            "each pixel has its own; Python's predict gives them", place="--probabilities"
        )
    console = Console()
    stream = InputStream(loaded.spec.preprocessing, inputs, id_column, console, reading)
    columns, done, unfamiliar = answer_files.Columns(loaded.spec, probabilities), 0, 0

    def batches() -> Iterator[job.Answers]:
        nonlocal done, unfamiliar
        for answers in source:
            yield answers
            done += len(answers.names)
            unfamiliar += 0 if answers.unfamiliar is None else int(answers.unfamiliar.sum())
            if output or not sys.stdout.isatty():
                console.progress("Predicting", done, stream.total or 0)

    with console:
        if threshold is not None and not loaded.spec.task.answer_columns:
            console.notice("This model prints probabilities, which --threshold does not change.")
        engine = console.backend(backend, threads, precision)
        if loaded.spec.task.takes_masks:
            from cnnctl.api.segment import MaskColumns, segment
            from cnnctl.inference.tiler import Tiler

            columns = MaskColumns(loaded.spec, probabilities=True)
            source = segment(Tiler(loaded, engine, tta, max_memory), stream, folder, console)
            if not folder:
                console.notice("To write the masks too, name a folder with -o.")
        else:
            source = job.predict(Predictor(loaded, engine, tta), stream, max_memory)
        if output is None:
            write = answer_files.write_json if as_json else answer_files.write_csv
            write(sys.stdout.buffer, batches(), columns)
            sys.stdout.buffer.flush()
        else:
            with write_output(output, or_beside=True) as file:
                if output.suffix.lower() == ".npy":
                    answer_files.write_npy(file, batches(), loaded.spec)
                else:
                    answer_files.write_csv(file, batches(), columns)
            flagged = f"; {unfamiliar:,} of the inputs are unfamiliar" if unfamiliar else ""
            console.notice(f"Wrote {done:,} predictions to {output}{flagged}.")
    if output and as_json:
        print_result({"output": output, "samples": done}, as_json, str)
    for failure in stream.failures:
        report_failure(failure)
    if stream.failures:
        raise InputError(
            f"{len(stream.failures):,} of the inputs could not be read and have no row"
        )

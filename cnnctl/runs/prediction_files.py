"""Writing predictions batch by batch to CSV, JSON or .npy, and a run's held_out.csv."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic_core import to_json

from cnnctl.core.arrays import Array
from cnnctl.core.files import replace_atomically
from cnnctl.data.archives import naming_archives
from cnnctl.data.splits.split import Split
from cnnctl.data.tables.csv_writer import csv_rows
from cnnctl.inference.predictor import Columns, Predictions, column_names
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.tasks import task_of

FLOAT32_DIGITS = 7
FLOAT64_DIGITS = 17
ROWS_AT_ONCE = 10_000


def write_csv(
    file: BinaryIO, batches: Iterable[Columns], header: list[str], spec: ModelSpec
) -> None:
    """Write a table. Its header waits for the first batch, so a refused input prints nothing."""
    waiting, digits = csv_rows([[name] for name in header]), _digits(spec)
    for columns in batches:
        file.write(waiting + csv_rows(list(columns.values()), digits))
        waiting = b""
    file.write(waiting)


def _digits(spec: ModelSpec) -> int:
    """Return the digits to print. A target far from zero, such as a timestamp, needs more."""
    offsets = zip(spec.targets.mean, spec.targets.deviation, strict=True)
    ratio = max((abs(mean) / deviation for mean, deviation in offsets), default=0)
    return int(min(FLOAT32_DIGITS + math.log10(max(ratio, 1)), FLOAT64_DIGITS))


def as_records(columns: Columns) -> list[dict[str, Any]]:
    """Return a dictionary for each row, in which `input` is always text."""
    names, *others = (column.tolist() for column in columns.values())
    rows = zip(map(str, names), *others, strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def write_json(file: BinaryIO, batches: Iterable[Columns]) -> None:
    """Write one JSON object, whose list `predictions` has a line for each of `as_records`."""
    opening, separator = b'{"predictions": [', b"\n"
    for columns in batches:
        names, *others = columns.values()
        texts = np.array(list(map(str, names.tolist())), object)
        rows = zip(*map(_json_cells, [texts, *others]), strict=True)
        fields = ", ".join(json.dumps(key).replace("%", "%%") + ": %s" for key in columns)
        lines = b",\n".join(map(f"{{{fields}}}".encode().__mod__, rows))
        file.write(opening + separator + lines)
        opening, separator = b"", b",\n"
    file.write(opening + b"\n]}\n")


def _json_cells(column: Array) -> list[bytes]:
    """Return each value of a column as JSON. Pydantic writes numbers faster than `json` does."""
    if column.dtype.kind in "biuf":
        return to_json(column.tolist())[1:-1].split(b",")
    # JSON escapes the newlines inside a string, so a newline can separate the values.
    return json.dumps(column.tolist(), separators=("\n", "")).encode()[1:-1].split(b"\n")


def write_npy(file: BinaryIO, batches: Iterable[Predictions], spec: ModelSpec) -> None:
    """Write the predicted values, and then rewrite the padded header with the number of rows."""

    def write_header(rows: int) -> None:
        shape = (rows, *spec.postprocessing.shape)
        header: dict[str, Any] = {"descr": "<f4", "fortran_order": False, "shape": shape}
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)

    write_header(rows := 0)
    for predictions in batches:
        file.write(np.ascontiguousarray(predictions.values(), "<f4").data)
        rows += len(predictions.names)
    write_header(rows)


def write_held_out(path: Path, spec: ModelSpec, splits: Mapping[str, Measurement[Any]]) -> None:
    """Write a CSV row for each validation and test sample, with its target and its prediction."""
    header = column_names(spec, first=("input", "split", "target"))
    metrics = task_of(spec).metrics(spec)

    def columns(name: str, start: int) -> Columns:
        some = slice(start, start + ROWS_AT_ONCE)
        split, results = splits[name].split.select(some), splits[name].results.select(some)
        known = _input_names(split), [name] * len(split), split.targets.texts(spec.targets)
        cells = [*(np.array(texts, object) for texts in known), *metrics.predictions(results)]
        cells += [] if results.unfamiliar is None else [results.unfamiliar]
        return dict(zip(header, cells, strict=True))

    batches = (
        columns(name, start)
        for name, measured in splits.items()
        for start in range(0, len(measured.split), ROWS_AT_ONCE)
    )
    with replace_atomically(path) as file:
        write_csv(file, batches, header, spec)


def _input_names(split: Split) -> list[str]:
    """Return what `predict` calls each sample: its file, or its number in its table or array."""
    if split.all_numbers is not None:
        return list(map(str, split.all_numbers[split.rows].tolist()))
    return list(map(naming_archives, split.names(slice(None))))

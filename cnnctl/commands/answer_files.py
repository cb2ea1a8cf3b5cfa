"""Writing predictions as they come: CSV, JSON or an .npy file."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np

from cnnctl.commands.predict import Answers
from cnnctl.model.spec import ModelSpec

FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
FLOAT32_DIGITS = 7


class Columns:
    """The table of a model's answers."""

    def __init__(self, spec: ModelSpec, probabilities: bool) -> None:
        self._task = task = spec.task
        fixed = ["input", *task.answer_columns]
        self._has_outputs = bool(task.names) and (probabilities or not task.answer_columns)
        outputs = task.names if self._has_outputs else []
        prefix = "output_" if set(fixed) & set(outputs) else ""
        self.header = fixed + [prefix + name for name in outputs]
        # A target far from zero, such as a timestamp, needs more digits than the network gives.
        offsets = zip(spec.targets.mean, spec.targets.deviation, strict=True)
        ratio = max((abs(mean) / deviation for mean, deviation in offsets), default=0)
        self.number_format = f".{FLOAT32_DIGITS + int(math.log10(max(ratio, 1)))}g"

    def cells(self, answers: Answers) -> list[list[Any]]:
        """Each column's text or numbers."""
        names, samples, outputs = answers
        each = self._task.values(outputs).T.tolist() if self._has_outputs else []
        return [names, *self._task.answer(samples, outputs), *each]


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a label or a file name as a formula."""
    if cell.startswith(FORMULA_MARKS) and not PLAIN_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def write_csv(file: BinaryIO, batches: Iterable[Answers], columns: Columns) -> None:
    # The header waits for the first batch, so that a refused input prints nothing.
    header = _csv([[as_text(name) for name in columns.header]])
    for answers in batches:
        cells = [
            [as_text(cell) for cell in column]
            if isinstance(column[0], str)
            else [format(cell, columns.number_format) for cell in column]
            for column in columns.cells(answers)
        ]
        file.write(header + _csv(zip(*cells, strict=True)))
        header = b""
    file.write(header)


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")


def write_json(file: BinaryIO, batches: Iterable[Answers], columns: Columns) -> None:
    opening, separator = b'{"predictions": [', b"\n"
    for answers in batches:
        rows = zip(*columns.cells(answers), strict=True)
        lines = [json.dumps(dict(zip(columns.header, row, strict=True))) for row in rows]
        file.write(opening + separator + ",\n".join(lines).encode())
        opening, separator = b"", b",\n"
    file.write(opening + b"\n]}\n")


def write_npy(file: BinaryIO, batches: Iterable[Answers], spec: ModelSpec) -> None:
    """NumPy pads the header so that the number of rows, known only at the end, always fits."""

    def write_header(rows: int) -> None:
        shape = (rows, *spec.task.output_shape)
        header: dict[str, Any] = {"descr": "<f4", "fortran_order": False, "shape": shape}
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)

    write_header(rows := 0)
    for answers in batches:
        file.write(np.ascontiguousarray(spec.task.values(answers.outputs), "<f4").data)
        rows += len(answers.names)
    write_header(rows)

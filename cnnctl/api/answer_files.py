"""Writing predictions as they come: CSV, JSON or an .npy file."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from cnnctl.api.predict import Answers
from cnnctl.inference.spec import ModelSpec

FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
NEEDS_QUOTES = (",", '"', "\n", "\r")
FORMATS = {str: "%s", int: "%d"}
FLOAT32_DIGITS, FLOAT64_DIGITS = 7, 17


class Columns:
    """The table of a model's answers."""

    def __init__(self, spec: ModelSpec, probabilities: bool) -> None:
        self._task = task = spec.task
        fixed = ["input", *task.answer_columns]
        self._has_outputs = bool(task.names) and (probabilities or not task.answer_columns)
        outputs = task.names if self._has_outputs else []
        last = ["unfamiliar"] if spec.familiarity else []
        prefix = "output_" if {*fixed, *last} & set(outputs) else ""
        self.header = fixed + [prefix + name for name in outputs] + last
        # A target far from zero, such as a timestamp, needs more digits than the network gives.
        offsets = zip(spec.targets.mean, spec.targets.deviation, strict=True)
        ratio = max((abs(mean) / deviation for mean, deviation in offsets), default=0)
        more_digits = min(math.log10(max(ratio, 1)), FLOAT64_DIGITS - FLOAT32_DIGITS)
        self.number_format = f"%.{FLOAT32_DIGITS + int(more_digits)}g"

    def cells(self, answers: Answers) -> list[list[Any]]:
        """Each column's text or numbers."""
        names, samples, outputs, unfamiliar = answers
        each = self._task.values(outputs).T.tolist() if self._has_outputs else []
        flags = [] if unfamiliar is None else [unfamiliar.astype(np.uint8).tolist()]
        return [names, *self._task.answer(samples, outputs), *each, *flags]


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a label or a file name as a formula."""
    if cell.startswith(FORMULA_MARKS) and not PLAIN_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def write_csv(file: BinaryIO, batches: Iterable[Answers], columns: Columns) -> None:
    # The header waits for the first batch, so that a refused input prints nothing.
    header = ",".join(csv_cells(columns.header)) + "\n"
    for answers in batches:
        cells = columns.cells(answers)
        formats = [FORMATS.get(type(column[0]), columns.number_format) for column in cells]
        safe = [csv_cells(column) if _is_text(column) else column for column in cells]
        text = _rows(",".join(formats), safe, "\n")
        file.write(f"{header}{text}\n".encode(errors="surrogateescape"))
        header = ""
    file.write(header.encode(errors="surrogateescape"))


def csv_cells(texts: list[str]) -> list[str]:
    # One look at the whole column nearly always shows that no cell needs any care.
    joined = "\0" + "\0".join(texts)
    has_formula = any(mark in joined and f"\0{mark}" in joined for mark in FORMULA_MARKS)
    if not has_formula and not any(mark in joined for mark in NEEDS_QUOTES):
        return texts
    safe = {text: _quoted(as_text(text)) for text in set(texts)}
    return list(map(safe.__getitem__, texts))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if any(map(cell.count, NEEDS_QUOTES)) else cell


def write_json(file: BinaryIO, batches: Iterable[Answers], columns: Columns) -> None:
    opening, separator = '{"predictions": [', "\n"
    keys = [json.dumps(name).replace("%", "%%") for name in columns.header]
    row = "{" + ", ".join(f"{key}: %s" for key in keys) + "}"
    for answers in batches:
        # JSON writes no line end within a value, so one parts them safely.
        lists = (json.dumps(column, separators=("\n", "")) for column in columns.cells(answers))
        text = _rows(row, [each[1:-1].split("\n") for each in lists], ",\n")
        file.write(f"{opening}{separator}{text}".encode())
        opening, separator = "", ",\n"
    file.write(f"{opening}\n]}}\n".encode())


def _is_text(column: list[Any]) -> bool:
    return isinstance(column[0], str)


def _rows(row: str, columns: list[list[Any]], separator: str) -> str:
    """Fill the template of a row for a whole batch in one call."""
    cells = [None] * (len(columns) * len(columns[0]))
    for position, column in enumerate(columns):
        cells[position :: len(columns)] = column
    return separator.join([row] * len(columns[0])) % tuple(cells)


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

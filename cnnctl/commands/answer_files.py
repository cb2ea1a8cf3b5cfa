"""Writing predictions as they come: CSV, JSON or an .npy file."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np

from cnnctl.commands.predict import Answers, value_shape
from cnnctl.model.spec import ModelSpec

FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
FLOAT32_DIGITS = 7


class Columns:
    """The table of a model's answers. Its first columns are text and the rest are numbers."""

    def __init__(self, spec: ModelSpec, probabilities: bool) -> None:
        self._spec, self._probabilities = spec, probabilities
        task, outputs = spec.targets.task, spec.targets.names
        fixed = {"classification": ["label", "confidence"], "autoencoder": ["error"]}.get(task, [])
        fixed = ["input", *fixed]
        if task == "classification" and not probabilities:
            outputs = []
        prefix = "output_" if set(fixed) & set(outputs) else ""
        self.header = fixed + [prefix + name for name in outputs]
        # A target far from zero, such as a timestamp, needs more digits than the network gives.
        offsets = zip(spec.targets.mean, spec.targets.deviation, strict=True)
        ratio = max((abs(mean) / deviation for mean, deviation in offsets), default=0)
        self.number_format = f".{FLOAT32_DIGITS + int(math.log10(max(ratio, 1)))}g"

    def split(self, answers: Answers) -> tuple[list[list[str]], list[list[float]]]:
        """The columns of text, then those of numbers."""
        spec, outputs = self._spec, answers.outputs
        if spec.targets.task == "autoencoder":
            return [answers.names], [answers.errors().tolist()]
        if spec.targets.task != "classification":
            return [answers.names], answers.values().T.tolist()
        chosen, classes = spec.decide(outputs), spec.classes
        confidence = outputs[np.arange(len(chosen)), chosen].tolist()
        labels = [classes[index] for index in chosen.tolist()]
        each_class = outputs.T.tolist() if self._probabilities else []
        return [answers.names, labels], [confidence, *each_class]


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a label or a file name as a formula."""
    if cell.startswith(FORMULA_MARKS) and not PLAIN_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def write_csv(file: BinaryIO, batches: Iterable[Answers], columns: Columns) -> None:
    # The header waits for the first batch, so that a refused input prints nothing.
    header = _csv([[as_text(name) for name in columns.header]])
    for answers in batches:
        texts, numbers = columns.split(answers)
        cells = [[as_text(cell) for cell in column] for column in texts]
        cells += [[format(cell, columns.number_format) for cell in column] for column in numbers]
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
        texts, numbers = columns.split(answers)
        rows = zip(*texts, *numbers, strict=True)
        lines = [json.dumps(dict(zip(columns.header, row, strict=True))) for row in rows]
        file.write(opening + separator + ",\n".join(lines).encode())
        opening, separator = b"", b",\n"
    file.write(opening + b"\n]}\n")


def write_npy(file: BinaryIO, batches: Iterable[Answers], spec: ModelSpec) -> None:
    """NumPy pads the header so that the number of rows, known only at the end, always fits."""

    def write_header(rows: int) -> None:
        shape = (rows, *value_shape(spec))
        header: dict[str, Any] = {"descr": "<f4", "fortran_order": False, "shape": shape}
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)

    write_header(rows := 0)
    for answers in batches:
        file.write(np.ascontiguousarray(answers.values(), "<f4").data)
        rows += len(answers.names)
    write_header(rows)

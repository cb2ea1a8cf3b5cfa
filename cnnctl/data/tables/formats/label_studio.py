"""Reading Label Studio's exports (JSON, JSON-MIN and CSV) as a table with a row for each task.

In Label Studio, a task is one item to label, and an annotation is one person's answers for it.
Bookkeeping columns are those that the tool adds, such as `created_at`.
"""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.discover.name_matching import names_picture
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.formats.records import records_of_frame
from cnnctl.data.tables.formats.text import TextFile
from cnnctl.data.tables.picture_rows import column_of_pictures
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.values import flattened, series_of
from cnnctl.data.targets import LABEL_END, LABEL_SEPARATORS

Record = dict[str, Any]
Row = tuple[int, Record]
"""The number of a task or line, and the fields and answers of one annotation of it."""

MARKS = {"annotation_id", "annotator"}
BOOKKEEPING = {
    *MARKS,
    *("id", "created_at", "updated_at", "lead_time", "was_cancelled", "ground_truth", "agreement"),
}
ANSWER_KEYS = ("choices", "taxonomy", "rating", "number", "text")
"""These hold an answer about a whole picture. A region has `rectanglelabels` and the like."""
UNANSWERED = "NA"
"""An empty cell would mean a picture to which none of several labels applies."""
MAX_BYTES = 256 * 10**6
ADVICE = "JSON is read as a list of objects, as Label Studio exports; or save it as JSON Lines"


def open_json_export(text: TextFile, reporter: Reporter) -> Table:
    """Read a JSON list of tasks, or of any other objects."""
    with text.open() as file:
        if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            message = f"is past the limit of {format_bytes(MAX_BYTES)} for JSON; export CSV"
            raise InputError(message, file=text.path)
    try:
        tasks = json.loads(content)
        if type(tasks) is not list or not all(type(task) is dict for task in tasks):
            raise InputError(f"this format is not read; {ADVICE}", file=text.path)
        rows = annotation_rows(tasks)
        json.dumps(rows, ensure_ascii=False).encode()  # This refuses half of a surrogate pair.
        return _one_row_a_task(rows, text.path, reporter)
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"cannot be read ({error}); {ADVICE}", file=text.path) from None


def from_csv_export(table: Table, named: Collection[str], reporter: Reporter) -> Table | None:
    """Convert a CSV export into a table with a row for each task.

    Return None if it is no export, or if the columns that the caller has `named` include a
    bookkeeping one.
    """
    is_export = MARKS.issubset(table.names) and column_of_pictures(table) is not None
    if not is_export or BOOKKEEPING.intersection(named):
        return None
    rows = (
        (line, decoded_cells(dict(zip(table.names, cells, strict=True))))
        for block in table.blocks()
        for line, *cells in zip(
            block.lines.tolist(), *map(block.text, range(len(table.names))), strict=True
        )
    )
    return _one_row_a_task(rows, table.path, reporter)


def decoded_cells(row: dict[str, str]) -> Record:
    """Return a row of a CSV export as JSON-MIN has it, by parsing the cells that hold JSON."""
    record: Record = dict(row)
    for name, cell in row.items():
        with suppress(ValueError, RecursionError):
            if cell.startswith(("{", "[")):
                record[name] = json.loads(cell)
    return record


def annotation_rows(tasks: list[Record]) -> list[Row]:
    """Return a row for each annotation of the tasks in a JSON or JSON-MIN export.

    As in JSON-MIN, a row has the task's imported fields, then its `id`, and then the answers.
    """
    results = (r for task in tasks for each in _annotations(task) for r in each.get("result") or [])
    questions = {result.get("from_name") for result in results}
    rows = []
    for number, task in enumerate(tasks, 1):
        if not (annotations := _annotations(task)):
            rows.append((number, task if "annotation_id" in task else flattened(task)))
        for annotation in annotations:
            # An imported field must not stand in for a missing answer of the same name.
            row = {key: cell for key, cell in task["data"].items() if key not in questions}
            row["id"] = number
            for result in annotation.get("result") or []:
                if "from_name" in result:  # A relation between regions has none.
                    row.setdefault(result["from_name"], []).append(result["value"])
            row |= {key: annotation.get(key) for key in BOOKKEEPING - {"id"}}
            rows.append((number, row | {"annotation_id": annotation and 1}))
    return rows


def _annotations(task: Record) -> list[Record]:
    """Return a task's annotations, or one empty one. Any other kind of record has none."""
    if type(task.get("data")) is not dict or not task.keys() & {"annotations", "completions"}:
        return []
    return task.get("annotations") or task.get("completions") or [{}]


def _answer(value: Any) -> Any:
    """Reduce an answer to a plain value, or to the list of the labels in it."""
    if type(value) is dict:
        keys = [key for key in value if key.endswith("labels") or key in ANSWER_KEYS]
        if keys == ["taxonomy"]:
            return ["/".join(map(str, path)) for path in value["taxonomy"]]
        return _answer(value[keys[0]]) if keys else None
    if type(value) is not list:
        return value
    answers = [each if type(each) is list else [each] for each in map(_answer, value)]
    return list(dict.fromkeys(each for some in answers for each in some if each is not None))


def chosen_annotations(rows: Iterable[Row], path: Path, reporter: Reporter) -> list[Row]:
    """Return each task's annotation that is marked as ground truth, or else its latest."""
    tasks: dict[str, list[Row]] = {}
    for line, row in rows:
        task = row.get("id") if "annotation_id" in row else None
        key = f"line {line}" if task in (None, "") else str(task)
        tasks.setdefault(key, []).append((line, row))
    chosen = [max(reversed(each), key=lambda pair: _rank(pair[1])) for each in tasks.values()]
    if several := sum(sum(is_done(row) for _, row in each) > 1 for each in tasks.values()):
        reporter.notice(
            f"{path}: for {counted(several, 'task')} with several annotations, the ground truth "
            "or else the latest is taken"
        )
    return chosen


def _one_row_a_task(rows: Iterable[Row], path: Path, reporter: Reporter) -> Table:
    """Return a table with the chosen annotation of each task, its picture's column first."""
    chosen = sorted(chosen_annotations(rows, path, reporter), key=lambda pair: pair[0])
    records = [row for _, row in chosen]
    names = list(dict.fromkeys(key for row in records for key in row))
    pictured = [name for row in records[:1] for name in names if names_picture(str(row.get(name)))]
    others = [name for name in names if name not in pictured]
    answers = []
    if "annotation_id" in names:
        others = [name for name in others if name not in BOOKKEEPING]
        answers = _answer_names(records, others)
        records = [{"annotation_id": None} | row for row in records]
    names = pictured + others
    cells = {name: [_cell(row, name) for row in records] for name in names}
    cells |= {name: _with_whole_labels(cells[name]) for name in answers if pictured}
    lines = np.array([line for line, _ in chosen], np.int64)
    table = records_of_frame(path, names, Block.of(lines, list(map(series_of, cells.values()))))
    positions = frozenset(map(names.index, answers))
    return replace(table, file=replace(table.file, answer_columns=positions))


def _answer_names(records: list[Record], names: list[str]) -> list[str]:
    """Return the fields that annotators filled in. A CSV export does not say, so any may be."""
    answers: set[str] = set()
    for keys in map(list, records):
        if "id" in keys and "annotation_id" in keys:
            answers.update(keys[keys.index("id") : keys.index("annotation_id")])
    return [name for name in names if name in answers] or names


def _with_whole_labels(cells: list[Any]) -> list[Any]:
    """Mark where each label ends if any holds a comma, so that it is not taken for a list."""
    lists = [cell if type(cell) is list else [cell] for cell in cells]
    if not any(LABEL_SEPARATORS.search(str(label)) for labels in lists for label in labels):
        return cells
    return [
        cell if cell in (None, "", UNANSWERED) else "".join(f"{each}{LABEL_END}" for each in labels)
        for cell, labels in zip(cells, lists, strict=True)
    ]


def is_done(row: Record) -> bool:
    """Return whether somebody annotated a task, and did not skip it."""
    return bool(row.get("annotation_id", True)) and str(row.get("was_cancelled")).lower() != "true"


def _rank(row: Record) -> tuple[bool, bool, str]:
    """Rank a task's annotations: finished first, then ground truth, then the latest."""
    return is_done(row), row.get("ground_truth") is True, str(row.get("updated_at") or "")


def _cell(row: Record, name: str) -> Any:
    if "annotation_id" not in row:  # This is some other list of objects.
        return row.get(name)
    answer = _answer(row.get(name))
    return UNANSWERED if answer in (None, "", []) and not is_done(row) else answer

"""What `/model` says. The page and the OpenAPI document are both made from it."""

from typing import Any

from cnnctl.core.version import VERSION
from cnnctl.data.tables.column import MISSING_CATEGORY, Column
from cnnctl.data.tables.numbers import Notation
from cnnctl.serving import limits
from cnnctl.serving.answerer import Answerer
from cnnctl.tasks import task_of


def describe(answerer: Answerer, most_body: int) -> dict[str, Any]:
    spec, reader = answerer.spec, answerer.reader
    form, task, outputs = spec.preprocessing, task_of(spec), spec.postprocessing
    has_only_numbers = all(column.is_number for column in form.columns)
    takes = {
        "pictures": reader.takes_pictures,
        "rows": reader.layout is not None,
        "arrays": has_only_numbers and not task.takes_masks,
    }
    notations = reader.layout.notations if reader.layout else {}
    every, first = answerer.columns(probabilities=True), 1 + len(outputs.decision_columns)
    description = {
        "name": answerer.name,
        "version": VERSION,
        "task": task.name,
        "takes": [kind for kind, is_taken in takes.items() if is_taken],
        "input_shape": form.shape,
        "input_columns": [_column(each, notations.get(each.name)) for each in form.columns],
        "classes": outputs.classes,
        "targets": [] if outputs.classes else outputs.names,
        "threshold": outputs.threshold,
        "columns": answerer.columns(probabilities=False),
        "output_columns": every[first : first + len(outputs.names)],
        "explains": answerer.why_no_explanation is None,
        "limits": {
            "body_bytes": most_body,
            "inputs": reader.most,
            "files": min(reader.most, limits.MAX_FILES),
            "pixels": limits.MAX_PIXELS,
        },
    }
    if task.takes_masks:
        from cnnctl.figures.masks import class_colours

        colours = class_colours(len(outputs.names))[: len(outputs.names)]
        description["colours"] = [f"#{colour.tobytes().hex()}" for colour in colours]
    return description


def _column(column: Column, notation: Notation | None) -> dict[str, Any]:
    if column.categories is not None:
        known = [name for name in column.categories if name != MISSING_CATEGORY]
        return {"name": column.name, "type": "category", "categories": known}
    if column.calendar is not None:
        return {"name": column.name, "type": "date"}
    unit = notation and ("%" if notation.scale == "percent" else notation.unit)
    return {"name": column.name, "type": "number", "unit": unit}

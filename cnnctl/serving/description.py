"""The description of a model at `/model`, from which the page and the OpenAPI document are made."""

from collections.abc import Sequence
from typing import Any

from cnnctl.core.version import VERSION
from cnnctl.data.tables.column import MISSING_CATEGORY, Column
from cnnctl.data.tables.formats.delimiter import DELIMITERS
from cnnctl.data.tables.numbers import Notation
from cnnctl.inference.predictor import column_names
from cnnctl.serving import limits
from cnnctl.serving.model import ServedModel

Schema = dict[str, Any]

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
FLAG = {"type": "integer", "enum": [0, 1]}
FILE = {"type": "string", "format": "binary"}
PNG = {"type": "string", "contentEncoding": "base64", "contentMediaType": "image/png"}
REFUSALS = {
    "400": "The body or the query is malformed.",
    "403": "The request names another host, or comes from another site's page.",
    "408": "The body came too slowly.",
    "413": "The request is past a limit.",
    "415": "The model takes no such body.",
    "422": "An input does not suit the model.",
    "503": "The queue is full. Retry-After says when to try again.",
}


def describe(model: ServedModel, max_body: int) -> dict[str, Any]:
    """Return what the model takes and gives, and the limits on a request."""
    spec, reader, explainer = model.spec, model.reader, model.explainer
    inputs, outputs = spec.preprocessing, spec.postprocessing
    takes = {
        "pictures": reader.takes_pictures,
        "rows": reader.layout is not None,
        "arrays": reader.takes_arrays,
    }
    notations = reader.layout.notations if reader.layout else {}
    # A table that is read as a signal or a picture has a range for each channel only.
    names = inputs.feature_names if len(inputs.shape) == 1 else []
    ranges = dict(zip(names, zip(inputs.low, inputs.high, strict=True), strict=False))
    columns = [
        _column(each, notations.get(each.name), ranges.get(each.name)) for each in inputs.columns
    ]
    after_decisions = column_names(spec, probabilities=True)[1 + len(outputs.decision_columns) :]
    return {
        "name": model.name,
        "version": VERSION,
        "file_stamp": model.file_stamp,
        "tta": model.tta,
        "task": spec.targets.task,
        "takes": [kind for kind, is_taken in takes.items() if is_taken],
        "input_shape": inputs.shape,
        "input_columns": columns,
        "classes": outputs.classes,
        "targets": [] if outputs.classes else outputs.names,
        "threshold": outputs.threshold,
        "columns": column_names(spec),
        "output_columns": after_decisions[: len(outputs.names)],
        "explains": explainer is not None,
        "explained_outputs": explainer.choices if explainer else [],
        "colours": explainer.colours if explainer else [],
        "scale": explainer and explainer.scale and explainer.scale._asdict(),
        "limits": {
            "body_bytes": max_body,
            "inputs": reader.max_inputs,
            "files": min(reader.max_inputs, limits.MAX_FILES),
            "pixels": limits.MAX_PIXELS,
        },
    }


def _column(
    column: Column, notation: Notation | None, span: Sequence[float] | None
) -> dict[str, Any]:
    if column.categories is not None:
        known = [name for name in column.categories if name != MISSING_CATEGORY]
        return {"name": column.name, "type": "category", "categories": known}
    if column.calendar is not None:
        return {"name": column.name, "type": "date"}
    unit = notation and ("%" if notation.scale == "percent" else notation.unit)
    span = [100 * end for end in span] if span and unit == "%" else span
    return {"name": column.name, "type": "number", "unit": unit, "range": span}


def openapi(model: dict[str, Any]) -> Schema:
    """Return the OpenAPI document for a model, given its description."""
    error = {"$ref": "#/components/schemas/Error"}
    predictions = _list({"$ref": "#/components/schemas/Prediction"})
    answer = _object({"predictions": predictions, "notices": _list(TEXT)}, ["predictions"])
    predict = {
        "operationId": "predict",
        "summary": "Answers each input, in order",
        "parameters": _parameters(model),
        "requestBody": {"required": True, "content": _bodies(model)},
        "responses": {"200": _response("The columns of `cnnctl predict`.", answer)}
        | {status: _response(text, error) for status, text in REFUSALS.items()},
    }

    def get(name: str, summary: str, schema: Schema) -> Schema:
        responses = {"200": _response(summary, schema), "403": _response(REFUSALS["403"], error)}
        return {"get": {"operationId": name, "summary": summary, "responses": responses}}

    return {
        "openapi": "3.1.0",
        "info": {"title": f"{model['name']} ({model['task']})", "version": model["version"]},
        "paths": {
            "/predict": {"post": predict},
            "/health": get("health", "Whether the server runs", _object({"status": TEXT})),
            "/model": get("model", "What the model takes and gives", {"type": "object"}),
        },
        "components": {
            "schemas": {"Prediction": _prediction(model), "Error": _object({"error": TEXT})}
        },
    }


def _parameters(model: dict[str, Any]) -> list[Schema]:
    """Return the OpenAPI description of the query parameters that this model takes."""
    switch, found = {"type": "boolean", "default": False}, []
    if model["classes"]:
        found.append(("probabilities", "Adds a key for each class.", switch))
    if model["explains"]:
        found.append(("explain", "Adds each picture under its heat map or mask.", switch))
    if "pictures" in model["takes"]:
        found.append(("original", "Adds each picture, upright and shrunk, as a PNG.", switch))
    if "rows" in model["takes"]:
        text = "For rows from a CSV file, its delimiter, which bears on what 1,234 means."
        found.append(("delimiter", text, TEXT | {"enum": DELIMITERS}))
    if names := model["explained_outputs"]:
        found.append(("class", "With explain, what the heat is for.", TEXT | {"enum": names}))
    return [
        {"name": name, "in": "query", "description": text, "schema": schema}
        for name, text, schema in found
    ]


def _bodies(model: dict[str, Any]) -> Schema:
    """Return the schema of each type of request body that the model takes."""
    takes, maxima = model["takes"], model["limits"]
    forms: list[Schema] = []
    bodies: dict[str, Schema] = {}
    if "rows" in takes:
        cells = {column["name"]: _cell(column) for column in model["input_columns"]}
        forms.append({"type": "object", "properties": cells, "required": list(cells)})
        in_order = {"type": "array", "prefixItems": list(cells.values())}
        forms.append(in_order | {"minItems": len(cells), "maxItems": len(cells)})
    if "pictures" in takes:
        forms.append(TEXT | {"contentEncoding": "base64", "description": "An image file."})
        bodies["image/*"] = FILE
        bodies["multipart/form-data"] = _object({"files": _list(FILE, 1, maxima["files"])})
    if "arrays" in takes:
        sample: Schema = NUMBER
        for length in reversed(model["input_shape"]):
            sample = _list(sample, length, length)
        forms.append(sample)
    if "pictures" in takes or "arrays" in takes:
        kinds = {"pictures": "an image file", "arrays": "an .npy file"}
        which = " or ".join(kinds[kind] for kind in takes if kind in kinds)
        bodies["application/octet-stream"] = FILE | {"description": f"The bytes of {which}."}
    inputs = {"anyOf": [_list(form, 1, maxima["inputs"]) for form in forms]}
    bodies = {"application/json": _object({"inputs": inputs})} | bodies
    return {kind: {"schema": schema} for kind, schema in bodies.items()}


def _cell(column: dict[str, Any]) -> Schema:
    """Return a cell's schema, which allows null for a missing cell and any unknown category."""
    if column["type"] == "category":
        return {"type": ["string", "number", "boolean", "null"], "examples": column["categories"]}
    if column["type"] == "date":
        return {"type": ["string", "null"], "examples": ["2024-12-31", "2024-12-31T08:30"]}
    if column["unit"]:
        return {"type": ["string", "null"], "examples": [f"1.5 {column['unit']}"]}
    return {"type": ["number", "null"]}


def _prediction(model: dict[str, Any]) -> Schema:
    """Return the JSON schema of one input's prediction."""
    box = dict.fromkeys(("confidence", "left", "top", "right", "bottom"), NUMBER)
    fixed = {
        "input": TEXT,
        "label": TEXT | {"enum": model["classes"]},
        "labels": TEXT,
        "mask": PNG,
        "objects": _list(_object({"label": TEXT} | box)),
        "anomalous": FLAG,
        "unfamiliar": FLAG,
    }
    numbers = dict.fromkeys(model["output_columns"], NUMBER)
    schemas = {key: fixed.get(key, NUMBER) for key in model["columns"]} | numbers
    schemas |= {"original": PNG} if "pictures" in model["takes"] else {}
    return _object(schemas | ({"explanation": PNG} if model["explains"] else {}), model["columns"])


def _response(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _object(properties: Schema, required: list[str] | None = None) -> Schema:
    required = required or list(properties)
    closed = {"additionalProperties": False}
    return {"type": "object", "properties": properties, "required": required} | closed


def _list(items: Schema, minimum: int = 0, maximum: int | None = None) -> Schema:
    bounds = {} if maximum is None else {"minItems": minimum, "maxItems": maximum}
    return {"type": "array", "items": items} | bounds

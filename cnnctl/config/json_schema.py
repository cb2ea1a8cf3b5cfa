"""The config's JSON Schema, which editors use and which tells messages the keys of each place."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from cnnctl.config.places import Keys
from cnnctl.config.whole import Config

Schema = dict[str, Any]


@cache
def config_schema() -> Schema:
    """Return the JSON Schema of a whole config. Callers share it, and must not change it."""
    schema = Config.model_json_schema(schema_generator=_SchemaWithDocstrings)
    # Editors should ask for `layers` only where there is no `pretrained`.
    network = schema["$defs"]["NetworkConfig"]
    network["if"] = {"required": ["pretrained"]}
    network["else"] = {"required": network.pop("required")}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | schema | {"title": "cnnctl config"}


class _SchemaWithDocstrings(GenerateJsonSchema):
    """Takes each field's description from its docstring.

    Pydantic's `use_attribute_docstrings` would parse the source whenever a class is declared, which
    would slow the start of every command.
    """

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        model, described = schema["cls"], super().model_schema(schema)
        for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
            for name, text in _docstrings(owner).items():
                if field := model.model_fields.get(name):
                    described["properties"][field.alias or name]["description"] = text
        return described


@cache
def _docstrings(owner: type) -> dict[str, str]:
    """Return the docstring below each field of a class, which Python does not keep."""
    found = {}
    for pair in pairwise(_classes(inspect.getmodule(owner))[owner.__name__].body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found


@cache
def _classes(module: Any) -> dict[str, ast.ClassDef]:
    statements = ast.parse(inspect.getsource(module)).body
    return {each.name: each for each in statements if isinstance(each, ast.ClassDef)}


def keys_allowed_at(config: Any, keys: Keys) -> dict[str, set[str]]:
    """Return the keys that the object at `keys` may have, each with the keys allowed inside it."""
    schema, node = config_schema(), config
    for key in keys:
        form = _intended_form(schema, node)
        schema = form.get("properties", {}).get(key) or form.get("items", {})
        node = node[key]
    return {
        name: {key for form in _forms(inner) for key in form.get("properties", {})}
        for name, inner in _intended_form(schema, node).get("properties", {}).items()
        if name != "$schema"
    }


def _forms(schema: Schema) -> Iterator[Schema]:
    """Yield each alternative that a schema allows."""
    if "$ref" in schema:
        yield config_schema()["$defs"][schema["$ref"].rpartition("/")[2]]
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _forms(option)
    else:
        yield schema


def _intended_form(schema: Schema, node: Any) -> Schema:
    """Return the alternative that the user meant `node` to be."""
    kind = "array" if isinstance(node, list) else "object"
    forms = [form for form in _forms(schema) if form.get("type") == kind]
    if len(forms) > 1 and isinstance(node, dict):
        forms = [form for form in forms if node.get("type") in _tags(form)]
    return forms[0] if forms else {}


def _tags(form: Schema) -> list[str | None]:
    """Return the values of `type` that choose this form, with None if it may be left out."""
    tag = form.get("properties", {}).get("type", {})
    return [*tag.get("enum", [tag.get("const")]), *([None] if "default" in tag else [])]

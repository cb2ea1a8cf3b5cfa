"""The config's JSON Schema, for editors. Its descriptions are the docstrings of the fields."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from cnnctl.config.whole import Config


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_Describer)
    # Editors should ask for `layers` only where there is no `pretrained`.
    network = schema["$defs"]["NetworkConfig"]
    network["if"] = {"required": ["pretrained"]}
    network["else"] = {"required": network.pop("required")}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | schema | {"title": "cnnctl config"}


class _Describer(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> dict[str, Any]:
        model, described = schema["cls"], super().model_schema(schema)
        for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
            for name, text in _docstrings(owner).items():
                if field := model.model_fields.get(name):
                    described["properties"][field.alias or name]["description"] = text
        return described


@cache
def _docstrings(owner: type) -> dict[str, str]:
    """The text below each field, which Python does not keep."""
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

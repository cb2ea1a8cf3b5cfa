"""From a model's annotations to the schema by which pydantic's core checks and writes it."""

import sys
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic_core import CoreSchema, core_schema

from cnnctl.core.fields import REQUIRED, Check, Declaration, Rules, Shorthand, fields_of

PLAIN = {bool: "bool", int: "int", float: "float", str: "str"}


def schema_of(model: type) -> CoreSchema:
    translator = _Translator()
    root = translator.translate(model, Rules(), model)
    return core_schema.definitions_schema(root, list(translator.models.values()))


class _Translator:
    def __init__(self) -> None:
        self.models: dict[str, Any] = {}
        """Each is defined once and referred to by name, since layers hold layers."""

    def translate(self, annotation: Any, rules: Rules, owner: type) -> Any:
        if isinstance(annotation, str):
            annotation = getattr(sys.modules[owner.__module__], annotation)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._annotated(arguments[0], arguments[1:], rules, owner)
        if origin in (Union, UnionType):
            return self._union(arguments, rules, owner)
        if origin is Literal:
            return core_schema.literal_schema(list(arguments))
        inner = [self.translate(each, Rules(), owner) for each in arguments]
        limits: dict[str, Any] = dict(rules.limits)
        if origin is list:
            return core_schema.list_schema(*inner, **limits)
        if origin is tuple:
            return core_schema.tuple_schema(inner)
        if origin is dict:
            return core_schema.dict_schema(*inner, **limits)
        if annotation in PLAIN:
            return {"type": PLAIN[annotation], **limits}
        return self._model(annotation)

    def _annotated(self, inner: Any, notes: tuple[Any, ...], rules: Rules, owner: type) -> Any:
        for note in notes:
            if isinstance(note, Rules):
                rules = note._replace(limits=note.limits + rules.limits)
        schema = self.translate(inner, rules, owner)
        for note in notes:
            if isinstance(note, Shorthand):
                accepted = self.translate(note.accepted, Rules(), owner)
                schema = core_schema.no_info_before_validator_function(
                    note.expand, schema, json_schema_input_schema=accepted
                )
        return schema

    def _union(self, members: tuple[Any, ...], rules: Rules, owner: type) -> Any:
        if NoneType in members:
            others = tuple(each for each in members if each is not NoneType)
            return core_schema.nullable_schema(self._union(others, rules, owner))
        if key := rules.discriminator:
            choices = {
                tag: self._model(member)
                for member in members
                for tag in get_args(fields_of(member)[key].annotation)
            }
            return core_schema.tagged_union_schema(choices, key, from_attributes=True)
        schemas = [self.translate(member, rules, owner) for member in members]
        return core_schema.union_schema(schemas) if len(schemas) > 1 else schemas[0]

    def _model(self, model: Any) -> CoreSchema:
        name = f"{model.__module__}.{model.__qualname__}"
        if name not in self.models:
            self.models[name] = None  # so that a model that holds itself is not begun again
            fields = {key: self._field(each) for key, each in fields_of(model).items()}
            given = core_schema.no_info_before_validator_function(
                model.with_defaults,
                core_schema.model_fields_schema(fields, model_name=model.__name__),
            )
            made = core_schema.model_schema(model, given, config=model.core_config)
            self.models[name] = core_schema.no_info_after_validator_function(
                _checked_model, made, ref=name
            )
        return core_schema.definition_reference_schema(name)

    def _field(self, field: Declaration) -> core_schema.ModelField:
        rules = field.rules
        schema = self.translate(field.annotation, rules, field.owner)
        if rules.check:
            schema = _with_check(schema, rules.check)
        if rules.default_factory:
            schema = core_schema.with_default_schema(schema, default_factory=rules.default_factory)
        elif rules.default is not REQUIRED:
            schema = core_schema.with_default_schema(schema, default=rules.default)
        return core_schema.model_field(
            schema,
            validation_alias=rules.alias,
            serialization_alias=rules.alias,
            serialization_exclude_if=rules.omit_if,
        )


def _checked_model(model: Any) -> Any:
    model.check()
    return model


def _with_check(schema: CoreSchema, check: Check) -> CoreSchema:
    def checked(value: Any, known: core_schema.ValidationInfo) -> Any:
        check(value, known.data)
        return value

    return core_schema.with_info_after_validator_function(checked, schema)

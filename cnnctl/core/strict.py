"""The base of every part of the config, and of what a model file says.

Pydantic's core checks and writes these classes. They are not its `BaseModel`s, since importing that
and declaring them with it takes longer than all else that `predict` does for a photo.
"""

import copy
from functools import cache
from typing import Any, ClassVar, Self, dataclass_transform

from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator

from cnnctl.core.fields import Field
from cnnctl.core.validation import schema_of


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(Field,))
class StrictModel:
    """Refuses unknown keys and values of the wrong type; field docstrings reach the schema.

    Strict mode takes JSON arrays only as `list`, so fields never use `tuple`.
    """

    # The core writes these.
    __slots__ = (
        "__dict__",
        "__pydantic_extra__",
        "__pydantic_fields_set__",
        "__pydantic_private__",
    )

    core_config: ClassVar[CoreConfig] = CoreConfig(
        extra_fields_behavior="forbid", strict=True, allow_inf_nan=False
    )

    def __init__(self, **fields: Any) -> None:
        self._validator().validate_python(fields, self_instance=self)

    @classmethod
    def with_defaults(cls, fields: Any) -> Any:
        """What was written, with any defaults that depend on it. Nothing is checked yet."""
        return fields

    def check(self) -> None:
        """Raise a ValueError if the fields, each right by itself, do not fit together."""

    @classmethod
    def model_validate(cls, fields: Any) -> Self:
        model: Self = cls._validator().validate_python(fields)
        return model

    def model_dump(self, **options: Any) -> dict[str, Any]:
        """With the keys that a config uses. The options are pydantic's."""
        fields: dict[str, Any] = self._serializer().to_python(self, by_alias=True, **options)
        return fields

    def model_dump_json(self, **options: Any) -> str:
        return self._serializer().to_json(self, by_alias=True, **options).decode()

    def model_copy(self, update: dict[str, Any]) -> Self:
        """The new values are not checked."""
        twin = copy.copy(self)
        vars(twin).update(update)
        return twin

    @classmethod
    @cache
    def _validator(cls) -> SchemaValidator:
        return SchemaValidator(schema_of(cls))

    @classmethod
    @cache
    def _serializer(cls) -> SchemaSerializer:
        return SchemaSerializer(schema_of(cls))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((*vars(self).values(),))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class LenientModel(StrictModel):
    """For files that programs write: it passes over other keys, and takes a list for a tuple."""

    core_config: ClassVar[CoreConfig] = CoreConfig(allow_inf_nan=False)

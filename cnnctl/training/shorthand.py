"""Lets a config write `"adam"` for `{"type": "adam"}`."""

from typing import Any

from pydantic import BeforeValidator


def named_or_object(accepted: Any, default_type: str | None = None) -> BeforeValidator:
    """Return a validator that lets a section be just its `type`, such as `"adam"`.

    `accepted` is the type that the JSON schema shows.
    """

    def expand(value: Any) -> Any:
        if isinstance(value, str):
            return {"type": value}
        if default_type and isinstance(value, dict):
            return {"type": default_type} | value
        return value

    return BeforeValidator(expand, json_schema_input_type=accepted)

"""From pydantic's list of errors to one message about the fault that comes first."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import ErrorDetails, ValidationError

from cnnctl.config.places import Keys, format_value, value_at
from cnnctl.config.vocabulary import Vocabulary, nearest
from cnnctl.data.config import SourceConfig

KINDS = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text in double quotes",
    "list_type": "a list",
    "dict_type": "an object",
    "model_type": "an object",
    "model_attributes_type": 'an object with a "type"',
}
BOUNDS = {
    "greater_than": "a number above {gt}",
    "greater_than_equal": "{ge} or more",
    "less_than": "a number below {lt}",
    "less_than_equal": "at most {le}",
    "too_short": "a list of at least {min_length}",
    "too_long": "a list of at most {max_length}",
    "string_too_short": "text of length {min_length} or more",
    "string_too_long": "text of length {max_length} or less",
}
BARE_FRACTION = re.compile(r"\.[0-9]+")
MAX_EXAMINED = 200


class Fault(NamedTuple):
    keys: Keys
    message: str


def first_fault(error: ValidationError, config: dict[str, Any]) -> Fault:
    found = [(_keys(each, config), each) for each in error.errors()[:MAX_EXAMINED]]
    # A misspelt key also makes the right one missing, so it is the better thing to report.
    for keys, each in found:
        if each["type"] == "extra_forbidden":
            return Fault(keys, _unknown_key(config, keys))
    # A value that may take several forms fails once for each. The form that it has got furthest
    # into is the one that was meant.
    place = found[0][0]
    keys = max((keys for keys, _ in found if keys[: len(place)] == place), key=len)
    here = [each for other, each in found if other == keys]
    if here[0]["type"] == "union_tag_not_found":
        return _missing_type(keys, here[0]["input"])
    if here[0]["type"] == "union_tag_invalid":
        is_object = isinstance(value_at(config, keys), dict)
        return Fault((*keys, "type") if is_object else keys, _unknown_type(here[0]))
    return Fault(keys, _describe(here))


def _keys(error: ErrorDetails, config: Any) -> Keys:
    """The error's location without the names that pydantic gives to a union's members."""
    keys: list[str | int] = []
    node, tag = config, None
    for position, key in enumerate(error["loc"], 1):
        is_last = position == len(error["loc"])
        if key == tag and not (is_last and error["type"] == "extra_forbidden"):
            tag = None
        elif (isinstance(node, dict) and key in node) or (
            isinstance(node, list) and isinstance(key, int)
        ):
            keys.append(key)
            node = node[key]  # type: ignore[index]
            tag = node.get("type") if isinstance(node, dict) else None
        elif is_last and error["type"] == "missing":
            keys.append(key)
    return tuple(keys)


def _unknown_key(config: dict[str, Any], keys: Keys) -> str:
    vocabulary, key = Vocabulary(config, keys[:-1]), str(keys[-1])
    if section := vocabulary.section_with(key):
        return f'is an unknown key here; it belongs inside "{section}"'
    return f"is an unknown key; {_suggest(key, vocabulary.keys, 'the keys here are')}"


def _suggest(word: Any, names: Sequence[str], introduction: str = "use one of") -> str:
    choices = f"{introduction} {', '.join(names)}"
    near = nearest(word, names) if isinstance(word, str) else None
    return f'did you mean "{near}"? ({choices})' if near else choices


def _missing_type(keys: Keys, node: dict[str, Any]) -> Fault:
    if misspelt := next((key for key in node if nearest(key, ["type"])), None):
        return Fault((*keys, misspelt), 'is an unknown key; did you mean "type"?')
    return Fault(keys, f'found {format_value(node)}, which has no "type"; add one')


def _unknown_type(error: ErrorDetails) -> str:
    tag, names = error["input"]["type"], _quoted(error["ctx"]["expected_tags"])
    if str(tag).lower() == "flatten" and "dense" in names:
        return 'found the type "flatten"; remove it, since a dense layer flattens its input'
    return f"found the unknown type {format_value(tag)}; {_suggest(tag, sorted(names))}"


def _describe(errors: list[ErrorDetails]) -> str:
    error = next((each for each in errors if not _is_other_form(each)), errors[0])
    kind, value = error["type"], error["input"]
    if kind == "missing":
        return "is missing; add it (`cnnctl schema` describes every key)"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    found = f"found {format_value(value)}"
    if kind in BOUNDS:
        limits = {
            name: f"{limit:,.10g}"
            for name, limit in error["ctx"].items()
            if isinstance(limit, int | float)
        }
        return f"{found}; use {BOUNDS[kind].format_map(limits)}"
    if kind == "float_type" and isinstance(value, str) and BARE_FRACTION.fullmatch(value):
        return f"{found}; JSON needs a digit before the point, so write 0{value}"
    if kind == "literal_error" and value == "softmax" and error["loc"][-1] == "activation":
        return f"{found}; remove it, since a classifier ends in a softmax anyway"
    if kind == "literal_error" and len(errors) == 1:
        return f"{found}; {_suggest(value, _quoted(error['ctx']['expected']))}"
    if _is_other_form(error):
        return f"{found}; use {' or '.join(dict.fromkeys(map(_form, errors)))}"
    return f"{found}; {error['msg'].lower()}"


def _is_other_form(error: ErrorDetails) -> bool:
    return error["type"] in KINDS or error["type"] == "literal_error"


def _form(error: ErrorDetails) -> str:
    if error.get("ctx", {}).get("class_name") == SourceConfig.__name__:
        return "a path in double quotes, or an object"
    return KINDS.get(error["type"]) or error["ctx"]["expected"].replace("'", '"')


def _quoted(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)

"""Turns pydantic's validation errors into one plain message for each fault of a config.

A fault is one mistake, and its place is its path in the config, such as `training.epochs`.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import islice
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cnnctl.config.json_schema import keys_allowed_at
from cnnctl.config.places import Keys, format_place, format_value, value_at
from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError
from cnnctl.data.config import SourceConfig

MAX_FAULTS = 20
"""How many faults are described at once."""
EXPECTED_KINDS = {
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
EXPECTED_BOUNDS = {
    "greater_than": "a number above {gt}",
    "greater_than_equal": "{ge} or more",
    "less_than": "a number below {lt}",
    "less_than_equal": "at most {le}",
    "too_short": "a list of at least {min_length}",
    "too_long": "a list of at most {max_length}",
    "string_too_short": "text of length {min_length} or more",
    "string_too_long": "text of length {max_length} or less",
}
SYNONYMS = {
    "lr": "learning_rate",
    "eps": "epsilon",
    "p": "rate",
    "out_channels": "filters",
    "out_features": "units",
    "pool_size": "size",
    "kernel_size": "size",
    "kernel": "size",
    "steps": "iterations",
    "model": "network",
    "mse": "mean_squared_error",
    "linear": "dense",
    "fc": "dense",
    "convolution": "conv",
}
"""Our names for those of Keras and PyTorch that are spelt too differently to be guessed."""


def find_faults(config: dict[str, Any]) -> tuple[list[InputError], bool]:
    """Return an invalid config's first faults, and whether it has more than those."""
    errors = _errors_by_place(config)
    # A misspelt key also leaves the right one missing. Such follow-on errors go away when the
    # unknown keys are corrected.
    unknown = [keys for keys, found in errors.items() if found[0]["type"] == "extra_forbidden"]
    real = {*unknown, *_errors_by_place(_with_keys_corrected(config, unknown[:MAX_FAULTS]))}
    places = list(islice((keys for keys in errors if keys in real), MAX_FAULTS + 1))
    faults = [_fault(config, keys, errors[keys]) for keys in places[:MAX_FAULTS]]
    return faults, len(places) > MAX_FAULTS


def _errors_by_place(config: dict[str, Any]) -> dict[Keys, list[ErrorDetails]]:
    """Validate the config, and group pydantic's errors by the value that they are about."""
    errors = defaultdict(list)
    try:
        Config.model_validate(config)
    except ValidationError as invalid:
        for error in invalid.errors(include_url=False):
            errors[tuple(_keys_of(error, config))].append(error)
    # A value that may take several forms fails once for each of them. If one form fails further
    # in, as a list does at a wrong item, that is the form that the user meant.
    enclosing = {keys[:length] for keys in errors for length in range(len(keys))}
    return {keys: found for keys, found in errors.items() if keys not in enclosing}


def _keys_of(error: ErrorDetails, config: Any) -> Iterator[str | int]:
    """Yield the error's location without the labels that pydantic gives to a union's members."""
    node, tag = config, None
    for position, key in enumerate(error["loc"], 1):
        is_last = position == len(error["loc"])
        if key == tag and not (is_last and error["type"] == "extra_forbidden"):
            tag = None
        elif (isinstance(node, dict) and key in node) or (
            isinstance(node, list) and isinstance(key, int)
        ):
            yield key
            node = node[key]  # type: ignore[index]
            tag = node.get("type") if isinstance(node, dict) else None
        elif is_last and error["type"] == "missing":
            yield key


def _with_keys_corrected(config: dict[str, Any], unknown: list[Keys]) -> dict[str, Any]:
    """Return a copy in which these unknown keys are moved or renamed as their messages suggest."""
    corrected = deepcopy(config)
    for keys in unknown:
        parent, key = value_at(corrected, keys[:-1]), str(keys[-1])
        allowed, value = keys_allowed_at(config, keys[:-1]), parent.pop(key)
        if section := _section_with(key, allowed):
            parent.setdefault(section, {key: value})
        elif nearest := _nearest(key, list(allowed)):
            parent.setdefault(nearest, value)
    return corrected


def _fault(config: dict[str, Any], keys: Keys, errors: list[ErrorDetails]) -> InputError:
    kind, value = errors[0]["type"], errors[0]["input"]
    if kind == "extra_forbidden":
        message = _unknown_key(str(keys[-1]), keys_allowed_at(config, keys[:-1]))
    elif kind == "union_tag_invalid":
        message = _unknown_type(value["type"], _quoted_words(errors[0]["ctx"]["expected_tags"]))
        keys += ("type",) if isinstance(value_at(config, keys), dict) else ()
    elif kind != "union_tag_not_found":
        message = _wrong_value(errors)
    elif misspelt := next((key for key in value if _nearest(key, ["type"])), None):
        message = 'is an unknown key; did you mean "type"?'
        keys += (misspelt,)
    else:
        message = f'found {format_value(value)}, which has no "type"; add one'
    return InputError(message, place=format_place(keys))


def _unknown_key(key: str, allowed: dict[str, set[str]]) -> str:
    if section := _section_with(key, allowed):
        return f'is an unknown key here; it belongs inside "{section}"'
    return f"is an unknown key; {_suggest(key, list(allowed), 'the keys here are')}"


def _unknown_type(tag: Any, names: list[str]) -> str:
    if str(tag).lower() == "flatten" and "dense" in names:
        return 'found the type "flatten"; remove it, since a dense layer flattens its input'
    return f"found the unknown type {format_value(tag)}; {_suggest(tag, sorted(names))}"


def _wrong_value(errors: list[ErrorDetails]) -> str:
    """Describe one value's fault, given an error for each form that the value may take."""
    error = next((each for each in errors if not _is_wrong_form(each)), errors[0])
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if kind == "missing":
        return "is missing; add it (`cnnctl schema` describes every key)"
    if kind == "value_error":
        return str(context["error"])
    found = f"found {format_value(value)}"
    if kind in EXPECTED_BOUNDS:
        limits = {name: f"{n:,.10g}" for name, n in context.items() if isinstance(n, int | float)}
        return f"{found}; use {EXPECTED_BOUNDS[kind].format_map(limits)}"
    if kind == "float_type" and isinstance(value, str) and re.fullmatch(r"\.[0-9]+", value):
        return f"{found}; JSON needs a digit before the point, so write 0{value}"
    if kind == "literal_error" and value == "softmax" and error["loc"][-1] == "activation":
        return f"{found}; remove it, since a classifier ends in a softmax anyway"
    if kind == "literal_error" and len(errors) == 1:
        return f"{found}; {_suggest(value, _quoted_words(context['expected']))}"
    if _is_wrong_form(error):
        return f"{found}; use {' or '.join(dict.fromkeys(map(_expected_form, errors)))}"
    return f"{found}; {error['msg'].lower()}"


def _is_wrong_form(error: ErrorDetails) -> bool:
    return error["type"] in EXPECTED_KINDS or error["type"] == "literal_error"


def _expected_form(error: ErrorDetails) -> str:
    if error.get("ctx", {}).get("class_name") == SourceConfig.__name__:
        return "a path in double quotes, or an object"
    return EXPECTED_KINDS.get(error["type"]) or error["ctx"]["expected"].replace("'", '"')


def _section_with(key: str, allowed: dict[str, set[str]]) -> str | None:
    return next((section for section, inner in allowed.items() if key in inner), None)


def _suggest(word: Any, names: Sequence[str], introduction: str = "use one of") -> str:
    choices = f"{introduction} {', '.join(names)}"
    nearest = _nearest(word, names) if isinstance(word, str) else None
    return f'did you mean "{nearest}"? ({choices})' if nearest else choices


def _nearest(word: str, names: Sequence[str]) -> str | None:
    """Return the name that `word` is a synonym or a likely misspelling of, if there is one."""
    word = word[:100].lower()
    if SYNONYMS.get(word) in names:
        return SYNONYMS[word]
    return next(iter(difflib.get_close_matches(word, names, n=1)), None)


def _quoted_words(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)

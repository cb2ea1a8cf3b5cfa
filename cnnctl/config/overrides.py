"""Applies `--set KEY=VALUE` to a config's JSON before it is validated."""

import re
from typing import Any

from cnnctl.config.document import MAX_DEPTH, NotJsonError, parse_document
from cnnctl.config.places import Keys, format_place, format_value
from cnnctl.core.errors import InputError

ORIGIN = "--set"
PLACE = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[-?[0-9]{1,9}\])*")
KEY = re.compile(r"\[(-?[0-9]+)\]|([^.\[\]]+)")
EXCLUSIVE_KEYS = {("training", "epochs"): "iterations", ("training", "iterations"): "epochs"}
"""Setting one of these keys removes the other, since a config may not have both."""


def apply_override(config: dict[str, Any], override: str) -> Keys:
    """Set one value, creating any missing objects around it, and return its keys."""
    if override.startswith("'") and override.endswith("'"):  # cmd.exe leaves single quotes in.
        override = override[1:-1]
    place, equals, text = override.partition("=")
    place = place.strip()
    if not equals or not PLACE.fullmatch(place) or len(KEY.findall(place)) > MAX_DEPTH:
        raise InputError(
            f"found {format_value(override)}; write KEY=VALUE, as in training.epochs=3 or "
            '"network.layers[0].filters=32"',
            file=ORIGIN,
        )
    *parents, last = (int(index) if index else name for index, name in KEY.findall(place))
    node: Any = config
    keys: Keys = ()
    for key in parents:
        keys += (key := _checked_key(node, key, keys),)
        child = node.get(key) if isinstance(node, dict) else node[key]
        node[key] = node = _as_object(child, keys)
    keys += (last := _checked_key(node, last, keys),)
    node[last] = _parse_value(text, place)
    if keys in EXCLUSIVE_KEYS and node[last] is not None:
        node.pop(EXCLUSIVE_KEYS[keys], None)
    return keys


def _as_object(value: Any, keys: Keys) -> Any:
    """Expand an absent section, or one written as just a path or a name, into an object."""
    if isinstance(value, str) and len(keys) == 2:
        return {"inputs" if keys[0] == "data" else "type": value}
    return {} if value is None else value


def _checked_key(node: Any, key: str | int, keys: Keys) -> str | int:
    """Return `key` as an index into `node`, or say why `node` cannot have it."""
    if isinstance(node, dict) and isinstance(key, str):
        return key
    if isinstance(node, list) and re.fullmatch(r"-?[0-9]{1,9}", str(key)):
        if -len(node) <= int(key) < len(node):
            return int(key) % len(node)
        problem = f"has {len(node)} items, counted from 0, so there is no [{key}]"
    elif isinstance(node, list):
        problem = f"is a list, so it has no {key}; name an item first, as in [0].{key}"
    else:
        problem = f"is {format_value(node)}, which has no {format_place((key,))}; set all of it"
    raise InputError(problem, file=ORIGIN, place=format_place(keys))


def _parse_value(text: str, place: str) -> Any:
    """Parse the value as JSON, or keep it as text if it is not JSON."""
    try:
        return parse_document(text).value if text.strip() else text
    except InputError as error:
        if isinstance(error, NotJsonError):
            return text
        raise InputError(error.message, file=ORIGIN, place=place) from None

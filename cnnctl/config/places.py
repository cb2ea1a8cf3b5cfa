"""Names places in a config, as tuples of keys or as the text that messages and `--set` use."""

import json
from collections.abc import Iterator
from typing import Any

Keys = tuple[str | int, ...]


def format_place(keys: Keys) -> str:
    """Write keys as a place, such as `network.layers[3].kernel`."""
    parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    return "".join(parts).removeprefix(".")


def value_at(config: Any, keys: Keys) -> Any:
    for key in keys:
        config = config[key]
    return config


def format_value(value: Any, limit: int = 60) -> str:
    """Write a value as JSON for a message, cut off after `limit` characters."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= limit else f"{text[:limit]}..."


def differences(old: Any, new: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any, Any]]:
    """Yield each place where two configs differ, with both values. An absent value is None."""
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("type") != new.get("type"):
            yield (*keys, "type"), old.get("type"), new.get("type")
            return
        for key in old | new:
            yield from differences(old.get(key), new.get(key), (*keys, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, (*keys, index))
    elif old != new:
        yield keys, old, new

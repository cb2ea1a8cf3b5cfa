"""Writes a config so that people can read it, with one layer or one setting on each line."""

import json
from typing import Any

WIDTH = 160
INDENT = "  "


def format_config(config: dict[str, Any]) -> str:
    return _format(config, 0) + "\n"


def _format(value: Any, depth: int) -> str:
    line = json.dumps(value, ensure_ascii=False)
    if not value or not isinstance(value, dict | list):
        return line
    if depth > 1 and len(line) <= WIDTH and not _lists_objects(value):
        return line
    if isinstance(value, dict):
        ends = "{}"
        items = [f"{_format(key, 0)}: {_format(item, depth + 1)}" for key, item in value.items()]
    else:
        ends, items = "[]", [_format(item, depth + 1) for item in value]
    body = ",\n".join(INDENT * (depth + 1) + item for item in items)
    return f"{ends[0]}\n{body}\n{INDENT * depth}{ends[1]}"


def _lists_objects(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_lists_objects(item) for item in value.values())
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)

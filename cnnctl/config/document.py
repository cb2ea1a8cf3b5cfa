"""A config's JSON text: parsing it with the line of each value, and writing it for people."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from cnnctl.config.places import format_place
from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes

MAX_BYTES = 2_000_000
MAX_DEPTH = 40
MAX_DIGITS = 30

TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\],:\n]|[^\s{}\[\],:"]+')
TOO_DEEP = f"is nested past the limit of {MAX_DEPTH} levels"
# Advice for a syntax error, by the character at which the parser stops.
HINTS = {
    "/#": "JSON has no comments",
    "'\u201c\u201d\u2018\u2019": 'text goes in plain double quotes: "',
    "TFN": "write true, false and null in lower case, and text in double quotes",
    "\\": "write a backslash twice, or use / in paths",
    ".": "a number needs a digit on each side of its point",
    "\u00a0": "replace this non-breaking space with a plain one",
}
WIDTH = 160
INDENT = "  "


class Document(NamedTuple):
    """A parsed JSON text."""

    value: Any
    lines: dict[str, int]
    """The line on which each place, such as `training.epochs`, stands."""


def read_document(path: Path) -> Document:
    """Read a JSON file, naming it in any error."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"is past the limit of {format_bytes(MAX_BYTES)} for a JSON config")
        return parse_document(data.decode(json.detect_encoding(data), "strict"))
    except OSError as error:
        # Windows would say that permission is denied.
        reason = "it is a folder" if os.path.isdir(path) else error.strerror  # noqa: PTH112
        raise InputError(f"cannot be read: {reason}", file=path) from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        message = "is not UTF-8 text; a config is a JSON file saved as UTF-8"
        raise InputError(message, file=path, place=f"line {line}") from error
    except InputError as error:
        error.file = path
        raise


def parse_document(text: str) -> Document:
    """Parse a JSON text, or raise an error that says where it goes wrong and how to mend it."""
    if not text.strip():
        raise InputError('is empty; a config is a JSON object with "data" and "network"')
    try:
        value = json.loads(text, parse_float=_number, parse_int=_number)
    except json.JSONDecodeError as error:
        raise NotJsonError(
            _explain(error), place=f"line {error.lineno}, column {error.colno}"
        ) from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    return Document(value, _find_lines(text))


class NotJsonError(InputError):
    """The text is not valid JSON."""


def _number(text: str) -> int | float:
    """Parse a number. JSON has only one kind, so `1e3` and `2.0` count as integers."""
    if len(text) <= MAX_DIGITS and text.removeprefix("-").isdecimal():
        return int(text)
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _explain(error: json.JSONDecodeError) -> str:
    """Return a message for a JSON syntax error, with a hint on how to mend it."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not rest.strip():
        return "is not valid JSON: the text ends early; close each bracket and brace"
    hint = next((hint for marks, hint in HINTS.items() if rest[0] in marks), "")
    if "escape" in error.msg:
        hint = HINTS["\\"]
    if before.endswith(",") and rest[0] in "]}":
        hint = f"remove the comma before {rest[0]}"
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    excerpt = rest.splitlines()[0][:20]
    found = f"is not valid JSON: {problem[0].lower()}{problem[1:]}, found {excerpt!r}"
    return f"{found}; {hint}" if hint else found


def _find_lines(text: str) -> dict[str, int]:
    """Return the line of each place in valid JSON, refusing repeated keys and deep nesting."""
    lines: dict[str, int] = {}
    keys: list[str | int] = []
    seen: list[dict[str, int]] = []
    line, previous = 1, ""
    for token in TOKEN.findall(text):
        if token == "\n":
            line += 1
            continue
        if token in ("}", "]"):
            del keys[-1], seen[-1]
        elif token == "," and isinstance(keys[-1], int):
            keys[-1] += 1
        elif token == ":":
            key = keys[-1] = json.loads(previous)
            if key in seen[-1]:
                raise InputError(
                    f"is a repeated key, first given on line {seen[-1][key]}; keep one",
                    place=f"{format_place(tuple(keys))} (line {line})",
                )
            seen[-1][key] = lines[format_place(tuple(keys))] = line
        elif keys and isinstance(keys[-1], int):
            lines[format_place(tuple(keys))] = line
        if token in ("{", "["):
            keys.append(0 if token == "[" else "")
            seen.append({})
            if len(keys) > MAX_DEPTH:
                raise InputError(TOO_DEEP, place=f"line {line}")
        previous = token
    return lines


def format_config(config: dict[str, Any]) -> str:
    """Write a config with one layer or one setting on each line."""
    return _format(config, 0) + "\n"


def _format(value: Any, depth: int) -> str:
    """Format a value. A short one with no list of objects in it stays on one line."""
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

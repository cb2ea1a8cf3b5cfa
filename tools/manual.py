"""Writes the manual's pages of commands, config keys and layers, from the code that defines them.

Run `python -m tools.manual` after changing a command's help or a config field's docstring.
"""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from cnnctl.cli.main import main
from cnnctl.config.json_schema import Schema, config_schema

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
MARK = "<!-- Generated from the code by `python -m tools.manual`. Do not edit it by hand. -->"
LAYERS = "network.layers"
TYPE_NAMES = {"string": "text", "boolean": "true or false"}

COMMANDS_INTRODUCTION = """\
This page is generated from each command's `--help`. [Running cnnctl](running.md) has what they
share: exit codes, overrides, threads and memory."""

CONFIG_INTRODUCTION = """\
This page is generated from the config's schema, and lists every key but those of the
[layers](layers.md). [Running cnnctl](running.md#configs) explains the file itself, and
[`cnnctl init`](commands.md#cnnctl-init) writes one for your data."""

LAYERS_INTRODUCTION = """\
This page is generated from the config's schema. Each entry of `network.layers` is an object whose
`type` is one of these. [Networks](networks.md) explains how layers are joined."""


def pages() -> dict[Path, str]:
    """Return the text of each generated page."""
    blocks = {
        "commands.md": commands_page(),
        "config.md": config_page(),
        "layers.md": layers_page(),
    }
    return {FOLDER / name: "\n\n".join([*parts, MARK]) + "\n" for name, parts in blocks.items()}


def commands_page() -> Iterator[str]:
    yield from ("# Commands", COMMANDS_INTRODUCTION)
    commands = main.commands.items()
    yield table(
        ["command", "what it does"],
        ([f"[`{name}`](#cnnctl-{name})", each.get_short_help_str(200)] for name, each in commands),
    )
    for name, command in commands:
        context = click.Context(command, info_name=name)
        yield f"## cnnctl {name}"
        yield f"```sh\ncnnctl {name} {' '.join(command.collect_usage_pieces(context))}\n```"
        for text in filter(None, (command.help, command.epilog)):
            yield from map(help_paragraph, inspect.cleandoc(text).split("\n\n"))
        if rows := list(option_rows(command, context)):
            yield table(["option", "meaning"], rows)


def option_rows(command: click.Command, context: click.Context) -> Iterator[list[str]]:
    """Yield each option with its help. A list of choices is too wide for the first column."""
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            usage, text = record
            usage, _, listed = usage.partition(" [")
            if listed:
                names = map(code, listed.rstrip("]").split("|"))
                text = f"{text} Choices: {', '.join(names)}."
            yield [", ".join(map(code, usage.split(", "))), text]


def help_paragraph(text: str) -> str:
    """Return a paragraph of help. Click keeps the lines of one that starts with a backspace."""
    if text.lstrip().startswith("\b"):
        return f"```text\n{inspect.cleandoc(text.lstrip()[1:])}\n```"
    return text


def config_page() -> Iterator[str]:
    yield from ("# Config keys", CONFIG_INTRODUCTION)
    previous = None
    for place, model in models(config_schema(), "", set()):
        if place != previous:
            yield f"## {place or 'The top level'}"
        if tags := type_tags(model):
            yield f"### {', '.join(tags)}"
        yield from describe(model, place, leave_out={"type"} if tags else set())
        previous = place


def layers_page() -> Iterator[str]:
    yield from ("# Layers", LAYERS_INTRODUCTION)
    layers = list(objects(config_schema()["$defs"]["NetworkConfig"]["properties"]["layers"]))
    shared = set.intersection(*(set(layer["properties"]) for layer in layers))
    yield "Every layer takes these keys:"
    yield keys_table(layers[0], LAYERS, set(layers[0]["properties"]) - shared | {"type"})
    for layer in sorted(layers, key=type_tags):
        yield f"## {', '.join(type_tags(layer))}"
        yield from describe(layer, LAYERS, leave_out=shared)


def models(model: Schema, place: str, seen: set[str]) -> Iterator[tuple[str, Schema]]:
    """Yield an object's schema and those inside it, each at the first place where it occurs."""
    seen.add(model["title"])
    yield place, model
    for key, field in model["properties"].items():
        for inner in objects(field):
            if inner["title"] not in seen and child(place, key) != LAYERS:
                yield from models(inner, child(place, key), seen)


def child(place: str, key: str) -> str:
    return f"{place}.{key}" if place else key


def alternatives(schema: Schema) -> Iterator[Schema]:
    """Yield each form that a value may take, apart from null."""
    if "$ref" in schema:
        yield config_schema()["$defs"][schema["$ref"].rpartition("/")[2]]
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from alternatives(option)
    elif schema.get("type") != "null":
        yield schema


def objects(schema: Schema) -> Iterator[Schema]:
    """Yield the objects with keys of their own that a value, or an item of it, may be."""
    for form in alternatives(schema):
        if "properties" in form:
            yield form
        elif "items" in form:
            yield from objects(form["items"])


def choices(schema: Schema) -> list[str]:
    return schema.get("enum") or ([schema["const"]] if "const" in schema else [])


def type_tags(model: Schema) -> list[str]:
    """Return the values of `type` that select this object among others, as `conv` does."""
    return choices(model["properties"].get("type", {}))


def describe(model: Schema, place: str, leave_out: set[str]) -> Iterator[str]:
    if "description" in model:
        yield model["description"]
    if set(model["properties"]) - leave_out:
        yield keys_table(model, place, leave_out)


def keys_table(model: Schema, place: str, leave_out: set[str]) -> str:
    rows = [
        [code(key), values(field, child(place, key)), default(model, key), field["description"]]
        for key, field in model["properties"].items()
        if key not in leave_out
    ]
    rows.sort(key=lambda row: row[2] != "required")
    return table(["key", "value", "default", "meaning"], rows)


def default(model: Schema, key: str) -> str:
    if key in model.get("required", ()):
        return "required"
    value = model["properties"][key].get("default")
    return "" if value in (None, [], {}) else code(json.dumps(value))


def values(schema: Schema, place: str) -> str:
    """Return the kinds of value that a key takes, in words."""
    kinds = []
    for form in alternatives(schema):
        if choices(form):
            kinds += map(code, choices(form))
        elif "properties" in form:
            kinds.append(link_to_object(form, place))
        elif form["type"] == "array":
            items = form.get("items") or form["prefixItems"][0]
            kinds.append(f"list ({values(items, place)})")
        else:
            kinds.append(TYPE_NAMES.get(form["type"], form["type"]))
    return ", ".join(dict.fromkeys(kinds))


def link_to_object(model: Schema, place: str) -> str:
    if place.startswith(LAYERS):
        return "[layer](layers.md)" if type_tags(model) else "object"
    first = next(at for at, each in models(config_schema(), "", set()) if each == model)
    return f"[object](#{first.replace('.', '')})"


def code(text: str) -> str:
    return f"`{text}`"


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def cell(text: str) -> str:
    """Return text on one line, with nothing that Markdown would take for a border or a tag."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    pieces[::2] = [piece.replace("<", "&lt;") for piece in pieces[::2]]
    return "".join(pieces).replace("|", r"\|")


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")

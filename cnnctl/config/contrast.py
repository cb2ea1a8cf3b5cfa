"""The settings in which several configs differ, in a few words each."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from cnnctl.config.places import Keys, format_place
from cnnctl.core.strict import StrictModel

UNKNOWN = "?"
"""Stands for a section that is not known, which differs from nothing."""


def contrast(configs: Sequence[Any]) -> dict[str, list[Any]]:
    """Each place that differs, with every config's value there; None where it has none."""
    return {format_place(keys): values for keys, values in _contrast(configs, ())}


def _contrast(values: Sequence[Any], keys: Keys) -> Iterator[tuple[Keys, list[Any]]]:
    known = [value for value in values if value is not UNKNOWN]
    if all(value == known[0] for value in known):
        return
    kinds = {type(value) for value in known}
    if len(kinds) == 1 and isinstance(known[0], StrictModel):
        fields: list[Any] = [value if value is UNKNOWN else _fields(value) for value in values]
        if len({vars(value).get("type") for value in known}) == 1:
            for key in _fields(known[0]):
                inner = [each if each is UNKNOWN else each[key] for each in fields]
                yield from _contrast(inner, (*keys, key))
            return
    if kinds == {list} and any(isinstance(item, StrictModel) for each in known for item in each):
        yield from _contrast_items(values, known, keys)
    else:
        yield keys, [_brief(value) for value in values]


def _contrast_items(
    values: Sequence[Any], known: list[list[Any]], keys: Keys
) -> Iterator[tuple[Keys, list[Any]]]:
    """Lists that end alike are lined up at their ends, so that one layer more is one row."""
    longest, alike = max(map(len, known)), 0
    for last in zip(*map(reversed, known), strict=False):
        if any(item != last[0] for item in last):
            break
        alike += 1
    for index in range(longest - alike):
        items = [
            each if each is UNKNOWN else each[index] if index < len(each) - alike else None
            for each in values
        ]
        yield from _contrast(items, (*keys, index))


def _fields(model: StrictModel) -> dict[str, Any]:
    """Under the names that a config has for them."""
    declared = {key: getattr(type(model), key, None) for key in vars(model)}
    return {
        getattr(declared[key], "alias", None) or key: value for key, value in vars(model).items()
    }


def _brief(value: Any) -> Any:
    """A layer or the like as `conv filters=32 kernel=3`, without what is default."""
    if not isinstance(value, StrictModel):
        return value
    fields = value.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    return _in_words({"type": vars(value).get("type")} | fields)


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        pairs = [f"{key}={_in_words(item)}" for key, item in value.items() if key != "type"]
        return " ".join(filter(None, [value.get("type"), *pairs]))
    if isinstance(value, list):
        return f"[{', '.join(map(_in_words, value))}]"
    return value if isinstance(value, str) else json.dumps(value)

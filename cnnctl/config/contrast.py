"""Finds the settings in which several configs differ, for the table that `compare` prints.

A place is a setting's path, such as `training.epochs`, and a section is an object in the config.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from cnnctl.config.places import Keys, format_place
from cnnctl.core.strict import StrictModel

UNKNOWN = "?"
"""Stands for a section that is not known, and which therefore never counts as a difference."""


def contrast(configs: Sequence[Any]) -> dict[str, list[Any]]:
    """Return each place that differs, with every config's value there, or None if it has none."""
    return {format_place(keys): values for keys, values in _contrast(configs, ())}


def _contrast(values: Sequence[Any], keys: Keys) -> Iterator[tuple[Keys, list[Any]]]:
    known = [value for value in values if value is not UNKNOWN]
    if all(_same(value, known[0]) for value in known):
        return
    are_sections = all(isinstance(value, StrictModel) for value in known)
    # Optimizers of different types are compared field by field, but layers are not.
    if are_sections and not (keys and isinstance(keys[-1], int) and _types_differ(known)):
        yield from _contrast_fields(values, known, keys)
    elif all(isinstance(each, list) for each in known) and any(
        isinstance(item, StrictModel) for each in known for item in each
    ):
        yield from _contrast_items(values, known, keys)
    else:
        yield keys, [_brief(value) for value in values]


def _same(one: Any, other: Any) -> bool:
    """Compare two values, taking a size such as `3` to equal `[3, 3]`."""
    if isinstance(one, int) and isinstance(other, list) and other:
        return all(each == one for each in other)
    return _same(other, one) if isinstance(one, list) and isinstance(other, int) else one == other


def _types_differ(sections: list[StrictModel]) -> bool:
    return len({vars(each).get("type") for each in sections}) > 1


def _contrast_fields(
    values: Sequence[Any], known: list[StrictModel], keys: Keys
) -> Iterator[tuple[Keys, list[Any]]]:
    """Compare sections. A field that only some of them have counts if it is not at its default."""
    fields = {id(each): _fields(each) for each in known}
    chosen = {key for each in known if _types_differ(known) for key in _stated(each)}
    for key in dict.fromkeys(key for each in fields.values() for key in each):
        if key in chosen or all(key in each for each in fields.values()):
            inner = [each if each is UNKNOWN else fields[id(each)].get(key) for each in values]
            yield from _contrast(inner, (*keys, key))


def _contrast_items(
    values: Sequence[Any], known: list[list[Any]], keys: Keys
) -> Iterator[tuple[Keys, list[Any]]]:
    """Compare lists. Equal last items are lined up, so that an inserted layer is one difference."""
    longest, alike = max(map(len, known)), 0
    for last in zip(*map(reversed, known), strict=False):
        if any(_contrast(last, (0,))):
            break
        alike += 1
    for index in range(longest - alike):
        items = [
            each if each is UNKNOWN else each[index] if index < len(each) - alike else None
            for each in values
        ]
        yield from _contrast(items, (*keys, index))


def _fields(model: StrictModel) -> dict[str, Any]:
    """Return a section's values under the keys that a config uses for them."""
    fields = {type(model).model_fields[key].alias or key: value for key, value in model}
    if "stride" in fields and fields["stride"] is None:  # A pool's stride defaults to its size.
        fields["stride"] = fields["size"]
    return fields


def _brief(value: Any) -> Any:
    """Summarise a section as in `conv filters=32 kernel=3`, leaving out its defaults."""
    if not isinstance(value, StrictModel):
        return value
    return _in_words({"type": vars(value).get("type")} | _stated(value))


def _stated(model: StrictModel) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_defaults=True, exclude_none=True)


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        pairs = [f"{key}={_in_words(item)}" for key, item in value.items() if key != "type"]
        return " ".join(filter(None, [value.get("type"), *pairs]))
    if isinstance(value, list):
        return f"[{', '.join(map(_in_words, value))}]"
    return value if isinstance(value, str) else json.dumps(value)

"""Which keys a place in a config takes, read from the schema, and the nearest to a wrong one."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from cnnctl.config.places import Keys

Schema = dict[str, Any]

# Names from Keras and PyTorch that look nothing like ours.
FOREIGN = {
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


def nearest(word: str, names: Sequence[str]) -> str | None:
    word = word[:100].lower()
    if FOREIGN.get(word) in names:
        return FOREIGN[word]
    return next(iter(difflib.get_close_matches(word, names, n=1)), None)


class Vocabulary:
    """The keys of the object at one place of a config."""

    def __init__(self, config: Any, keys: Keys) -> None:
        from cnnctl.config.json_schema import config_schema

        self._root = config_schema()
        schema, node = self._root, config
        for key in keys:
            form = self._form_of(schema, node)
            schema = form.get("properties", {}).get(key) or form.get("items", {})
            node = node[key]
        self._properties: dict[str, Schema] = self._form_of(schema, node).get("properties", {})
        self.keys = [key for key in self._properties if key != "$schema"]

    def section_with(self, key: str) -> str | None:
        """The key here whose own object takes `key`."""
        for name, schema in self._properties.items():
            if any(key in form.get("properties", {}) for form in self._forms(schema)):
                return name
        return None

    def _forms(self, schema: Schema) -> Iterator[Schema]:
        """Each alternative that a schema allows."""
        if "$ref" in schema:
            yield self._root["$defs"][schema["$ref"].rpartition("/")[2]]
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            for option in options:
                yield from self._forms(option)
        else:
            yield schema

    def _form_of(self, schema: Schema, node: Any) -> Schema:
        """The alternative that `node` is meant to be."""
        kind = "array" if isinstance(node, list) else "object"
        forms = [form for form in self._forms(schema) if form.get("type") == kind]
        if len(forms) > 1 and isinstance(node, dict):
            forms = [form for form in forms if node.get("type") in _types(form)]
        return forms[0] if forms else {}


def _types(form: Schema) -> list[str | None]:
    """The values of `type` that choose this form; None if it may be left out."""
    tag = form.get("properties", {}).get("type", {})
    return [*tag.get("enum", [tag.get("const")]), *([None] if "default" in tag else [])]

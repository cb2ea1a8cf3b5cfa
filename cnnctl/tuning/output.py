"""The tuned config: the user's own text with a few values changed, and paths that still hold."""

import copy
import json
from pathlib import Path
from typing import Any

from cnnctl.config.overrides import apply_override
from cnnctl.config.places import Keys, differences, value_at
from cnnctl.config.source import ConfigSource
from cnnctl.config.whole import Config
from cnnctl.config.writing import format_config
from cnnctl.core.errors import InputError
from cnnctl.core.outputs import check_output_path, write_output
from cnnctl.init.draft import nearby
from cnnctl.tuning.space import Changes


def check_output(source: ConfigSource, output: Path) -> None:
    """Refuse an output that would replace an input, or a file that is not an earlier result."""
    data = source.config.data
    inputs = [source.origins.file, *(data.paths if data else ())]
    if output.exists() and any(p and Path(p).exists() and output.samefile(p) for p in inputs):
        raise InputError(f"{output} is an input; name another file with -o", place="--output")
    check_output_path(output, ".json")


def changed(fields: dict[str, Any], changes: Changes) -> dict[str, Any]:
    """Return a copy of a config's fields with the changes made."""
    fields = copy.deepcopy(fields)
    for place, value in changes.items():
        apply_override(fields, f"{place}={json.dumps(value)}")
    return fields


def write_tuned(source: ConfigSource, changes: Changes, output: Path) -> None:
    """Write the user's config with the changes."""
    fields = changed(_moved(source, output.parent), changes)
    with write_output(output) as file:
        file.write(format_config(fields).encode())


def _moved(source: ConfigSource, folder: Path) -> dict[str, Any]:
    """Return the config's fields, with new paths where the old would not hold from `folder`."""
    fields = copy.deepcopy(source.fields)
    from_there = Config.model_validate(fields).resolved(folder).written()
    for keys, _, path in differences(from_there, source.config.written()):
        keys = _as_written(fields, keys)
        value_at(fields, keys[:-1])[keys[-1]] = nearby(path, folder)
    home = source.origins.file.parent if source.origins.file else Path()
    schema = fields.get("$schema")
    if schema and not Path(schema).is_absolute() and (home / schema).is_file():
        fields["$schema"] = nearby(str((home / schema).resolve()), folder)
    return fields


def _as_written(fields: dict[str, Any], keys: Keys) -> Keys:
    """Return the keys of a path in the user's own text, where a source may be just its path."""
    return keys[:-1] if isinstance(value_at(fields, keys[:-1]), str) else keys

"""The tuned config: the user's own text with a few values changed, and paths that still hold."""

import copy
import json
from pathlib import Path
from typing import Any

from cnnctl.config.overrides import apply_override
from cnnctl.config.places import Keys, differences, value_at
from cnnctl.config.source import ConfigSource, read_config
from cnnctl.config.whole import Config
from cnnctl.config.writing import format_config
from cnnctl.core.errors import InputError
from cnnctl.core.files import check_output_path, replace_atomically
from cnnctl.init.draft import nearby
from cnnctl.tuning.journal import journal_path
from cnnctl.tuning.space import Changes


def check_output(source: ConfigSource, output: Path) -> None:
    check_output_path(output, ".json")
    data = source.config.data
    inputs = [source.origins.file, *(data.paths if data else ())]
    if output.exists() and any(p and Path(p).exists() and output.samefile(p) for p in inputs):
        raise InputError(f"{output} is an input; name another file with -o", place="--output")
    if output.exists() and not (journal_path(output).exists() or _is_tuned(source, output)):
        message = "is no earlier result of tune, so is not replaced; name another file with -o"
        raise InputError(message, file=output)


def _is_tuned(source: ConfigSource, output: Path) -> bool:
    """Whether it is this config, but for settings of the kind that is searched."""
    try:
        found = differences(read_config(output).config.written(), source.config.written())
    except InputError:
        return False
    return all(keys[0] == "training" or keys[-1] == "rate" for keys, *_ in found)


def changed(fields: dict[str, Any], changes: Changes) -> dict[str, Any]:
    fields = copy.deepcopy(fields)
    for place, value in changes.items():
        apply_override(fields, f"{place}={json.dumps(value)}")
    return fields


def write_tuned(source: ConfigSource, changes: Changes, output: Path) -> None:
    fields = changed(_moved(source, output.parent), changes)
    with replace_atomically(output) as file:
        file.write(format_config(fields).encode())


def _moved(source: ConfigSource, folder: Path) -> dict[str, Any]:
    """Only the paths that would lead elsewhere from `folder` are written anew."""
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
    """A source may be just its path."""
    return keys[:-1] if isinstance(value_at(fields, keys[:-1]), str) else keys

"""Reads a config, and remembers where each of its values came from so that errors can say so.

A place is a value's path in the config, such as `training.epochs`.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cnnctl.config.document import Document, parse_document, read_document
from cnnctl.config.faults import find_faults
from cnnctl.config.overrides import ORIGIN, apply_override
from cnnctl.config.places import Keys, differences, format_place, format_value, value_at
from cnnctl.config.whole import Config
from cnnctl.core.errors import CnnctlError, ConfigError, InputError

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Origins:
    """Where a config's values came from: a file with the line of each place, or `--set`."""

    file: Path | None
    lines: dict[str, int]
    overridden: list[str]
    """The places that `--set` changed."""

    def locate(self, error: CnnctlError) -> None:
        """Add the file and the line to an error that knows only its place in the config."""
        place = error.place
        if error.file is not None or not place or place.startswith("--"):
            return
        was_set = any(_is_within(place, each) for each in self.overridden)
        was_made = place not in self.lines and any(
            _is_within(each, place) for each in self.overridden
        )
        if was_set or was_made:
            error.file = ORIGIN
            return
        error.file = self.file
        if line := self.line_of(place):
            error.place = f"{place} (line {line})"

    def line_of(self, place: str) -> int:
        """Return the line of a place or else of the nearest object around it, or 0 if unknown."""
        known = [each for each in self.lines if _is_within(place, each)]
        return self.lines[max(known, key=len)] if known else 0


@dataclass(frozen=True)
class ConfigSource:
    """A valid config together with its origins."""

    config: Config
    """The validated config, whose paths are absolute."""
    origins: Origins
    fields: dict[str, Any]
    """The JSON as the user wrote it, with the overrides applied."""

    @property
    def name(self) -> str:
        return config_name(self.origins.file or {})

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add the config's file and line to any error that is raised within."""
        try:
            yield
        except CnnctlError as error:
            self.origins.locate(error)
            raise


def config_name(given: ConfigLike) -> str:
    """Return the name that a run of this config gets by default."""
    return "run" if isinstance(given, Mapping) else Path(given).stem


def read_config(
    given: ConfigLike,
    overrides: Sequence[str] = (),
    sources: Mapping[str, dict[str, Any]] | None = None,
) -> ConfigSource:
    """Read and validate a config from a file or a dictionary.

    Paths count from the file's folder, or for a dictionary from the working directory. `overrides`
    are the values of `--set`. `sources` replace data sources, by their keys under `data`.
    """
    file = None if isinstance(given, Mapping) else Path(given)
    fields, lines = read_document(file) if file else _from_python(given)
    if not isinstance(fields, dict):
        raise InputError(
            f'found {format_value(fields)}; a config is an object with "data" and "network"',
            file=file,
        )
    overrides = [overrides] if isinstance(overrides, str) else overrides
    changed = [apply_override(fields, override) for override in overrides]
    for split, source in (sources or {}).items():
        _replace_source(fields, split, source)
    origins = Origins(file, lines, [format_place(keys) for keys in changed])
    try:
        config = Config.model_validate(fields)
    except ValidationError:
        raise _config_error(fields, origins) from None
    try:
        config = _with_absolute_paths(config, file.parent if file else Path(), changed)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"has a path that no file can have ({error})", file=file) from error
    return ConfigSource(config, origins, fields)


def _config_error(fields: dict[str, Any], origins: Origins) -> ConfigError:
    """Return one error that lists the faults of an invalid config in the order of its lines."""
    faults, has_more = find_faults(fields)
    faults.sort(key=lambda fault: origins.line_of(fault.place or ""))
    for fault in faults:
        origins.locate(fault)
    if len(faults) == 1:
        error = ConfigError(faults[0].message, file=faults[0].file, place=faults[0].place)
    else:
        heading = f"the config has {'more than ' if has_more else ''}{len(faults)} faults:"
        error = ConfigError("\n  ".join([heading, *map(str, faults)]))
    error.faults = faults
    return error


def _replace_source(fields: dict[str, Any], split: str, source: dict[str, Any]) -> None:
    """Replace a data source, but keep what the config says about a table's columns."""
    if not isinstance(data := fields.setdefault("data", {}), dict):
        return  # Validation will report this.
    own = data[split] if isinstance(data.get(split), dict) else {}
    kept = ("groups",) if source["inputs"].endswith(".npy") else set(own) - {"targets", "sheet"}
    data[split] = {key: own[key] for key in kept if key in own} | source


def _from_python(fields: Any) -> Document:
    """Pass a dictionary through JSON, so that tuples, paths and NumPy's numbers are accepted."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    try:
        text = json.dumps(dict(fields), default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the config holds what JSON cannot: {error}") from error
    return Document(parse_document(text).value, {})


def _with_absolute_paths(config: Config, folder: Path, changed: list[Keys]) -> Config:
    """Paths in the file count from its folder, those in `--set` from the working directory."""
    from_file = config.resolved(folder)
    if not changed:
        return from_file
    fields = from_file.written()
    for keys, _, typed in differences(from_file.written(), config.resolved(Path()).written()):
        if any(keys[: len(each)] == each for each in changed):
            value_at(fields, keys[:-1])[keys[-1]] = typed
    return Config.model_validate(fields)


def _is_within(place: str, outer: str) -> bool:
    return place == outer or place.startswith((f"{outer}.", f"{outer}["))

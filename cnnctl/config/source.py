"""A config together with where each of its values came from."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cnnctl.config.document import Document, parse_document, read_document
from cnnctl.config.faults import first_fault
from cnnctl.config.overrides import ORIGIN, apply_override
from cnnctl.config.places import Keys, differences, format_place, format_value, value_at
from cnnctl.config.whole import Config
from cnnctl.core.errors import CnnctlError, InputError

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Origins:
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
        if known := [each for each in self.lines if _is_within(place, each)]:
            error.place = f"{place} (line {self.lines[max(known, key=len)]})"


@dataclass(frozen=True)
class ConfigSource:
    config: Config
    """With absolute paths."""
    origins: Origins
    fields: dict[str, Any]
    """As the user wrote them, with the overrides."""

    @property
    def name(self) -> str:
        return config_name(self.origins.file or {})

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors raised within say which file and line they are about."""
        try:
            yield
        except CnnctlError as error:
            self.origins.locate(error)
            raise


def config_name(given: ConfigLike) -> str:
    return "run" if isinstance(given, Mapping) else Path(given).stem


def read_config(
    given: ConfigLike,
    overrides: Sequence[str] = (),
    sources: Mapping[str, dict[str, Any]] | None = None,
) -> ConfigSource:
    """Read a file, or take a dictionary, whose paths then count from the working directory.

    `sources` take the place of the data that it names, by their keys under `data`.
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
    for role, source in (sources or {}).items():
        _replace_source(fields, role, source)
    origins = Origins(file, lines, [format_place(keys) for keys in changed])
    try:
        config = Config.model_validate(fields)
    except ValidationError as invalid:
        keys, message = first_fault(invalid, fields)
        error = InputError(message, place=format_place(keys))
        origins.locate(error)
        raise error from None
    try:
        config = _with_absolute_paths(config, file.parent if file else Path(), changed)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"has a path that no file can have ({error})", file=file) from error
    return ConfigSource(config, origins, fields)


def _replace_source(fields: dict[str, Any], role: str, source: dict[str, Any]) -> None:
    """What the config says of a table's columns also holds for another table."""
    if not isinstance(data := fields.setdefault("data", {}), dict):
        return  # which validation reports
    own = data[role] if isinstance(data.get(role), dict) else {}
    kept = ("groups",) if source["inputs"].endswith(".npy") else set(own) - {"targets", "sheet"}
    data[role] = {key: own[key] for key in kept if key in own} | source


def _from_python(fields: Any) -> Document:
    """By way of JSON, so that tuples, paths and NumPy's numbers mean what they would in a file."""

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

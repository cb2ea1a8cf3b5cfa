"""Training on arrays and frames, which are saved in the run folder for the config to name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cnnctl.config.source import ConfigLike, ConfigSource, config_name, read_config
from cnnctl.core.errors import InputError
from cnnctl.data.in_memory import DataWriter, has_names, is_frame
from cnnctl.runs.folder import CHECKPOINT, LOG, RunFolder, fold_name

Pair = tuple[Any, Any]
"""Inputs, and their targets or None."""


def as_pair(given: Any, name: str) -> Pair:
    """Return the argument `name` as inputs and targets."""
    if not isinstance(given, tuple | list):
        return given, None
    if len(given) != 2:
        raise InputError("give (x, y), or a frame that holds its targets", place=name)
    return given[0], given[1]


@contextmanager
def saved_in_run(
    config: ConfigLike,
    overrides: Sequence[str],
    pairs: Mapping[str, Pair],
    out: Path | None,
    resume: bool,
) -> Iterator[tuple[ConfigSource, Path, DataWriter]]:
    """Save the data, and yield a config that names it. A refused run leaves nothing behind."""
    with RunFolder(out, config_name(config), resume) as folder:
        was_there = out is not None and out.exists()
        if resume:
            folder.check(has_folds=folder.has(fold_name(0)))
        folder.claim()
    writer = DataWriter(folder.path)
    try:
        yield read_config(config, overrides, _sources(writer, pairs)), folder.path, writer
    except BaseException as error:
        has_begun = any(map(folder.has, (LOG, CHECKPOINT, fold_name(0))))
        if not has_begun or (resume and isinstance(error, InputError)):
            for path in writer.new_files:
                with suppress(OSError):  # On Windows, a store may still have the file open.
                    path.unlink()
            with suppress(OSError):
                if not was_there:
                    folder.path.rmdir()
        raise


@contextmanager
def blaming_arguments(writer: DataWriter) -> Iterator[None]:
    """Make errors name `x` and `y`, and not the files that stand for them."""
    try:
        yield
    except InputError as error:
        error.file = error.file and writer.renamed(str(error.file))
        error.message = writer.renamed(error.message)
        raise


def _sources(writer: DataWriter, pairs: Mapping[str, Pair]) -> dict[str, dict[str, Any]]:
    """Write each pair, and return the config's source for each."""
    sources: dict[str, dict[str, Any]] = {}
    for split, (x, y) in pairs.items():
        if is_frame(x) and (has_names(x) or y is None or isinstance(y, str | int)):
            trained = sources.get("train", {}).get("target", [])
            names = trained if isinstance(trained, list) else [str(trained)]
            sources[split] = writer.frame(split, x, y, names)
        else:
            sources[split] = writer.arrays(split, x, y)
    return sources

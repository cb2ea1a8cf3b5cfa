"""Checks that a resumed run, and every MPI rank, has the same config and data."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import ValidationError

from cnnctl.config.places import Keys, differences, format_place, format_value
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.core.version import VERSION
from cnnctl.data.config import PATH_KEYS, Leak
from cnnctl.data.leaks.history import ResumedRun, TrainingHistory
from cnnctl.data.tables.dates import are_dates
from cnnctl.data.tables.numbers import split_unit
from cnnctl.runs.archive import Archive, read_archive
from cnnctl.runs.checkpoint import unpack_checkpoint
from cnnctl.runs.model_file import read_meta
from cnnctl.runs.provenance import read_provenance
from cnnctl.runs.setup import Setup
from cnnctl.training.state import TrainState

LENGTHS = (("training", "epochs"), ("training", "iterations"))
SOURCES = ("train", "validation", "test")
ADVICE = "undo that, or train in a new folder (network.weights can start from this model)"


def identity(setup: Setup) -> dict[str, Any]:
    """Return what a checkpoint stores of its run, so that no other run resumes from it."""
    return {
        "config": setup.config.written(),
        "fingerprint": setup.dataset.fingerprint,
        "first_format": setup.first_format,
    }


def resumed_run(checkpoint: Path, first: Path) -> ResumedRun:
    """Return how a checkpoint's run loaded its data.

    A fold that has not begun has no checkpoint, and takes that of the `first` fold.
    """
    has_begun = checkpoint.exists()
    meta = read_archive(checkpoint if has_begun else first, with_arrays=False).meta
    history = read_provenance(checkpoint).history if has_begun else TrainingHistory()
    return ResumedRun(
        first_format=meta["run"].get("first_format", meta["format"]),
        preprocessing=read_meta(meta).preprocessing,
        splits=history.splits[: len(history.splits) - history.inherited],
    )


def as_it_began(config: Config, path: Path) -> tuple[Config, TrainingHistory]:
    """Return the config with the defaults that the run began with, and its weights' history."""
    archive = read_archive(path, with_arrays=False)
    first = _saved_identity(archive, path)[0]
    saved, config = first.data, _with_first_categories(config, archive)
    if not first.training.calibrate:
        training = config.training.model_copy(update={"calibrate": False})
        config = config.model_copy(update={"training": training})
    if (data := config.data) and saved:
        if set(data.allow_leaks) <= set(saved.allow_leaks):
            data = data.model_copy(update={"allow_leaks": saved.allow_leaks})
        if data.positive is None:
            data = data.model_copy(update={"positive": saved.positive})
        config = config.model_copy(update={"data": data})
    if config.network.weights is None:
        return config, TrainingHistory()
    return config, read_provenance(path).history.before_last_run()


def open_checkpoint(path: Path, setup: Setup, reporter: Reporter) -> TrainState:
    """Return a checkpoint's state, refusing any change to the data or the config but more steps."""
    archive = read_archive(path)
    config, fingerprint = _saved_identity(archive, path)
    extensions: list[str] = []
    changes: list[str] = []
    for keys, old, new in differences(config.written(), setup.config.written()):
        if _is_data_path(keys):
            continue  # Data may have moved. The fingerprint says if it has changed.
        change = f"{format_place(keys)} was {_show(old)} and is now {_show(new)}"
        is_longer = keys in LENGTHS and None not in (old, new) and new > old
        (extensions if is_longer else changes).append(change)
    if fingerprint != setup.dataset.fingerprint and not changes:
        changes.append(f"the data in {setup.dataset.config.train.inputs} or its parts has changed")
    if changes:
        raise InputError(f"cannot resume: {listing(changes, 5)}; {ADVICE}", file=path)
    state = unpack_checkpoint(archive, setup.plan, path)
    if extensions:
        reporter.notice(
            f"Extending the run: {extensions[0]}. The schedule is stretched to the new length."
        )
    return state


def _saved_identity(archive: Archive, path: Path) -> tuple[Config, str]:
    """Return the run's config, in which newer keys take their defaults, and its fingerprint."""
    try:
        run = archive.meta["run"]
        if archive.meta["format"] == 1:  # Format 1 had no leak checks or calibration.
            run["config"]["data"]["allow_leaks"] = list(get_args(Leak))
            run["config"]["training"]["calibrate"] = False
        # Format 2 did not look for groups in file names, or for shortcuts.
        if archive.meta["format"] == 2:
            allowed = run["config"]["data"].get("allow_leaks", [])
            run["config"]["data"]["allow_leaks"] = sorted({*allowed, "groups", "shortcuts"})
        config = _with_first_categories(Config.model_validate(run["config"]), archive)
        return config, run["fingerprint"]
    except (KeyError, TypeError, ValidationError):
        message = f"is not a checkpoint that cnnctl {VERSION} can resume; train in a new folder"
        raise InputError(message, file=path) from None


def _with_first_categories(config: Config, archive: Archive) -> Config:
    """Keep as categories the dates and the numbers with units that the run first read as such."""
    if config.data is None:
        return config
    source = config.data.train
    columns = archive.meta["preprocessing"].get("columns", [])
    cells = {column["name"]: column.get("categories") or [] for column in columns}
    names = [
        name
        for name, texts in cells.items()
        if are_dates(Counter(texts)) or any(split_unit(text)[1] for text in texts)
    ]
    text = [*source.text, *(name for name in names if name not in source.text)]
    data = config.data.model_copy(update={"train": source.model_copy(update={"text": text})})
    return config.model_copy(update={"data": data})


def _is_data_path(keys: Keys) -> bool:
    in_source = len(keys) == 3 and keys[1] in SOURCES and keys[2] in PATH_KEYS
    return keys[0] == "data" and (in_source or keys[1:] == ("cache",))


def _show(value: Any) -> str:
    return "not set" if value is None else format_value(value, 200)


def require_agreement(ranks: Ranks, setup: Setup, step: int, parameters: Array) -> None:
    """Refuse ranks that would not train the same model. Their paths may differ."""
    if ranks.size == 1:
        return
    paths = {"data": {*SOURCES, "cache"}, "network": {"weights", "pretrained", "beside"}}
    config = setup.config.model_dump(mode="json", exclude=paths)
    facts = {
        "config": json.dumps(config, sort_keys=True).encode(),
        "data": setup.dataset.fingerprint.encode(),
        "checkpoint": str(step).encode(),
        "starting weights": parameters.tobytes(),
    }
    digests = b"".join(hashlib.sha256(fact).digest()[:8] for fact in facts.values())
    everyone = ranks.gather(np.frombuffer(digests, np.uint64))
    for name, column in zip(facts, everyone.T, strict=True):
        if (column != column[0]).any():
            raise InputError(
                f"rank {(column != column[0]).argmax()} and rank 0 differ in their {name}; "
                "every machine needs the same config, data and run folder"
            )

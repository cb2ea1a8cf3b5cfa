"""`tune`: searching settings inside the training part, and writing the config that does best."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnctl.api.api import open_backend
from cnnctl.api.loaded_model import PathLike
from cnnctl.api.warner import Warner
from cnnctl.backends.base import Backend
from cnnctl.config.source import ConfigLike, ConfigSource, read_config
from cnnctl.core.errors import InputError
from cnnctl.core.extras import require_extra
from cnnctl.core.reporter import Reporter

ENDING_SECONDS = 0.5
"""Kept back for starting Python and for writing, unless that is over a twentieth of the time."""


@dataclass(frozen=True)
class TuneResult:
    config: Path
    """The file that was written."""
    trials: int
    """How many have ended, with those of earlier calls."""
    best: dict[str, Any] | None
    """The trial whose `changes` were written. Its `scores` are optimistic, as it was chosen by
    them. None where no trial was completed, and the config is written unchanged."""
    original: dict[str, Any] | None
    """The trial of the config as it was given."""
    history: list[dict[str, Any]]
    folds: int | None
    share: float | None
    """Of its config's steps, those that each trial took."""
    seconds: float


def tune(
    config: ConfigLike,
    output: PathLike = "tuned.json",
    *,
    minutes: float = 10,
    overrides: Sequence[str] = (),
    backend: str = "auto",
    threads: int | None = None,
) -> TuneResult:
    """Search for better settings for up to `minutes`, and write the config to `output`.

    A second call with the same config, data and output continues the search.
    """
    started = time.monotonic()
    source = read_config(config, overrides)
    engine = open_backend(backend, threads)
    return tune_source(source, Path(output), minutes, engine, Warner(), started)


def tune_source(
    source: ConfigSource,
    output: Path,
    minutes: float,
    backend: Backend,
    reporter: Reporter,
    started: float,
) -> TuneResult:
    """`started` is when the minutes began, by `time.monotonic`."""
    if not 0 < minutes < math.inf:
        raise InputError(f"found {minutes}; give a number above 0, such as 0.5", place="--minutes")
    require_extra("tune", "tuning", "optuna")
    from cnnctl.tuning.choice import comparable
    from cnnctl.tuning.clock import Clock
    from cnnctl.tuning.job import Job

    clock = Clock(reporter, started, 60 * minutes - min(ENDING_SECONDS, 3 * minutes))
    job = Job(source, output, backend, clock)
    with source.blamed():
        job.run()
    history = [trial.described(number) for number, trial in enumerate(job.trials, start=1)]
    entries = {id(trial): entry for trial, entry in zip(job.trials, history, strict=True)}
    current = comparable(job.trials)
    return TuneResult(
        config=output,
        trials=len(history),
        best=entries.get(id(job.best)),
        original=entries[id(current[0])] if current else None,
        history=history,
        folds=current[0].made_by.folds if current else None,
        share=current[0].made_by.share if current else None,
        seconds=clock.elapsed,
    )

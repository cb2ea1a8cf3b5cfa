"""`tune`: searching settings inside the training split, and writing the config that does best."""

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
"""This time, or a twentieth of the budget if less, is kept for start-up and for writing."""


@dataclass(frozen=True)
class TuneResult:
    """What `tune` has tried and written. Wherever a path is wanted, it stands for its `config`."""

    config: Path
    """The file that was written."""
    trials: int
    """The number of trials that have ended, including those of earlier calls."""
    best: dict[str, Any] | None
    """The trial whose `changes` were written. Its `scores` are optimistic, as it was chosen by
    them. None where no trial was completed, and the config is written unchanged."""
    original: dict[str, Any] | None
    """The trial of the config as it was given."""
    history: list[dict[str, Any]]
    folds: int | None
    share: float | None
    """The share of its config's steps that each trial took."""
    seconds: float

    def __fspath__(self) -> str:
        return str(self.config)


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
    """Tune a config that has been read. `started` is the `time.monotonic` of the call."""
    if not 0 < minutes < math.inf:
        raise InputError(f"found {minutes}; give a number above 0, such as 0.5", place="--minutes")
    require_extra("tune", "tuning", "optuna")
    from cnnctl.tuning.choice import choose, comparable
    from cnnctl.tuning.job import TuningJob

    deadline = started + 60 * minutes - min(ENDING_SECONDS, 3 * minutes)
    job = TuningJob(source, output, backend, reporter)
    with source.blamed():  # This adds the config's file and line to any error.
        job.run(minutes, deadline)
    current = comparable(job.trials)
    best = choose(current)
    return TuneResult(
        config=output,
        trials=len(job.trials),
        best=best.described() if best else None,
        original=current[0].described() if current else None,
        history=[trial.described() for trial in job.trials],
        folds=current[0].budget.folds if current else None,
        share=current[0].budget.share if current else None,
        seconds=time.monotonic() - started,
    )

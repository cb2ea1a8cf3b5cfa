"""What `import cnnctl` offers: the jobs of the command line, with its notices as warnings."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnctl.api.loaded_model import LoadedModel, PathLike, optional_path
from cnnctl.api.warner import Warner, warn
from cnnctl.backends.base import Backend
from cnnctl.backends.select import select_backend
from cnnctl.core.errors import InputError
from cnnctl.program.precision import Precision

# A program that only predicts should not wait for what trains and scores.
if TYPE_CHECKING:
    from cnnctl.api.train import TrainResult
    from cnnctl.config.source import ConfigLike


def train(
    config: "ConfigLike",
    x: Any = None,
    y: Any = None,
    *,
    validation_data: Any = None,
    test_data: Any = None,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    resume: bool = False,
    backend: str = "auto",
    threads: int | None = None,
) -> "TrainResult":
    """Train from a config file or a dictionary, and write a run folder.

    `x` is an array or a frame, in the place of the config's training data; a path there is `out`.
    `y` has the targets or, for a frame, may name their columns. `validation_data` and `test_data`
    are each `(x, y)` or a frame. `overrides` are written as for `--set`: `["training.epochs=3"]`.
    """
    from cnnctl.api.given_data import as_pair, blaming_arguments, saved_in_run
    from cnnctl.api.train import Trainer
    from cnnctl.config.source import read_config
    from cnnctl.reporting.headline import run_headline
    from cnnctl.reporting.scores import caveats

    if isinstance(x, str | os.PathLike) and out is None and y is None:
        x, out = None, x
    if isinstance(x, str | os.PathLike) or (x is None and y is not None):
        raise InputError("must be an array or a frame; the config names any files", place="x")
    others = {"validation": validation_data, "test": test_data}
    pairs = {"train": (x, y)} if x is not None else {}
    pairs |= {name: as_pair(xy, f"{name}_data") for name, xy in others.items() if xy is not None}
    engine = open_backend(backend, threads)
    if pairs:
        saving = saved_in_run(config, overrides, pairs, optional_path(out), resume)
        with saving as (source, folder, writer), blaming_arguments(writer):
            result = Trainer(engine, Warner(writer.renamed)).train(source, folder, resume)
    else:
        source = read_config(config, overrides)
        result = Trainer(engine, Warner()).train(source, optional_path(out), resume)
    warn(caveats(run_headline(vars(result))))
    return result


def load(
    path: PathLike,
    *,
    threshold: float | None = None,
    tta: bool = False,
    precision: Precision = "float32",
    backend: str = "auto",
    threads: int | None = None,
) -> LoadedModel:
    """Open a model file, or the one in a run folder.

    A `threshold` takes the place of the stored one. With `tta`, all its outputs are means over
    the flips and shifts that training used.
    """
    engine = open_backend(backend, threads, precision)
    return LoadedModel(Path(path).absolute(), engine, tta, threshold)


def open_backend(name: str, threads: int | None, precision: Precision = "float32") -> Backend:
    """Select a back end, and warn if there is something to know about it."""
    backend = select_backend(name, threads, precision)
    warn([backend.notice] if backend.notice else [])
    return backend

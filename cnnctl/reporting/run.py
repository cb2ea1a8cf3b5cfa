"""The pictures and the report of a run, drawn once training has let go of its memory."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array
from cnnctl.core.files import cache_folder
from cnnctl.data.stream import InputStream
from cnnctl.inference.forward import MAX_ROWS
from cnnctl.inference.predictor import Predictor
from cnnctl.network.network import OUTPUT
from cnnctl.reporting.paths import path_shortener
from cnnctl.reporting.regions import Points, Regions
from cnnctl.runs.folder import CONFIG, CURVES, REPORT
from cnnctl.runs.model_file import load_model
from cnnctl.runs.setup import Setup
from cnnctl.tasks import task_of
from cnnctl.training.finishing import Trained

GRID = 256
MAX_POINTS = 2000
MARGIN = 0.08


def draw_run(
    folder: Path, setup: Setup, trained: Trained, result: Mapping[str, Any], backend: Backend
) -> None:
    """Draw the curves and write the report, given the `result` as `train --json` has it."""
    from cnnctl.reporting.curves import draw_curves
    from cnnctl.reporting.page import Run, write_report

    spec, task = trained.spec, task_of(trained.spec)
    predictor = cache(lambda: task.predictor(load_model(folder), backend))
    is_plane = spec.network.input_shape == (2,) and task.has_classes
    if has_curves := task.has_gradients:
        regions = _regions(predictor(), setup) if is_plane else None
        draw_curves(folder / CURVES, trained.history, regions)

    def segment(path: str) -> Array:
        found = list(
            predictor().predict(stream := InputStream(spec.preprocessing, [path]), "masks")
        )
        if stream.failures:
            raise stream.failures[0]
        return np.asarray(found[0].outputs["masks"][0])

    role = list(trained.evaluations)[-1]
    run = Run(
        name=folder.resolve().name,
        result=result,
        spec=spec,
        role=role,
        measured=trained.evaluations[role].clean,
        predict=lambda samples: _values(predictor(), samples),
        segment=segment,
        audit=[*setup.dataset.audit, *setup.dataset.notices],
        config=(folder / CONFIG).read_text("utf-8"),
        curves=(folder / CURVES).read_bytes() if has_curves else None,
        shorten=path_shortener(named_paths(setup.config)),
    )
    write_report(folder / REPORT, run)


def _values(predictor: Predictor, samples: Array) -> Array:
    """Return the model's values for samples that need no checking, even if they overflow."""
    return predictor.spec.postprocessing.values(predictor.forward.run(samples)[OUTPUT]).copy()


def named_paths(config: Config) -> list[str | None]:
    data = config.data
    assert data is not None
    return [
        *data.paths,
        str(cache_folder(data.cache)),
        config.network.weights,
        config.network.pretrained,
        *(each.pretrained for each in config.network.beside or []),
    ]


def _regions(predictor: Predictor, setup: Setup) -> Regions:
    spec, points = predictor.spec, {}
    for name, part in setup.plan.splits.items():
        some = slice(None, None, -(-len(part) // MAX_POINTS))
        points[name] = Points(part.take(some), part.targets.values[some])
    low, high = np.array(spec.preprocessing.low), np.array(spec.preprocessing.high)
    margin = np.where(high > low, (high - low) * MARGIN, 1)
    x, y = np.linspace(low - margin, high + margin, GRID).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    batches = np.array_split(grid, len(grid) // MAX_ROWS)
    chosen = np.concatenate(
        [spec.postprocessing.decide(_values(predictor, batch)) for batch in batches]
    )
    return Regions(
        extent=(x[0], x[-1], y[0], y[-1]),
        chosen=chosen.reshape(GRID, GRID),
        points=points,
        classes=spec.targets.names,
        features=spec.preprocessing.feature_names or ["feature 0", "feature 1"],
    )

"""The pictures and the report of a run, drawn once training has let go of its memory."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array
from cnnctl.core.files import cache_folder
from cnnctl.data.tiles.pictures import open_picture
from cnnctl.inference.file import load_model
from cnnctl.inference.predictor import Predictor
from cnnctl.inference.runner import MAX_ROWS
from cnnctl.inference.tiler import Tiler
from cnnctl.metrics.verdict import Verdict
from cnnctl.reporting.regions import Points, Regions
from cnnctl.reporting.report.paths import path_shortener
from cnnctl.runs.folder import CONFIG, CURVES, REPORT
from cnnctl.runs.setup import Setup
from cnnctl.training.state import Row

GRID = 256
MAX_POINTS = 2000
MARGIN = 0.08


Ending = tuple[Mapping[str, Any], dict[str, Verdict]]
"""The result as `train --json` gives it, with any note that it `stopped`; each part's verdict."""


def draw_run(
    folder: Path, setup: Setup, history: list[Row], ending: Ending, backend: Backend
) -> None:
    from cnnctl.reporting.curves import draw_curves
    from cnnctl.reporting.report.page import Run, write_report

    plan, predictor = setup.plan, cache(lambda: Predictor(load_model(folder), backend))
    is_plane = plan.spec.network.input_shape == (2,) and plan.spec.task.has_classes
    if has_curves := plan.spec.task.has_gradients:
        draw_curves(folder / CURVES, history, _regions(predictor(), setup) if is_plane else None)
    result, verdicts = ending
    role, part = ({"train": plan.train} | (plan.pictures or plan.held_out)).popitem()
    # Behind a frozen backbone the outcome is of features, but the page shows the samples.
    outcome = verdicts[role].outcome
    if outcome.part.store is not part.store:
        outcome = outcome._replace(part=replace(part, rows=part.rows[outcome.part.rows]))
    run = Run(
        name=folder.resolve().name,
        result=result,
        spec=replace(plan.spec, threshold=result["threshold"]),
        role=role,
        outcome=outcome,
        predict=lambda samples: predictor().run(samples),
        segment=_segmenter(folder, backend),
        audit=[*setup.dataset.audit, *setup.dataset.notices],
        config=(folder / CONFIG).read_text("utf-8"),
        curves=(folder / CURVES).read_bytes() if has_curves else None,
        shorten=path_shortener(named_paths(setup.config)),
    )
    write_report(folder / REPORT, run)


def _segmenter(folder: Path, backend: Backend) -> Callable[[str], Array]:
    tiler = cache(lambda: Tiler(load_model(folder), backend))
    return lambda path: tiler().mask(open_picture(path, tiler().model.spec.preprocessing))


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
    spec, points = predictor.model.spec, {}
    for name, part in ({"train": setup.plan.train} | setup.plan.held_out).items():
        assert part.targets is not None
        some = slice(None, None, -(-len(part) // MAX_POINTS))
        points[name] = Points(part.take(some), part.targets[some])
    low, high = np.array(spec.preprocessing.low), np.array(spec.preprocessing.high)
    margin = np.where(high > low, (high - low) * MARGIN, 1)
    x, y = np.linspace(low - margin, high + margin, GRID).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    batches = np.array_split(grid, len(grid) // MAX_ROWS)
    chosen = np.concatenate([spec.task.decide(predictor.run(batch)) for batch in batches])
    return Regions(
        extent=(x[0], x[-1], y[0], y[-1]),
        chosen=chosen.reshape(GRID, GRID),
        points=points,
        classes=spec.task.classes,
        features=spec.preprocessing.feature_names or ["feature 0", "feature 1"],
    )

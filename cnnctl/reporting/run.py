"""The pictures of a run, drawn from its saved model once training has let go of its memory."""

from pathlib import Path

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.model.file import load_model
from cnnctl.model.predictor import Predictor
from cnnctl.model.runner import MOST_ROWS
from cnnctl.reporting.gathering import Ending, report_run
from cnnctl.reporting.regions import Points, Regions
from cnnctl.runs.folder import CURVES, REPORT
from cnnctl.runs.setup import Setup
from cnnctl.training.checkpoint import Row

GRID = 256
MOST_POINTS = 2000
MARGIN = 0.08


def draw_run(
    folder: Path, setup: Setup, history: list[Row], ending: Ending | None, backend: Backend
) -> None:
    """A run that was interrupted has no `ending`, and no time to spare for a report."""
    from cnnctl.reporting.curves import draw_curves

    spec = setup.plan.spec
    is_plane = spec.network.input_shape == (2,) and setup.config.task == "classification"
    regions = _regions(Predictor(load_model(folder), backend), setup) if is_plane else None
    draw_curves(folder / CURVES, history, regions)
    if ending:
        report_run(folder, setup, ending, backend)
    else:
        (folder / REPORT).unlink(missing_ok=True)  # it would tell of an earlier model


def _regions(predictor: Predictor, setup: Setup) -> Regions:
    spec, points = predictor.model.spec, {}
    for name, part in ({"train": setup.plan.train} | setup.plan.held_out).items():
        assert part.targets is not None
        some = slice(None, None, -(-len(part) // MOST_POINTS))
        points[name] = Points(part.take(some), part.targets[some])
    low, high = np.array(spec.preprocessing.low), np.array(spec.preprocessing.high)
    margin = np.where(high > low, (high - low) * MARGIN, 1)
    x, y = np.linspace(low - margin, high + margin, GRID).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    batches = np.array_split(grid, len(grid) // MOST_ROWS)
    chosen = np.concatenate([spec.decide(predictor.run(batch)) for batch in batches])
    return Regions(
        extent=(x[0], x[-1], y[0], y[-1]),
        chosen=chosen.reshape(GRID, GRID),
        points=points,
        classes=spec.classes,
        features=spec.preprocessing.feature_names or ["feature 0", "feature 1"],
    )

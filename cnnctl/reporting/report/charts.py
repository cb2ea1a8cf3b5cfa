"""The geometry of a report's charts. The browser draws them, so labels in any script show."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement

MAX_POINTS, MAX_TARGETS = 1500, 6
MAX_TABLED_CLASSES, MAX_DRAWN_CLASSES, MAX_CONFUSIONS = 20, 250, 15


class Axis(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]
    """Each one's place from 0 to 1, and its text."""
    places: list[float]
    """Of the points."""


class Scatter(NamedTuple):
    title: str
    x: Axis
    y: Axis
    ideal: tuple[float, float]
    """The heights, at the left and right edges, of the line that a perfect model would follow."""


def scatters(spec: ModelSpec, measured: Measurement[Any]) -> list[Scatter]:
    """For each of the first targets: predicted against true, and the residuals."""
    part = measured.split
    charts = []
    # An even choice alone would drop the outliers, which are what one looks for.
    even = np.arange(0, len(part), -(-len(part) // MAX_POINTS))
    shown = np.union1d(even, measured.results.worst(MAX_POINTS // 100))
    values = np.stack(
        [
            spec.postprocessing.values(each[shown])
            for each in (part.targets.values, measured.results.outputs)
        ]
    )
    values = values[:, np.isfinite(values).all(axis=(0, 2))]
    for index, name in enumerate(spec.targets.names[:MAX_TARGETS] if values.size else []):
        true, predicted = both = values[:, :, index]
        across, up = _axis("true", true, both), _axis("predicted", predicted, both)
        residuals = predicted - true
        errors = _axis("predicted − true", residuals, np.stack([residuals, -residuals]))
        charts.append(Scatter(name, across, up, (0, 1)))
        charts.append(Scatter(f"{name}: residuals", up, errors, (0.5, 0.5)))
    return charts


def _axis(title: str, values: Array, span: Array) -> Axis:
    low, high = float(span.min()), float(span.max())
    margin = (high - low) * 0.04 or abs(high) * 0.1 or 1
    low, high = low - margin, high + margin
    marks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    ticks = [
        ((mark - low) / (high - low), f"{mark + 0:.10g}") for mark in marks if low < mark < high
    ]
    return Axis(title, ticks, ((values - low) / (high - low)).tolist())


class Cell(NamedTuple):
    true: int
    predicted: int
    samples: int
    share: float
    """Of the true class's samples."""


class Confusion(NamedTuple):
    """Few classes make a table, more a picture, and very many only the list."""

    table: list[list[Cell]]
    picture: list[Cell]
    commonest: list[Cell]


def confusion(spec: ModelSpec, measured: Measurement[Any]) -> Confusion:
    part = measured.split
    classes = len(spec.postprocessing.classes)
    totals = np.bincount(part.targets.values, minlength=classes).tolist()
    codes = part.targets.values.astype(np.int64) * classes + measured.results.predicted
    cells = {}
    for code, count in zip(
        *map(np.ndarray.tolist, np.unique(codes, return_counts=True)), strict=True
    ):
        true, predicted = divmod(code, classes)
        cells[true, predicted] = Cell(true, predicted, count, count / totals[true])
    if classes <= MAX_TABLED_CLASSES:
        each = range(classes)
        table = [[cells.get((t, p), Cell(t, p, 0, 0)) for p in each] for t in each]
        return Confusion(table, [], [])
    mistakes = [cell for cell in cells.values() if cell.true != cell.predicted]
    mistakes.sort(key=lambda cell: (-cell.samples, -cell.share))
    picture = list(cells.values()) if classes <= MAX_DRAWN_CLASSES else []
    return Confusion([], picture, mistakes[:MAX_CONFUSIONS])

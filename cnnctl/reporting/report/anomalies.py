"""An anomaly detector's part of the report: how the scores spread, and where samples are odd."""

from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import counted, format_number
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement

BINS, TICKS = 48, 5
SHOWN = 8
FARTHEST = 3
"""In thresholds. Higher scores share the last bar, or they would squeeze all the others."""


class Spread(NamedTuple):
    """Places run from 0 to 1."""

    heights: dict[str, list[float]]
    """Of the bars of the good and of the faulty samples."""
    threshold: float
    ticks: list[tuple[float, str]]


def spread(spec: ModelSpec, measured: Measurement[Any]) -> Spread:
    scores, threshold = np.nan_to_num(measured.results.severity), spec.threshold or 1
    end = float(np.clip(scores.max(), 1.1 * threshold, FARTHEST * threshold))
    heights = {}
    for target, name in enumerate(("good", "faulty")):
        if len(own := scores[measured.split.targets.values == target]):
            counts = np.histogram(own.clip(0, end), BINS, (0, end))[0]
            heights[name] = (counts / counts.max()).tolist()
    ticks = [(place, format_number(place * end)) for place in np.linspace(0, 1, TICKS).tolist()]
    if scores.max() > end:
        ticks[-1] = (1, f"≥ {ticks[-1][1]}")
    return Spread(heights, threshold / end, ticks)


def selections(spec: ModelSpec, measured: Measurement[Any]) -> list[tuple[str, str, Array]]:
    """The title, the note and the positions of each gallery."""
    order = np.argsort(-measured.results.severity, kind="stable")
    is_faulty, is_wrong = (
        measured.split.targets.values[order] == 1,
        measured.results.errors[order] > 0,
    )
    found, missed = order[is_faulty & ~is_wrong], order[is_faulty & is_wrong][::-1]
    alarms = f"{is_wrong[~is_faulty].sum():,} of {counted(int((~is_faulty).sum()), 'good sample')}"
    note = f"The threshold flags {alarms}. Where one is flagged, check that it is good."
    oddest = ("Oddest good samples", note, order[~is_faulty][:SHOWN])
    if not is_faulty.any():
        return [oddest]
    faults = counted(int(is_faulty.sum()), "faulty sample")
    evenly = found[np.linspace(0, len(found) - 1, min(SHOWN, len(found))).round().astype(int)]
    return [
        ("Faults found", f"{len(found):,} of {faults}, from plain to faint.", evenly),
        ("Faults missed", f"{len(missed):,} of {faults}, lowest score first.", missed[:SHOWN]),
        oddest,
    ]

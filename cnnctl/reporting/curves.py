"""Drawing curves.png, which has a panel for each score and one for any decision regions."""

import warnings
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cnnctl.core.files import replace_atomically
from cnnctl.figures.overlays import class_colours
from cnnctl.figures.sections import History, Regions
from cnnctl.figures.tables import short_names
from cnnctl.metrics.scores import SCORES
from cnnctl.program.primitives import VOID

COLOURS = {"train": "#808890", "validation": "#009e73", "test": "#8e5bc4"}
MARKERS = {"train": "o", "validation": "s", "test": "^"}
PANEL_INCHES = (5.0, 3.8)
MAX_MARKED_EPOCHS = 40
MAX_LISTED_CLASSES = 10
LOG_SCALE_RATIO = 50
"""A loss that falls by more than this factor gets a log scale."""


def draw_curves(path: Path, history: History, regions: Regions | None = None) -> None:
    """Write a picture of each logged score against the epoch."""
    keys = history[0] if history else ()
    scores = [key.removeprefix("train_") for key in keys if key.startswith("train_")]
    panels = len(scores) + (regions is not None)
    rows, columns = (2, 2) if panels == 4 else (1, panels)
    # Labels are the user's text, whatever dollar signs or script they hold.
    style = matplotlib.rc_context({"text.parse_math": False, "axes.titlelocation": "left"})
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), dpi=100)
        # The margins are fixed, in inches, since a layout engine would draw everything twice.
        figure.subplots_adjust(
            left=0.15 / columns,
            right=1 - (0.2 if regions else 0.04) / columns,
            bottom=0.14 / rows,
            top=1 - 0.1 / rows,
            wspace=0.25,
            hspace=0.35,
        )
        axes = figure.subplots(rows, columns, squeeze=False).ravel()
        for panel, score in zip(axes, scores, strict=False):
            _draw_score(panel, history, score)
        # The legend goes beside the title, where it hides no curve.
        if scores:
            axes[0].legend(
                loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0
            )
        if regions:
            _draw_regions(axes[-1], regions)
        with replace_atomically(path) as file:
            figure.savefig(file, format="png")


def _draw_score(panel: Axes, history: History, score: str) -> None:
    epochs = [row["epoch"] for row in history]
    marker = "o" if len(epochs) <= MAX_MARKED_EPOCHS else ""
    series = {
        split: np.array([row[f"{split}_{score}"] for row in history])
        for split in COLOURS
        if f"{split}_{score}" in history[0]
    }
    for split, values in series.items():
        panel.plot(epochs, values, color=COLOURS[split], label=split, marker=marker, ms=4, lw=1.3)
    train = series["train"]
    if score == "loss" and 0 < train.min() * LOG_SCALE_RATIO < train.max():
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    panel.set(title=SCORES[score].title, xlabel="epoch")
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)


def _draw_regions(panel: Axes, regions: Regions) -> None:
    count = len(regions.classes)
    colours = np.resize(class_colours(min(count, VOID))[:VOID], (count, 3)) / 255
    pale = 0.7 + 0.3 * colours[regions.chosen]
    panel.imshow(pale, extent=regions.extent, origin="lower", aspect="auto")
    for split, (positions, classes) in regions.points.items():
        edge = "none" if split == "train" else "black"
        x, y = positions.T
        panel.scatter(x, y, 14, colours[classes], marker=MARKERS[split], edgecolors=edge, lw=0.4)
    left, right, bottom, top = regions.extent
    panel.set(title="decision regions", xlim=(left, right), ylim=(bottom, top))
    panel.set(xlabel=regions.features[0][:40], ylabel=regions.features[1][:40])
    keys = [(split, MARKERS[split], "grey") for split in regions.points]
    if count <= MAX_LISTED_CLASSES:
        names = short_names(regions.classes, 10)
        keys += [(name, "o", colour) for name, colour in zip(names, colours, strict=True)]
    handles = [Line2D([], [], ls="", marker=marker, color=colour) for _, marker, colour in keys]
    labels = [label for label, _, _ in keys]
    panel.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=(0.98, 1.02),
        frameon=False,
        fontsize=8,
        handletextpad=0,
    )

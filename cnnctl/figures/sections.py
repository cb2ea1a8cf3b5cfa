"""The galleries and charts of a page, as plain data.

The browser draws the charts, so that labels in any script show. A section's `kind` names the macro
that renders it, and a *place* on an axis runs from 0 to 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from cnnctl.core.arrays import Array
from cnnctl.figures.overlays import ColourScale
from cnnctl.figures.thumbnails import Thumbnail


class Section(Protocol):
    """A table, a chart or a gallery."""

    kind: ClassVar[str]


class Card(NamedTuple):
    """One sample on a page."""

    name: str
    pictures: list[Thumbnail]
    """The sample's pictures. A row of a table has none."""
    facts: dict[str, str]
    values: Mapping[str, str] = {}
    """The cells of a row of a table, by their columns."""


@dataclass(frozen=True)
class Gallery:
    """Some samples side by side, or in a list if they have no pictures."""

    kind: ClassVar[str] = "gallery"
    title: str
    note: str
    cards: list[Card]
    captions: Sequence[str] = ()
    """What each of a card's pictures shows."""
    key: Sequence[tuple[str, Sequence[int]]] = ()
    """The meaning and the RGB value of each colour that is drawn over the pictures."""
    scale: ColourScale | None = None


class Axis(NamedTuple):
    """One axis of a scatter plot."""

    title: str
    ticks: list[tuple[float, str]]
    """The place and the text of each tick."""
    places: list[float]
    """The place of each point."""


def make_axis(title: str, values: Array, span: Array) -> Axis:
    """Return an axis of `values` that has room for all of `span`."""
    from matplotlib.ticker import MaxNLocator

    low, high = float(span.min()), float(span.max())
    margin = (high - low) * 0.04 or abs(high) * 0.1 or 1
    low, high = low - margin, high + margin
    are_counts = span.dtype.kind in "iu"
    marks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=are_counts).tick_values(low, high)
    ticks = [
        ((mark - low) / (high - low), f"{mark + 0:.10g}") for mark in marks if low < mark < high
    ]
    return Axis(title, ticks, ((values - low) / (high - low)).tolist())


class Scatter(NamedTuple):
    """A scatter plot, or a line through its points."""

    title: str
    x: Axis
    y: Axis
    ideal: tuple[float, float] | None = None
    """The heights, at the left and the right edge, of the line that a perfect model follows."""
    is_line: bool = False
    mark: int | None = None
    """The index of a point that is ringed."""


@dataclass(frozen=True)
class Scatters:
    """Scatter plots, two to a row."""

    kind: ClassVar[str] = "scatters"
    title: str
    plots: list[Scatter]
    note: str = ""


@dataclass(frozen=True)
class Histograms:
    """Histograms of scores above one axis, with a threshold across them."""

    kind: ClassVar[str] = "histograms"
    title: str
    series: list[tuple[str, bool, list[float]]]
    """Each one's name, whether it belongs above the threshold, and the heights of its bars."""
    ticks: list[tuple[float, str]]
    threshold: float


class Confusion(NamedTuple):
    """A cell of a confusion matrix."""

    true: int
    predicted: int
    samples: int
    share: float
    """The cell's share of the samples of its true class."""


@dataclass(frozen=True)
class ConfusionMatrix:
    """A confusion matrix, shown as a table of counts or as a picture of shaded cells."""

    kind: ClassVar[str] = "confusion_matrix"
    labels: list[str]
    cells: dict[tuple[int, int], Confusion]
    """The cells that are not 0, by their true and their predicted class."""
    shows_counts: bool


class Points(NamedTuple):
    """Samples of two features, and the class of each."""

    positions: Array
    classes: Array


class Regions(NamedTuple):
    """The decision regions of a classifier of two features."""

    extent: tuple[float, float, float, float]
    """The left, right, bottom and top edge."""
    chosen: Array
    """The class at each point of a grid, whose first row is the lowest."""
    points: dict[str, Points]
    """Some samples of each split."""
    classes: list[str]
    features: list[str]


History = Sequence[Mapping[str, float]]
"""The rows of a run's log."""


class Curves(NamedTuple):
    """What curves.png shows."""

    history: History
    regions: Regions | None = None

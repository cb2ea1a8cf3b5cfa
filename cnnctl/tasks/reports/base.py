"""The protocol by which a task says what to show of a model. Its defaults suit any task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import format_number
from cnnctl.data.splits.split import Split
from cnnctl.data.stream import Batch
from cnnctl.figures.sections import Card, Curves, Gallery, History, Section
from cnnctl.figures.tables import TextTable, score_rows
from cnnctl.figures.thumbnails import Thumbnail, is_picture, thumbnail
from cnnctl.inference.predictor import Predictor
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.scores import Scores

MAX_ROWS = 500
"""A page lists at most this many classes or targets."""
WORST_SAMPLES = 24


@dataclass(frozen=True)
class Review:
    """A trained model, and how it did on the split that its report is about."""

    spec: ModelSpec
    split_name: str
    measured: Measurement[Any]
    details: Scores
    """The scores that `Metrics.details` gives for that split."""
    history: History
    splits: Mapping[str, Split]
    open_predictor: Callable[[], Predictor]
    """Loads the saved model, which most reports do not need."""

    def sample(self, position: int) -> Array:
        """Return one sample of the reviewed split, in stored units."""
        return np.asarray(self.measured.split.take(slice(position, position + 1))[0])

    def name(self, position: int) -> str:
        """Return the file, the id or the row number of one sample of the reviewed split."""
        return self.measured.split.names(slice(position, position + 1))[0]

    def predict(self, samples: Array) -> Array:
        """Return the model's values for a batch of samples. An overflow is an `InputError`."""
        batch = Batch(samples, range(len(samples)))
        return self.open_predictor().predict_batch(batch).values().copy()


class Report:
    """Gives a task's share of the page and of the terminal's text, as plain data."""

    def in_words(self, scores: Scores) -> str | None:
        """Say in a plain sentence or two how well the model does. It stands under the headline.

        `scores` are those of one split. They lack `Metrics.details` in the text that `train`
        prints, and for a fold.
        """
        return None

    def remarks(self, scores: Scores) -> dict[str, str]:
        """Return what `evaluate` prints beside some of the scores, by their keys."""
        return {}

    def decision_rule(self, scores: Scores) -> str | None:
        """Say how the model decides, given the result of `train` or of `evaluate`."""
        return None

    def tables(self, scores: Scores) -> list[TextTable]:
        """Return the tables that `evaluate` prints after the scores."""
        return []

    def notes(self, review: Review) -> list[str]:
        """Return the page's sentences on how to read the scores."""
        return []

    def curves(self, review: Review) -> Curves | None:
        """Return what curves.png shows, or None if the run has no epochs to draw."""
        return Curves(review.history)

    def sections(self, review: Review) -> list[Section]:
        """Return the tables, charts and galleries of the page."""
        worst = review.measured.results.worst(WORST_SAMPLES)
        return [self.gallery(review, "Largest errors", "", worst)]

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        """Draw one sample of a gallery. A row of a table is not drawn."""
        preprocessing = review.spec.preprocessing
        is_drawn = is_picture(preprocessing) or len(preprocessing.shape) == 2
        return [thumbnail(review.sample(position), preprocessing)] if is_drawn else []

    def facts(self, review: Review, position: int) -> dict[str, str]:
        """Return what a gallery says beneath one sample."""
        return {"error": format_number(review.measured.results.severity[position])}

    def gallery(self, review: Review, title: str, note: str, positions: Iterable[int]) -> Gallery:
        """Return a gallery of the samples at these positions, each shown once."""
        cards = []
        for position in dict.fromkeys(positions):
            name = review.name(position)
            name = f"row {name}" if name.isdecimal() else name
            cards.append(Card(name, self.pictures(review, position), self.facts(review, position)))
        return Gallery(title, note, cards)


def class_table(
    title: str, classes: Sequence[Scores], count: str, keys: Sequence[str]
) -> TextTable:
    """Return a page's table of each class's count and scores, with a bar for the last score."""

    def write(key: str, value: float | None) -> str:
        return "–" if value is None else f"{value:.3f}"

    rows = score_rows("class", by_label(classes), keys, [count], write)
    return TextTable(rows, title, bars=[each.get(keys[-1]) or 0 for each in classes])


def by_label(classes: Sequence[Scores]) -> dict[str, Scores]:
    return {each["label"]: each for each in classes}

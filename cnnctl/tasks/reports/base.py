"""The protocol by which a task says what to show of a model. Its defaults suit any task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import format_number
from cnnctl.data.config import Resize
from cnnctl.data.images.pictures import preview
from cnnctl.data.splits.split import Split
from cnnctl.data.stream import Batch
from cnnctl.figures.sections import Card, Curves, Gallery, History, Section
from cnnctl.figures.tables import TextTable, score_rows
from cnnctl.figures.thumbnails import Thumbnail, as_thumbnail, drawn, is_picture, row_values
from cnnctl.inference.predictor import Predictor
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.scores import Scores

MAX_ROWS = 500
"""A page lists at most this many classes or targets."""
WORST_SAMPLES = 24
MAX_COLUMNS = 40
"""A page shows at most this many values of a row."""
PICTURE_SIDE = 640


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

    def picture(self, position: int) -> tuple[Image.Image, Resize]:
        """Return a sample's own picture if it has one, and how that became the network's input."""
        preprocessing = self.spec.preprocessing
        if preprocessing.resize:
            with suppress(InputError):  # The file may have gone since it was cached.
                pixels = preview(self.name(position), PICTURE_SIDE)
                return Image.fromarray(pixels), preprocessing.resize
        return drawn(self.sample(position), preprocessing), "stretch"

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
        return [self.gallery(review, "Largest errors", "", worst, len(review.measured.split))]

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        """Draw one sample of a gallery. A row of a table is not drawn."""
        preprocessing = review.spec.preprocessing
        is_drawn = is_picture(preprocessing) or len(preprocessing.shape) == 2
        return [as_thumbnail(review.picture(position)[0])] if is_drawn else []

    def facts(self, review: Review, position: int) -> dict[str, str]:
        """Return what a gallery says beneath one sample."""
        return {"error": format_number(review.measured.results.severity[position])}

    def gallery(
        self, review: Review, title: str, note: str, positions: Iterable[int], total: int = 0
    ) -> Gallery:
        """Return a gallery of the samples at these positions, which are some of `total`."""
        cards = [self._card(review, position) for position in dict.fromkeys(positions)]
        if len(cards) < total:
            note += f" These are {len(cards):,} of {total:,}"
            note += "." if review.split_name == "train" else "; held_out.csv lists every sample."
        return Gallery(title, note.strip(), cards)

    def _card(self, review: Review, position: int) -> Card:
        name, split = review.name(position), review.measured.split
        pictures, values = self.pictures(review, position), {}
        if not pictures:
            row = row_values(review.sample(position).ravel(), review.spec.preprocessing)
            values = dict(islice(row.items(), MAX_COLUMNS))
        if name.isdecimal():
            name = f"row {name}"
        elif split.all_numbers is not None:
            name += f" (input {split.all_numbers[split.rows[position]]})"
        return Card(name, pictures, self.facts(review, position), values)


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

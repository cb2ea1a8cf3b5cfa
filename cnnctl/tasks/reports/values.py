"""What the HTML report and `evaluate` show for regression and for the autoencoder."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import format_number, listing
from cnnctl.data.splits.split import evenly_spaced
from cnnctl.figures.sections import Scatter, Scatters, Section, make_axis
from cnnctl.figures.tables import TextTable, score_rows
from cnnctl.figures.thumbnails import Thumbnail, thumbnail
from cnnctl.metrics.scores import Scores
from cnnctl.tasks.reports.base import MAX_ROWS, Report, Review

MAX_POINTS = 1500
OUTLIERS = 15
"""This many of the largest errors are always plotted, since an even choice would drop them."""
MAX_PLOTTED_TARGETS = 6
MAX_LISTED_TARGETS = 4
RECONSTRUCTIONS = 8


class NumberReport(Report):
    """Shows the predictions against the truth, each target's scores and the largest errors."""

    def in_words(self, scores: Scores) -> str:
        first, *others = scores.get("targets") or [scores | {"target": "value"}]
        words = f"The predicted {first['target']} is typically off by {_roughly(first['mae'])}"
        more = [f"{each['target']} by {_roughly(each['mae'])}" for each in others]
        return f"{words}, {listing(more, MAX_LISTED_TARGETS)}." if more else f"{words}."

    def tables(self, scores: Scores) -> list[TextTable]:
        return _each_target(scores["targets"])

    def sections(self, review: Review) -> list[Section]:
        tables = _each_target(review.details["targets"][:MAX_ROWS], "Each target")
        return [*_scatters(review), *tables, *super().sections(review)]

    def facts(self, review: Review, position: int) -> dict[str, str]:
        """Return the caption of one sample in a gallery."""
        true, predicted = (
            listing(list(map(format_number, row)), MAX_LISTED_TARGETS)
            for row in _true_and_predicted(review, np.array([position]))[:, 0]
        )
        return {"true": true, "predicted": predicted}


class ReconstructionReport(Report):
    """Shows usual reconstructions and the worst ones, each beside its input."""

    def in_words(self, scores: Scores) -> str:
        return f"A rebuilt value is typically off by {_roughly(scores['mae'])}."

    def sections(self, review: Review) -> list[Section]:
        order = np.argsort(-review.measured.results.severity)
        middles = (np.arange(RECONSTRUCTIONS)[::-1] + 0.5) * len(order) / RECONSTRUCTIONS
        usual = "From well to badly reconstructed."
        odd = "The likeliest anomalies, by the error that predict prints."
        galleries = [
            self.gallery(review, "Reconstructions", usual, order[middles.astype(int)]),
            self.gallery(review, "Largest errors", odd, order[:RECONSTRUCTIONS], len(order)),
        ]
        return [replace(each, captions=("input", "rebuilt")) for each in galleries]

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        shown = [sample := review.sample(position)]
        with suppress(InputError):  # A sample that overflows has no reconstruction.
            shown.extend(review.predict(sample[None]))
        return [thumbnail(each, review.spec.preprocessing, like=sample) for each in shown]


def _roughly(value: float) -> str:
    """Write a number with two significant digits, or with all those before the point."""
    return f"{value:,.0f}" if 9.95 <= value < 1e12 else f"{value:#.2g}"


def _each_target(targets: list[Scores], title: str = "") -> list[TextTable]:
    """Return a table of each target's scores, unless there is only one target."""
    named = {each["target"]: each for each in targets}
    rows = score_rows("target", named, ("rmse", "mae", "r2"), counts=())
    return [TextTable(rows, title)] if len(targets) > 1 else []


def _true_and_predicted(review: Review, positions: Array) -> Array:
    """Return an array [2, samples, targets] in the user's units."""
    split, _, results = review.measured
    coded = (split.targets.values[positions], results.outputs[positions])
    return np.stack([review.spec.postprocessing.values(each) for each in coded])


def _scatters(review: Review) -> list[Scatters]:
    """Plot the predictions and the residuals of the first targets, if any are finite."""
    split, _, results = review.measured
    shown = np.union1d(evenly_spaced(len(split), MAX_POINTS), results.worst(OUTLIERS))
    values = _true_and_predicted(review, shown)
    values = values[:, np.isfinite(values).all(axis=(0, 2))]
    if not values.size:
        return []
    plots = []
    for index, name in enumerate(review.spec.targets.names[:MAX_PLOTTED_TARGETS]):
        true, predicted = both = values[:, :, index]
        residuals = predicted - true
        predictions = make_axis("predicted", predicted, both)
        errors = make_axis("predicted − true", residuals, np.stack([residuals, -residuals]))
        plots.append(Scatter(name, make_axis("true", true, both), predictions, (0, 1)))
        plots.append(Scatter(f"{name}: errors", predictions, errors, (0.5, 0.5)))
    note = "Each dot is a sample. Those of a perfect model would lie on the dashed line."
    return [Scatters("Predicted against true", plots, note)]

"""What the HTML report and `cnnctl evaluate` show for classification and multilabel.

`remarks`, `decision_rule` and `tables` give text for the terminal. `notes`, `curves` and `sections`
fill the page, and `facts` captions a sample in a gallery. A `Review` holds a trained model's
results on one split.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, listing
from cnnctl.figures.sections import Confusion, ConfusionMatrix, Curves, Points, Regions, Section
from cnnctl.figures.tables import TextTable, printable, score_rows, short_names
from cnnctl.figures.trade_off import trade_off
from cnnctl.inference.forward import MAX_ROWS as MAX_BATCH
from cnnctl.metrics.scores import Scores, format_score
from cnnctl.tasks.reports.base import (
    MAX_ROWS,
    WORST_SAMPLES,
    Report,
    Review,
    by_label,
    class_table,
)

CLASS_SCORES = ("precision", "recall", "f1")
MAX_TABLED_CLASSES = 20
"""A confusion matrix of more classes is too wide to read, so its commonest cells are listed."""
MAX_DRAWN_CLASSES = 250
GRID_SIDE = 256
GRID_MARGIN = 0.08
"""The decision regions reach this share of the data's range beyond it."""
MAX_POINTS = 2000


class LabelReport(Report):
    """Shows each label's scores, and the most confident mistakes."""

    def in_words(self, scores: Scores) -> str:
        samples = scores["samples"]
        wrong = round((1 - scores["accuracy"]) * samples)
        words = f"The model is wrong on {wrong:,} of {counted(samples, 'sample')}."
        return f"{words} {self._kinds_of_mistake(scores)}".strip() if wrong else words

    def _kinds_of_mistake(self, scores: Scores) -> str:
        """Name the class that is missed most often, if the classes' scores are known."""
        present = [each for each in scores.get("classes", []) if each["samples"]]
        worst = min(present, key=lambda each: each["recall"], default=None)
        if not (worst and _misses(worst)):
            return ""
        missed = f"{_misses(worst):,} of {worst['samples']:,}"
        return f"It does worst on “{worst['label']}”, where it misses {missed}."

    def remarks(self, scores: Scores) -> dict[str, str]:
        return {"f1": "mean over the classes"}

    def tables(self, scores: Scores) -> list[TextTable]:
        return [TextTable(score_rows("class", by_label(scores["classes"]), CLASS_SCORES))]

    def sections(self, review: Review) -> list[Section]:
        results = review.measured.results
        wrong = int(np.count_nonzero(results.errors))
        note = "Where the model is sure and wrong, check the label too." if wrong else "None."
        worst = results.worst(WORST_SAMPLES)
        mistakes = self.gallery(review, "Most confident mistakes", note, worst, wrong)
        return [_each_class(review.details["classes"]), mistakes]


class LabelSetReport(LabelReport):
    """The report of multilabel, in which a sample is right only if all its labels are."""

    def remarks(self, scores: Scores) -> dict[str, str]:
        accuracy = "a sample counts only if all its labels are right"
        return super().remarks(scores) | {"accuracy": accuracy}

    def notes(self, review: Review) -> list[str]:
        return ["A sample is accurate only if all its labels are right."]

    def facts(self, review: Review, position: int) -> dict[str, str]:
        split, _, results = review.measured
        names, true = review.spec.targets.names, split.targets.values[position]
        predicted = review.spec.postprocessing.decide(results.probabilities[position])
        return {
            "true": listing(list(compress(names, true))) or "(none)",
            "predicted": listing(list(compress(names, predicted))) or "(none)",
            "confidence": f"{results.severity[position]:.1%}",
        }


class ClassReport(LabelReport):
    """Adds the confusion matrix, the positive class and, for two features, the decision regions."""

    def _kinds_of_mistake(self, scores: Scores) -> str:
        if scores.get("positive") is None or "classes" not in scores:
            return super()._kinds_of_mistake(scores)
        name = scores["positive"]
        positive, other = sorted(scores["classes"], key=lambda each: each["label"] != name)
        return (
            f"It misses {_misses(positive):,} of {positive['samples']:,} that are “{name}”, and "
            f"takes {_misses(other):,} of {other['samples']:,} others for “{name}”."
        )

    def remarks(self, scores: Scores) -> dict[str, str]:
        remarks = {} if "positive" in scores else super().remarks(scores)
        if miss_cost := scores.get("miss_cost"):
            remarks["cost"] = f"per sample, where a miss costs {miss_cost:g} false alarms"
        return remarks

    def decision_rule(self, scores: Scores) -> str | None:
        if scores.get("positive") is None:
            return None
        rule = f"The positive class is {printable(scores['positive'])}"
        if scores["threshold"] is None:
            return f"{rule}."
        return f"{rule}, chosen from a probability of {scores['threshold']:.4g}."

    def tables(self, scores: Scores) -> list[TextTable]:
        if not (matrix := scores["confusion"]):
            return super().tables(scores)
        labels = list(by_label(scores["classes"]))
        if len(labels) <= MAX_TABLED_CLASSES:
            header = ["true \\ predicted", *short_names(labels, 10)]
            rows = [[label, *map(str, row)] for label, row in zip(labels, matrix, strict=True)]
            return [*super().tables(scores), TextTable([header, *rows], "Confusion matrix")]
        counts = np.array(matrix)
        cells = confusion_cells(np.argwhere(counts), counts[counts > 0])
        title = "Commonest confusions (--json has the whole matrix)"
        return [*super().tables(scores), replace(commonest_confusions(labels, cells), title=title)]

    def notes(self, review: Review) -> list[str]:
        if (positive := review.details.get("positive")) is None:
            return []
        area = review.details["roc_auc"]
        with_area = "" if area is None else f", with a ROC AUC of {format_score('roc_auc', area)}"
        return [f"The positive class is {positive}{with_area}."]

    def curves(self, review: Review) -> Curves:
        if review.spec.network.input_shape == (2,):
            with suppress(InputError):  # A model that overflows has no regions to draw.
                return Curves(review.history, _decision_regions(review))
        return Curves(review.history)

    def sections(self, review: Review) -> list[Section]:
        split, _, results = review.measured
        pairs = np.column_stack([split.targets.values, results.predicted])
        cells = confusion_cells(*np.unique(pairs, axis=0, return_counts=True))
        labels = review.spec.targets.names
        is_small = len(labels) <= MAX_TABLED_CLASSES
        sections: list[Section] = []
        if len(labels) <= MAX_DRAWN_CLASSES:
            sections.append(ConfusionMatrix(labels, cells, shows_counts=is_small))
        if not is_small and results.errors.any():
            sections.append(commonest_confusions(labels, cells))
        each_class, mistakes = super().sections(review)
        return [*sections, each_class, *_trade_off(review), mistakes]

    def facts(self, review: Review, position: int) -> dict[str, str]:
        split, _, results = review.measured
        names = review.spec.targets.names
        return {
            "true": names[split.targets.values[position]],
            "predicted": names[results.predicted[position]],
            "confidence": f"{results.confidence[position]:.1%}",
        }


def _misses(scores: Scores) -> int:
    """Return how many samples of one class the model did not find."""
    return round(float((1 - scores["recall"]) * scores["samples"]))


def _trade_off(review: Review) -> Sequence[Section]:
    """Return the misses and false alarms at other thresholds, if there is a positive class."""
    coding, (split, _, results) = review.spec.targets, review.measured
    if coding.positive is None:
        return []
    name = coding.names[coding.positive]
    note = f"A sample is called “{name}” if the chance of that reaches the threshold."
    if coding.positive_is_guess:
        note += " To move the threshold, first train with data.positive set to that class."
    probabilities = results.probabilities[:, coding.positive]
    is_positive = split.targets.values == coding.positive
    return trade_off(probabilities, is_positive, review.spec.threshold or 0.5, note)


def _each_class(classes: list[Scores]) -> TextTable:
    """Return the page's table of the classes, in which one without samples has no scores."""
    title = "Each class"
    if len(classes) > MAX_TABLED_CLASSES:
        title += ", worst first"
        classes = sorted(classes, key=lambda each: (not each["samples"], each["f1"]))
    if len(classes) > MAX_ROWS:
        title += f" ({MAX_ROWS} of {len(classes):,})"
    no_scores = dict.fromkeys(CLASS_SCORES)
    shown = [each if each["samples"] else each | no_scores for each in classes[:MAX_ROWS]]
    return class_table(title, shown, "samples", CLASS_SCORES)


def confusion_cells(pairs: Array, counts: Array) -> dict[tuple[int, int], Confusion]:
    """Return the cells of a confusion matrix, given each true and predicted pair and its count."""
    totals = np.bincount(pairs[:, 0], counts).tolist()
    return {
        (true, predicted): Confusion(true, predicted, count, count / totals[true])
        for (true, predicted), count in zip(pairs.tolist(), counts.tolist(), strict=True)
    }


def commonest_confusions(labels: list[str], cells: dict[tuple[int, int], Confusion]) -> TextTable:
    """Return a table of the most frequent pairs of a true and a wrongly predicted class."""
    mistakes = [cell for cell in cells.values() if cell.true != cell.predicted]
    mistakes.sort(key=lambda cell: (-cell.samples, -cell.share))
    rows = [
        [labels[cell.true], labels[cell.predicted], f"{cell.samples:,}"]
        for cell in mistakes[:MAX_TABLED_CLASSES]
    ]
    return TextTable([["true", "predicted", "samples"], *rows], "Commonest confusions", left=(0, 1))


def _decision_regions(review: Review) -> Regions:
    """Classify a grid that covers the range of the two features."""
    preprocessing = review.spec.preprocessing
    low, high = np.array(preprocessing.low), np.array(preprocessing.high)
    margin = np.where(high > low, (high - low) * GRID_MARGIN, 1)
    x, y = np.linspace(low - margin, high + margin, GRID_SIDE).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    batches = np.array_split(grid, len(grid) // MAX_BATCH)
    chosen = [review.spec.postprocessing.decide(review.predict(batch)) for batch in batches]
    shown = {name: split.spread(MAX_POINTS) for name, split in review.splits.items()}
    return Regions(
        extent=(x[0], x[-1], y[0], y[-1]),
        chosen=np.concatenate(chosen).reshape(GRID_SIDE, GRID_SIDE),
        points={
            name: Points(split.take(slice(None)), split.targets.values)
            for name, split in shown.items()
        },
        classes=review.spec.targets.names,
        features=preprocessing.feature_names or ["feature 0", "feature 1"],
    )

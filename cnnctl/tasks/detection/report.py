"""What the HTML report and `evaluate` show of a detector. A *find* is a box that it gave."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from cnnctl.core.arrays import Array
from cnnctl.core.text import counted
from cnnctl.data.boxes.boxes import Boxes, areas
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.pictures import preview
from cnnctl.data.splits.split import evenly_spaced
from cnnctl.figures.boxes import draw_boxes
from cnnctl.figures.overlays import RIGHT, WRONG
from cnnctl.figures.sections import (
    Confusion,
    ConfusionMatrix,
    Scatter,
    Scatters,
    Section,
    make_axis,
)
from cnnctl.figures.tables import TextTable, score_rows
from cnnctl.figures.thumbnails import Thumbnail, as_thumbnail
from cnnctl.metrics.scores import Scores
from cnnctl.tasks.detection.matching import Matching
from cnnctl.tasks.reports.base import MAX_ROWS, PICTURE_SIDE, Report, Review, by_label, class_table
from cnnctl.tasks.reports.labels import MAX_TABLED_CLASSES, commonest_confusions, confusion_cells

COUNT_SCORES = ("precision", "recall", "count_mae")
CLASS_SCORES = (*COUNT_SCORES, "map", "map50")
WORST_PICTURES, OTHER_PICTURES = 8, 4
MAX_POINTS = 1500
KEY = {"false find": WRONG, "missed": (255, 230, 0), "found": RIGHT, "ignored": (170, 170, 170)}
MIN_OBJECT_SIDE, MAX_PICTURE_SIDE = 16, 4000
"""A gallery shows only a part of a picture whose objects would be smaller than the first."""


class BoxReport(Report):
    """Shows each class, the counts, other thresholds, and the misses and false finds."""

    def in_words(self, scores: Scores) -> str:
        false = counted(scores["false_finds"], "false find")
        if not scores["objects"]:
            return f"The model makes {false} in these pictures, which have no objects."
        return (
            f"The model finds {scores['hits']:,} of {counted(scores['objects'], 'object')} "
            f"({scores['recall']:.0%}), and makes {false}. On average, a picture has "
            f"{scores['objects'] / scores['samples']:.1f} objects and its counts are off by "
            f"{scores['count_mae']:.2f}."
        )

    def remarks(self, scores: Scores) -> dict[str, str]:
        return {
            "map50": "mean over the classes, at any threshold",
            "precision": "of all finds",
            "recall": "of all objects",
            "count_mae": "objects for each picture, summed over the classes",
        }

    def decision_rule(self, scores: Scores) -> str | None:
        threshold = scores["threshold"]
        return threshold and f"Objects count from a confidence of {threshold:.4g}."

    def tables(self, scores: Scores) -> list[TextTable]:
        classes = score_rows("class", by_label(scores["classes"]), CLASS_SCORES, ["objects"])
        return [TextTable(classes), *_confusion_list(scores), _threshold_table(scores)]

    def notes(self, review: Review) -> list[str]:
        return [
            "A find is right if it has its object's class, and their boxes have an IoU of 0.5.",
            "Precision, recall and counts depend on the threshold, and the mAP does not.",
        ]

    def sections(self, review: Review) -> list[Section]:
        scores, results = review.details, review.measured.results
        classes = class_table("Each class", scores["classes"][:MAX_ROWS], "objects", CLASS_SCORES)
        sections: list[Section] = [classes, _threshold_table(scores)]
        if len(scores["classes"]) > MAX_TABLED_CLASSES:
            sections += _confusion_list(scores)
        else:
            labels = [*by_label(scores["classes"]), "(nothing)"]
            sections.append(ConfusionMatrix(labels, _cells(scores["confusion"]), shows_counts=True))
        worst, wrong = results.worst(WORST_PICTURES), int(np.count_nonzero(results.errors))
        note = (
            "A false find may be an object that nobody marked. Where objects are small, only the "
            "part around a mistake is shown."
        )
        galleries = [self.gallery(review, "Most misses and false finds", note, worst, wrong)]
        if len(rest := np.argsort(-results.severity, kind="stable")[len(worst) :]):
            usual = rest[evenly_spaced(len(rest), OTHER_PICTURES)]
            galleries.append(self.gallery(review, "Other pictures", "From bad to best.", usual))
        keyed = [replace(each, key=list(KEY.items())) for each in galleries if each.cards]
        return [*sections, _charts(scores, results.tables), *keyed]

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        matching, path = _matching(review, position), review.name(position)
        ignored = matching.true.select(matching.true.ignored)
        kinds = [matching.false_finds(), matching.misses(), matching.hits(), ignored]
        picture, boxes = _view(path, Boxes.joined(kinds))
        colours = np.repeat([f"rgb{rgb}" for rgb in KEY.values()], list(map(len, kinds))).tolist()
        names, false, missed = review.spec.targets.names, kinds[0], kinds[1]
        finds = zip(false.classes, false.confidences, strict=True)
        captions = [f"{names[label]} {confidence:.2f}" for label, confidence in finds]
        captions += [names[label] for label in missed.classes]
        captions += [""] * (len(boxes) - len(captions))
        seen = np.flatnonzero(areas(boxes.clipped(picture.height, picture.width).corners))
        styles = ([each[row] for row in seen] for each in (colours, captions))
        return [as_thumbnail(draw_boxes(picture, boxes.corners[seen], *styles))]

    def facts(self, review: Review, position: int) -> dict[str, str]:
        hits, finds, objects = review.measured.results.tables[position].sum(axis=1).tolist()
        return {"found": f"{hits:,} of {objects:,}", "false finds": f"{finds - hits:,}"}


def _matching(review: Review, position: int) -> Matching:
    matching: Matching = review.measured.results.matchings[position]
    return matching.at(review.details["threshold"])


def _view(path: str, boxes: Boxes) -> tuple[Image.Image, Boxes]:
    """Return a picture and its boxes at a gallery's size, cut around the first if all are small."""
    size = read_header(path).size
    usual = np.sqrt(np.median(areas(boxes.corners))) if len(boxes) else max(size)
    side = np.clip(max(size) * MIN_OBJECT_SIDE / max(usual, 1), PICTURE_SIDE, MAX_PICTURE_SIDE)
    picture = ImageOps.contain(Image.fromarray(preview(path, int(side))), (int(side), int(side)))
    boxes = boxes.moved(np.divide(picture.size, size[::-1]))
    window = np.minimum(picture.size, PICTURE_SIDE)
    middle = boxes.corners[0].reshape(2, 2).mean(axis=0) if len(boxes) else 0
    start = np.clip(middle - window // 2, 0, picture.size - window).astype(int)
    left, top, right, bottom = np.append(start, start + window).tolist()
    return picture.crop((left, top, right, bottom)), boxes.moved(shift=-start)


def _charts(scores: Scores, tables: Array) -> Scatters:
    """Plot each picture's count, and precision against recall with a ring at the threshold."""
    _, found, true = counts = tables[evenly_spaced(len(tables), MAX_POINTS)].sum(axis=2).T
    axes = make_axis("true", true, counts), make_axis("found", found, counts)
    plots = [Scatter("Objects of all classes in each picture", *axes, ideal=(0, 1))]
    rows = [each for each in scores["thresholds"] if each["hits"]]
    if scores["hits"]:
        x, y = (
            make_axis(key, np.array([each[key] for each in rows]), np.array([0.0, 1.0]))
            for key in ("recall", "precision")
        )
        mark = [each["threshold"] for each in rows].index(scores["threshold"])
        plots.append(Scatter("Other thresholds", x, y, is_line=True, mark=mark))
    return Scatters("Counts, precision and recall", plots)


def _threshold_table(scores: Scores) -> TextTable:
    rows = {f"{each['threshold']:.4g}": each for each in scores["thresholds"]}
    table = score_rows("threshold", rows, COUNT_SCORES, ())
    marks = ["in use" * (row[0] == f"{scores['threshold']:.4g}") for row in table]
    return TextTable([[*row, mark] for row, mark in zip(table, marks, strict=True)], "Thresholds")


def _confusion_list(scores: Scores) -> list[TextTable]:
    """Return a table of the classes that are most often taken for others, if any are."""
    between = np.array(scores["confusion"])[:-1, :-1]
    if between.sum() == between.trace():
        return []
    return [commonest_confusions(list(by_label(scores["classes"])), _cells(between))]


def _cells(matrix: ArrayLike) -> dict[tuple[int, int], Confusion]:
    counts = np.array(matrix)
    return confusion_cells(np.argwhere(counts), counts[counts > 0])

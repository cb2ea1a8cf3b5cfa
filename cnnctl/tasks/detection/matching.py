"""Matching the objects that a model found to the true ones, and COCO's mean average precision.

A *find* is a box that the model gave. The rules are those of the COCO benchmark (Lin et al., 2014),
with one exception. COCO ranks only 100 finds of each class in a picture, so a perfect model would
score 0.25 on a photo of 400 cars. That limit is lifted where there are more true objects than it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.boxes.boxes import Boxes, areas, intersections, ious

IOU_LEVELS = np.linspace(0.5, 0.95, 10)
LEVELS_OF_SCORES = {"map50": range(1), "map": range(len(IOU_LEVELS))}
RECALL_LEVELS = np.linspace(0, 1, 101)
MAX_RANKED = 100
FINDS_AT_ONCE = 256
"""Overlaps are computed for this many finds at a time, to bound the memory."""
FALSE, IGNORED = -1, -2
"""The match of a find that has no true object, and of one that lies in an ignored box."""


def match(true: Boxes, found: Boxes, levels: Array = IOU_LEVELS) -> Array:
    """Return the index of each find's true object at each IoU level, or `FALSE` or `IGNORED`.

    The most confident find chooses first. It takes the free object of its class that it overlaps
    most, so dropping less confident finds never changes its match.
    """
    matches = np.full((len(found), len(levels)), FALSE, np.int32)
    is_free = np.ones((len(levels), len(true)), bool)
    order = np.argsort(-found.confidences, kind="stable")
    for start in range(0, len(found), FINDS_AT_ONCE):
        rows = order[start : start + FINDS_AT_ONCE]
        overlaps = _overlaps(true, found.select(rows))
        matches[rows] = np.where(
            overlaps[:, true.ignored].max(axis=1, initial=0)[:, None] >= levels, IGNORED, FALSE
        )
        is_near = (overlaps >= levels.min()) & ~true.ignored
        for row in np.flatnonzero(is_near.any(axis=1)):
            near = np.flatnonzero(is_near[row])[::-1]  # Of equal overlaps, COCO takes the last.
            offers = overlaps[row, near] * is_free[:, near]
            is_hit = offers.max(axis=1) >= levels
            taken = near[offers.argmax(axis=1)][is_hit]
            matches[rows[row], is_hit] = taken
            is_free[is_hit, taken] = False
    return matches


def _overlaps(true: Boxes, found: Boxes) -> Array:
    """Return the IoU with each true box of the same class, or the share inside an ignored one."""
    ours, theirs = found.corners.astype(float), true.corners.astype(float)
    overlaps = ious(ours, theirs)
    inside = intersections(ours, theirs[true.ignored])
    overlaps[:, true.ignored] = inside / np.maximum(areas(ours), 1e-9)[:, None]
    return np.asarray(overlaps * (found.classes[:, None] == true.classes))


@dataclass(frozen=True, eq=False)
class Matching:
    """One picture's true objects and finds. Its methods take a find as right from an IoU of 0.5."""

    true: Boxes
    found: Boxes
    matches: Array

    @classmethod
    def of(cls, true: Boxes, found: Boxes) -> Self:
        return cls(true, found, match(true, found))

    def at(self, threshold: float) -> Self:
        """Return the matching of the finds that have at least this confidence."""
        stays = self.found.confidences >= threshold
        return type(self)(self.true, self.found.select(stays), self.matches[stays])

    def hits(self) -> Boxes:
        return self.found.select(self.matches[:, 0] >= 0)

    def false_finds(self) -> Boxes:
        return self.found.select(self.matches[:, 0] == FALSE)

    def misses(self) -> Boxes:
        is_found = np.isin(np.arange(len(self.true)), self.matches[:, 0])
        return self.true.select(~is_found & ~self.true.ignored)

    def count_tables(self, thresholds: Array, classes: int) -> Array:
        """Count the right finds, all finds and the true objects, as [thresholds, 3, classes].

        Ignored boxes are left out, and so are the finds in them.
        """
        tables = np.zeros((len(thresholds), 3, classes), int)
        for row, is_counted in enumerate([self.matches[:, 0] >= 0, self.matches[:, 0] != IGNORED]):
            finds = self.found.select(is_counted)
            at, kept = np.nonzero(finds.confidences >= thresholds[:, None].astype(np.float32))
            np.add.at(tables[:, row], (at, finds.classes[kept]), 1)
        tables[:, 2] = np.bincount(self.true.classes[~self.true.ignored], minlength=classes)
        return tables


@dataclass(frozen=True, eq=False)
class Ranking:
    """The finds of one class in all pictures, from the most confident to the least."""

    pictures: Array
    """The position of each find's picture."""
    matches: Array
    objects: Array
    """The number of true objects in each picture."""

    @classmethod
    def of_each_class(cls, pictures: Iterable[Matching]) -> dict[int, Self]:
        """Return the rankings of the classes that have true objects."""
        true, found, matches = zip(*(vars(each).values() for each in pictures), strict=True)
        marked, finds = Boxes.joined(true), Boxes.joined(found)
        all_matches = np.concatenate(matches)
        marked_in, found_in = (
            np.repeat(np.arange(len(true)), list(map(len, boxes))) for boxes in (true, found)
        )
        order = np.argsort(-finds.confidences, kind="stable")
        rankings = {}
        for label in np.unique(marked.classes[~marked.ignored]).tolist():
            is_object = (marked.classes == label) & ~marked.ignored
            objects = np.bincount(marked_in[is_object], minlength=len(true))
            rows = order[finds.classes[order] == label]
            is_crowded = objects[found_in[rows]] > MAX_RANKED
            rows = rows[is_crowded | (_times_seen(found_in[rows]) < MAX_RANKED)]
            rankings[label] = cls(found_in[rows], all_matches[rows], objects)
        return rankings

    def average_precision(self, level: int = 0, weights: Array | None = None) -> float:
        """Return the mean of the best precision at each recall, for one of the `IOU_LEVELS`.

        With `weights`, each picture counts that many times. Without an object, the result is NaN.
        """
        weights = np.ones(len(self.objects)) if weights is None else weights
        if not (objects := weights @ self.objects):
            return np.nan
        counts, matches = weights[self.pictures], self.matches[:, level]
        is_hit = matches >= 0
        hits = counts[is_hit].cumsum()
        precisions = hits / np.maximum((counts * (matches != IGNORED)).cumsum()[is_hit], 1e-9)
        best_from_here = np.maximum.accumulate(np.append(precisions, 0)[::-1])[::-1]
        return float(best_from_here[np.searchsorted(hits / objects, RECALL_LEVELS)].mean())


def _times_seen(values: Array) -> Array:
    """Return how many times each value has occurred before."""
    order = np.argsort(values, kind="stable")
    seen = np.empty_like(order)
    seen[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return seen


def class_mean(
    rankings: Collection[Ranking], levels: Iterable[int] = (0,), weights: Array | None = None
) -> float:
    """Return the mean average precision over the classes that have objects, or else 0."""
    each = np.array([one.average_precision(at, weights) for at in levels for one in rankings])
    return float(np.nansum(each) / max(np.isfinite(each).sum(), 1))

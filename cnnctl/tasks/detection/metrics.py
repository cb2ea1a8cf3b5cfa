"""The scores of detection. An epoch has only the loss on tiles, and the rest are of whole pictures.

A *find* is a box that the model gave. The mean average precision (mAP) ranks all finds, however
unsure. Precision, recall and counts take those from the threshold up, as `predict` does.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.targets import Targets
from cnnctl.inference.postprocessing import Outputs
from cnnctl.metrics.base import Measurement, Metrics, MetricState, SampleResults
from cnnctl.metrics.intervals import bootstrap_interval, wilson_interval
from cnnctl.metrics.scores import Scores
from cnnctl.tasks.detection.matching import (
    IOU_LEVELS,
    LEVELS_OF_SCORES,
    Matching,
    Ranking,
    class_mean,
    match,
)
from cnnctl.tasks.detection.postprocessing import BOXES, BoxPostprocessing

MAX_BLOCKS = 200
"""More groups than this are pooled into so many blocks, which are as independent as the groups."""
SHOWN_THRESHOLDS = np.arange(1, 10) / 10


@dataclass(frozen=True, eq=False)
class BoxResults(SampleResults):
    """The results of each picture, whose error is its number of misses and false finds."""

    matchings: Array
    """Each picture's `Matching`, which includes the finds below the threshold."""
    tables: Array
    """Each picture's right finds, finds and true objects at the threshold, as [3, classes]."""


class BoxMetrics(Metrics[BoxResults]):
    """Scores the finds in whole pictures. Its state holds only the loss, which tiles have."""

    training_outputs = ()
    postprocessing: BoxPostprocessing

    @property
    def threshold(self) -> float:
        return self.postprocessing.min_confidence

    def new_state(self) -> MetricState:
        return MetricState(0, 0)

    def update(self, state: MetricState, outputs: Outputs, targets: Targets) -> None:
        """Add nothing, since the finds in a tile are not decoded during training."""

    def compute(self, state: MetricState) -> Scores:
        return state.mean_loss()

    def results(self, matchings: Sequence[Matching]) -> BoxResults:
        """Return the results of whole pictures at the model's threshold."""
        threshold, classes = np.array([self.threshold]), len(self.names)
        tables = np.concatenate([each.count_tables(threshold, classes) for each in matchings])
        errors = tables.sum(axis=2) @ [-2, 1, 1]
        severity = np.where(errors, errors, -1)
        return BoxResults(errors, severity, np.fromiter(matchings, object), tables)

    def summarize(self, measured: Measurement[BoxResults]) -> Scores:
        """Return the scores of whole pictures, which have no loss, with the headline's interval."""
        results, blocks = measured.results, blocks_of(measured.split.stretches())
        rankings = Ranking.of_each_class(results.matchings)
        scores: Scores = {"loss": None, **self._with_classes(rankings, results.tables)}
        if not rankings:  # Pictures without objects show only how often something is found.
            return scores | {"false_alarm_rate": float(np.mean(results.errors > 0))}
        interval = bootstrap_interval(
            lambda drawn: np.asarray(class_mean(rankings.values(), weights=drawn[blocks])),
            sums=np.eye(blocks.max() + 1),
            groups=np.arange(blocks.max() + 1),
        )
        if interval:
            # Resampling a flawless part shows no doubt, yet a few objects prove little.
            low, high = wilson_interval(scores["map50"], scores["objects"])
            interval = [min(interval[0], low), max(interval[1], high)]
        return scores | {"map50_interval": interval}

    def details(self, measured: Measurement[BoxResults]) -> Scores:
        """Return the scores with the confusion matrix, and what other thresholds would give."""
        matchings = measured.results.matchings
        thresholds = np.union1d(SHOWN_THRESHOLDS, [self.threshold])
        totals = totals_at(thresholds, matchings, len(self.names))
        kept = (each.at(self.threshold) for each in matchings)
        return self._with_classes(Ranking.of_each_class(matchings), measured.results.tables) | {
            "confusion": _confusion_matrix(kept, len(self.names)).tolist(),
            "thresholds": [
                {"threshold": threshold} | _count_scores(each, len(matchings))
                for threshold, each in zip(thresholds.tolist(), totals, strict=True)
            ],
        }

    def predictions(self, results: BoxResults) -> list[Array]:
        """Return each picture's number of objects, and then its count of each class."""
        found = (each.at(self.threshold).found for each in results.matchings)
        counts = self.postprocessing.counts({BOXES: np.fromiter(found, object)})
        return [counts.sum(axis=1), *counts.T]

    def _with_classes(self, rankings: dict[int, Ranking], tables: Array) -> Scores:
        """Return the scores of all classes together, and those of each."""
        classes = [
            {"label": name} | _scores([rankings[at]] if at in rankings else [], tables[..., [at]])
            for at, name in enumerate(self.names)
        ]
        together = _scores(list(rankings.values()), tables)
        return together | {"threshold": self.threshold, "classes": classes}


def blocks_of(group_ids: Array) -> Array:
    """Return a block's number for each picture, such that different blocks are independent."""
    return np.unique(group_ids, return_inverse=True)[1] % MAX_BLOCKS


def totals_at(thresholds: Array, matchings: Iterable[Matching], classes: int) -> Array:
    """Return the `_totals` of all pictures together, with a row for each threshold."""
    return np.asarray(sum(_totals(each.count_tables(thresholds, classes)) for each in matchings))


def _totals(tables: Array) -> Array:
    """Sum count tables over the classes: right finds, finds, true objects and the counts' errors.

    Errors are taken class by class, so too many of one class do not make up for too few of another.
    """
    return np.column_stack([tables.sum(axis=2), abs(tables[:, 1] - tables[:, 2]).sum(axis=1)])


def _scores(rankings: Sequence[Ranking], tables: Array) -> Scores:
    """Return the scores of some classes together. Without an object, they have no mAP."""
    return {
        key: class_mean(rankings, levels) if rankings else None
        for key, levels in LEVELS_OF_SCORES.items()
    } | _count_scores(_totals(tables).sum(axis=0), len(tables))


def _count_scores(totals: Array, pictures: int) -> Scores:
    hits, finds, objects, count_errors = totals.tolist()
    return {
        "precision": hits / finds if finds else None,
        "recall": hits / objects if objects else None,
        "count_mae": count_errors / pictures,
        "objects": objects,
        "hits": hits,
        "false_finds": finds - hits,
    }


def _confusion_matrix(matchings: Iterable[Matching], classes: int) -> Array:
    """Count objects by their true and their found class. The last row and column are for none.

    A false find that lies on a missed object of another class is one confusion, not two mistakes.
    """
    matrix = np.zeros((classes + 1, classes + 1), int)
    for each in matchings:
        hits, false, missed = each.hits(), each.false_finds(), each.misses()
        ours, theirs = (replace(boxes, classes=0 * boxes.classes) for boxes in (false, missed))
        partners = match(theirs, ours, IOU_LEVELS[:1])[:, 0]
        unseen = np.delete(missed.classes, partners[partners >= 0])
        np.add.at(matrix, (hits.classes, hits.classes), 1)
        # A find without a partner has the index -1, which picks the class for none.
        np.add.at(matrix, (np.append(missed.classes, classes)[partners], false.classes), 1)
        np.add.at(matrix[:, classes], unseen, 1)
    return matrix

"""Scoring a model that segments on whole pictures, at the size of their masks."""

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.tasks.base import Outcome
from cnnctl.tasks.segmentation import mean_iou

MIN_PROBABILITY = 1e-30


class PictureScorer:
    def __init__(
        self, model: Model, backend: Backend, ranks: Ranks = ALONE, tta: bool = False
    ) -> None:
        from cnnctl.inference.tiler import Tiler

        self.task, self._spec, self._ranks = model.spec.task, model.spec, ranks
        self._tiler = Tiler(model, backend, tta)
        self._known: dict[object, tuple[Array, float]] = {}
        """So that a part without its leaked pictures costs nothing more."""

    def outcome(self, part: Split, reporter: Reporter) -> Outcome:
        """How the model does on each picture, on every rank."""
        count, tally = len(part), self.task.new_tally()
        first, last = self._ranks.share(count)
        tables, losses = np.zeros((count, *tally.table.shape)), np.zeros(count)
        for position in range(first, last):
            tables[position], losses[position] = self._score(part, int(part.rows[position]))
            reporter.progress("Scoring", position + 1 - first, last - first)
        tables, losses = self._ranks.sum(tables), self._ranks.sum(losses)
        tally.add_loss(count, losses.sum())
        tally.add_counts(tables)
        errors = np.array([1 - mean_iou(table) if table.any() else 0 for table in tables])
        unused = np.zeros(0)
        return Outcome(part, tally, errors, np.where(errors, errors, -1), tables, unused, unused)

    def _score(self, part: Split, row: int) -> tuple[Array, float]:
        from cnnctl.data.tiles.pictures import open_picture

        assert part.masks is not None
        path = str(part.all_names[row])
        if (key := (path, part.masks.masks[row].files)) not in self._known:
            sums = _Sums(part.masks.read(row), self._spec)
            picture = open_picture(path, self._spec.preprocessing)
            for _ in self._tiler.bands(picture, sums.add):
                pass
            self._known[key] = sums.table, sums.loss()
        return self._known[key]


class _Sums:
    """What a picture's counts and its loss, as `MaskLoss` defines it, are made of."""

    def __init__(self, mask: Array, spec: ModelSpec) -> None:
        self._mask, self._objective, classes = mask, spec.objective, spec.targets.outputs
        self._weights = np.array(spec.class_weights or [1.0] * classes)
        self.table = np.zeros((3, classes))
        self._entropy, self._shared, self._claimed = np.zeros((3, classes))

    def add(self, place: tuple[slice, slice], probabilities: Array, chosen: Array) -> None:
        classes, smoothing = len(self._weights), self._objective.smoothing
        true, probabilities = self._mask[place].ravel(), probabilities.reshape(-1, classes)
        labelled = np.flatnonzero(true < classes)
        self._claimed += np.einsum("i,ij->j", (true < classes).astype(np.float32), probabilities)
        true, chosen = true[labelled].astype(int), chosen.ravel()[labelled]
        pairs = np.bincount(true * classes + chosen, minlength=classes**2).reshape(classes, -1)
        self.table += pairs.diagonal(), pairs.sum(axis=0), pairs.sum(axis=1)
        right = probabilities.take(labelled * classes + true)
        entropy = _surprise(right)
        if smoothing:
            entropy += smoothing * (_surprise(probabilities[labelled]).mean(axis=1) - entropy)
        self._entropy += np.bincount(true, entropy, classes)
        self._shared += np.bincount(true, right, classes)

    def loss(self) -> float:
        actual = self.table[2]
        misses = (1 - (2 * self._shared + 1) / (self._claimed + actual + 1))[actual > 0]
        dice = actual.sum() * self._objective.dice * misses.sum() / max(len(misses), 1)
        return float((self._weights @ self._entropy + dice) / self._mask.size)


def _surprise(probabilities: Array) -> Array:
    return np.asarray(-np.log(np.maximum(probabilities, MIN_PROBABILITY)))

"""A part's scores together with how the model did on each of its samples."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.data.part import Part
from cnnctl.model.model import Model
from cnnctl.training.details import detailed_scores
from cnnctl.training.ranks import Ranks
from cnnctl.training.scorer import Scored, Scorer


class Review(Scorer):
    """A scorer that notes what it sees on its one pass over a part."""

    def __init__(self, model: Model, part: Part, backend: Backend) -> None:
        super().__init__(model.blueprint, backend, part, Ranks())
        self._part, task = part, model.blueprint.objective.task
        self.badness = np.zeros(len(part))
        """The probability of a wrong answer and -1 for a right one. For values, the mean
        squared error in normalised units, so that each target or feature counts alike."""
        self.answers = np.zeros_like(part.targets if task != "autoencoder" else self.badness)
        """Shaped like the targets: classes, labels' probabilities, or standardised values."""
        self.load(model.weights)
        with np.errstate(all="ignore"):
            self.details = detailed_scores(self, part)

    def batches(self, part: Part) -> Iterator[Scored]:
        for batch in super().batches(part):
            self._note(batch)
            yield batch

    def worst(self, count: int) -> Array:
        """The positions of the most confident mistakes or the largest errors, worst first."""
        positions = np.argsort(-self.badness, kind="stable")[:count]
        return positions[self.badness[positions] >= 0]

    def reconstructions(self, positions: Array) -> Array:
        """What an autoencoder makes of these samples, in their stored units."""
        some = replace(self._part, rows=self._part.rows[positions])
        outputs = np.concatenate([batch.outputs.copy() for batch in super().batches(some)])
        shape = self.blueprint.network.input_shape
        return self.blueprint.preprocessing.restore(outputs.reshape(-1, *shape))

    def _note(self, batch: Scored) -> None:
        positions, outputs, targets, _ = batch
        blueprint = self.blueprint
        task = blueprint.objective.task
        if task == "classification":
            chosen = self.answers[positions] = blueprint.decide(outputs)
            confidence = outputs[np.arange(len(chosen)), chosen]
            self.badness[positions] = np.where(chosen == targets, -1, confidence)
        elif task == "multilabel":
            self.answers[positions] = outputs
            is_wrong = blueprint.decide(outputs) != (targets > 0)
            self.badness[positions] = np.where(is_wrong, abs(outputs - targets), -1).max(axis=1)
        elif task == "regression":
            self.answers[positions] = outputs
            self.badness[positions] = np.square(outputs - targets, dtype=np.float64).mean(axis=1)
        else:
            errors = outputs - targets.reshape(outputs.shape)
            self.badness[positions] = np.square(errors, dtype=np.float64).mean(axis=1)

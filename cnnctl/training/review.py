"""A part's scores together with how the model did on each of its samples."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.ranks import Ranks
from cnnctl.data.part import Part
from cnnctl.evaluation.scorer import Scored, Scorer
from cnnctl.model.spec import Model
from cnnctl.training.details import detailed_scores


class Review(Scorer):
    """A scorer that notes what it sees on its one pass over a part."""

    def __init__(self, model: Model, part: Part, backend: Backend) -> None:
        super().__init__(model.spec, backend, part, Ranks())
        self._part, task = part, model.spec.targets.task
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
        shape = self.spec.network.input_shape
        return self.spec.preprocessing.restore(outputs.reshape(-1, *shape))

    def _note(self, batch: Scored) -> None:
        positions, outputs, targets, _ = batch
        spec = self.spec
        task = spec.targets.task
        if task == "classification":
            chosen = self.answers[positions] = spec.decide(outputs)
            confidence = outputs[np.arange(len(chosen)), chosen]
            self.badness[positions] = np.where(chosen == targets, -1, confidence)
        elif task == "multilabel":
            self.answers[positions] = outputs
            is_wrong = spec.decide(outputs) != (targets > 0)
            self.badness[positions] = np.where(is_wrong, abs(outputs - targets), -1).max(axis=1)
        elif task == "regression":
            self.answers[positions] = outputs
            self.badness[positions] = np.square(outputs - targets, dtype=np.float64).mean(axis=1)
        else:
            errors = outputs - targets.reshape(outputs.shape)
            self.badness[positions] = np.square(errors, dtype=np.float64).mean(axis=1)

"""The protocol by which a task says how two of its models are compared on the same samples."""

from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.paired import Paired


class PairedSamples(NamedTuple):
    """How one of the two models did. Each array has a row for each sample."""

    truth: Array
    """The targets, in terms that do not depend on how the model codes them."""
    errors: Array
    extra: Array
    """Whatever else the task's scores are computed from."""


class Comparison:
    """Gives the paired test what it needs. A task that can be tested has a subclass."""

    def obstacle(self, first: ModelSpec, second: ModelSpec) -> str | None:
        """Say why the scores of two models cannot be compared, if they cannot."""
        if first.targets.outputs != second.targets.outputs:
            return "they have other outputs, so their scores are not alike"
        return None

    def notes(self, first: ModelSpec, second: ModelSpec) -> list[str]:
        """Return what a reader should know of how the two models differ."""
        if set(first.postprocessing.classes) != set(second.postprocessing.classes):
            return ["They know other classes, and a model with fewer has the easier choice."]
        return []

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """Return what `scores` needs of one model's measurement."""
        errors = measured.results.errors
        return PairedSamples(measured.split.targets.values, errors, errors)

    def same_truth(self, first: Array, second: Array) -> Array:
        """Flag the samples that have the same target for both models."""
        return np.fromiter(map(np.array_equal, first, second), bool)

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        """Test each of the task's scores. The first one decides which model is better."""
        raise NotImplementedError

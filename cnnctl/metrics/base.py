"""The interface by which a task scores its model: sums for the scores, and per-sample results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import Targets
from cnnctl.inference.postprocessing import Outputs
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.scores import Scores
from cnnctl.metrics.threshold import ThresholdGoal
from cnnctl.network.network import OUTPUT
from cnnctl.network.objective import LOSSES

SAMPLES, LOSS, CORRECT, TOTALS = range(4)
"""The places of the three totals in `MetricState.sums`, and their number."""


class MetricState:
    """The sums from which scores are computed. Batches, ranks and a resumed run all add to them.

    `sums`, which checkpoints store, holds three totals and then `table`. That has a column for
    each class, target or channel, and rows of the task's choosing.
    """

    def __init__(self, rows: int, columns: int) -> None:
        self.sums = np.zeros(TOTALS + rows * columns)
        self.table = self.sums[TOTALS:].reshape(rows, columns)

    def add_loss(self, samples: int, total: float) -> None:
        self.sums[SAMPLES] += samples
        self.sums[LOSS] += total

    def merge(self, other: "MetricState") -> "MetricState":
        """Return the state of both sets of samples together."""
        merged = MetricState(*self.table.shape)
        merged.sums[:] = self.sums + other.sums
        return merged

    def mean_loss(self) -> Scores:
        """Return the two scores that every task has: `samples` and `loss`."""
        samples, loss = self.sums[[SAMPLES, LOSS]].tolist()
        return {"samples": int(samples), "loss": loss / samples}


@dataclass(frozen=True, eq=False)
class SampleResults:
    """How a model did on each sample. A task adds fields, each with a row for each sample."""

    errors: Array
    """The per-sample error that the main score averages, such as 1 for each mistake."""
    severity: Array
    """A number that is higher for a worse prediction, and below 0 where nothing is wrong."""
    unfamiliar: Array | None = field(default=None, kw_only=True)
    """1 for a sample that is unlike the training data, if the model can tell."""

    def apply(self, change: Callable[[Array], Array]) -> Self:
        """Return the results with `change` applied to each array."""
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        return replace(self, **{name: change(array) for name, array in arrays.items()})

    def select(self, positions: Array | slice) -> Self:
        return self.apply(lambda array: array[positions])

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        names = [name for name, array in vars(pieces[0]).items() if array is not None]
        arrays = {name: np.concatenate([vars(each)[name] for each in pieces]) for name in names}
        return replace(pieces[0], **arrays)

    def worst(self, count: int) -> Array:
        """Return the positions of the most confident mistakes or largest errors, worst first."""
        positions = np.argsort(-self.severity, kind="stable")[:count]
        return positions[self.severity[positions] >= 0]


Results = TypeVar("Results", bound=SampleResults)


class Measurement(NamedTuple, Generic[Results]):
    """All that one pass of a model over a split has found."""

    split: Split
    """The samples as they were loaded, even if the model ran on their features."""
    state: MetricState
    results: Results


class Metrics(Generic[Results]):
    """Scores the outputs of one model. Each task has a subclass."""

    logged: ClassVar[tuple[str, ...]] = ("loss",)
    """The scores that each epoch reports."""
    training_outputs: ClassVar[tuple[str, ...]] = (OUTPUT,)
    """The outputs that `update` reads. If there are none, training steps count only their loss."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.postprocessing = spec.postprocessing
        self.names = spec.postprocessing.names

    def new_state(self) -> MetricState:
        raise NotImplementedError

    def losses(self, outputs: Outputs) -> Array:
        """Return each sample's loss."""
        return outputs[LOSSES]

    def update(self, state: MetricState, outputs: Outputs, targets: Targets) -> None:
        """Add a batch to the state, except for its loss."""
        raise NotImplementedError

    def compute(self, state: MetricState) -> Scores:
        """Return the scores that follow from the state alone, which include the `logged` ones."""
        raise NotImplementedError

    def observe(self, outputs: Outputs, targets: Targets) -> Results:
        """Return a batch's per-sample results."""
        raise NotImplementedError

    def summarize(self, measured: Measurement[Results]) -> Scores:
        """Return what a final score adds: the headline's interval, its baseline and the like."""
        raise NotImplementedError

    def details(self, measured: Measurement[Results]) -> Scores:
        """Return what `evaluate` and the report add, such as the scores of each class."""
        return {}

    def leaked(self, split: Split) -> Array | None:
        """Flag the samples that share a copy or a group with training data, or None if unknown."""
        return split.leaked

    def predictions(self, results: Results) -> list[Array]:
        """Return the cells that `Postprocessing.cells` would give for these samples."""
        raise NotImplementedError

    def find_threshold(self, goal: ThresholdGoal, measured: Measurement[Results]) -> float:
        """Return the decision threshold that meets the goal on these samples."""
        raise NotImplementedError

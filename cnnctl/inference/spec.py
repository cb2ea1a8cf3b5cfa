"""A model is a spec, which says everything but the numbers, and its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.augment import Flip, PadCrop
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.targets import TargetCoding
from cnnctl.inference.familiarity import Familiarity, Tapping
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network, Weights
from cnnctl.network.objective import Objective
from cnnctl.tasks import task_named
from cnnctl.tasks.base import Task

if TYPE_CHECKING:
    from cnnctl.network.pretrained.backbone import Backbone


@dataclass(frozen=True)
class ModelSpec:
    """A network with what its inputs and outputs mean."""

    config: NetworkConfig
    """With nothing left to the data."""
    network: Network
    preprocessing: Preprocessing
    objective: Objective
    class_weights: list[float] | None = None
    threshold: float | None = None
    lineage: str | None = None
    """The name of the fingerprints, in the run folder, of what it has learnt from."""
    backbone: "Backbone | None" = None
    """The pretrained layers before those of `config`. A saved model lists them as its own."""
    augment: tuple[Flip | PadCrop, ...] = ()
    """The flips and shifts that it was trained with."""
    familiarity: Familiarity | None = None
    """What tells inputs that are unlike its training data. Only a saved model has it."""
    miss_cost: float | None = None
    """How many false alarms a missed positive costs, if the threshold was chosen for that."""
    pretrained: str | None = None
    """The title of the backbone that it is built on, which a saved model keeps."""

    @cached_property
    def tapping(self) -> Tapping:
        return Tapping(self.network, self.familiarity.taps if self.familiarity else ())

    def unfamiliar(self, samples: Array, read: Callable[[str], Array]) -> Array:
        """Flag the unfamiliar ones in a batch that has just run, whose ports `read` gives."""
        assert self.familiarity is not None
        flags = self.familiarity.flags(self.tapping.features(read, len(samples)))
        return flags if self._usual_range is None else flags | self.outside_range(samples)

    def outside_range(self, samples: Array) -> Array:
        """Flag the rows that have a value far outside its column's training range."""
        assert self._usual_range is not None
        (floor, ceiling), rows = self._usual_range, samples.reshape(len(samples), -1)
        return np.asarray(((rows < floor) | (rows > ceiling)).any(axis=1))

    @cached_property
    def _usual_range(self) -> tuple[Array, Array] | None:
        """The least and greatest familiar value of each column. A constant one has no limits."""
        if self.familiarity is None or self.familiarity.range_margin is None:
            return None
        low, high = np.array(self.preprocessing.low), np.array(self.preprocessing.high)
        margins = np.where(high > low, self.familiarity.range_margin * (high - low), np.inf)
        return low - margins, high + margins

    @property
    def targets(self) -> TargetCoding:
        return self.preprocessing.targets

    @cached_property
    def task(self) -> Task:
        return task_named(self.targets.task)(self.preprocessing, self.threshold, self.miss_cost)


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    weights: Weights

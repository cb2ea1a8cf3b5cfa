"""A model is a spec, which says everything but the numbers, and its weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from cnnctl.data.augment import Flip, PadCrop
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.targets import TargetCoding
from cnnctl.model.familiarity import Familiarity, Tapping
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
    """What tells inputs that are unlike its training data. Only a saved classifier has it."""

    @cached_property
    def tapping(self) -> Tapping:
        return Tapping(self.network, self.familiarity.taps if self.familiarity else ())

    @property
    def targets(self) -> TargetCoding:
        return self.preprocessing.targets

    @cached_property
    def task(self) -> Task:
        return task_named(self.targets.task)(self.preprocessing, self.threshold)


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    weights: Weights

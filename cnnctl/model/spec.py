"""A model is a spec, which says everything but the numbers, and its weights."""

from dataclasses import dataclass

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.targets import TargetCoding
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network, Weights
from cnnctl.network.objective import Objective
from cnnctl.network.pretrained.backbone import Backbone

EVEN_ODDS = 0.5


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
    """The probability from which the positive class, or each of several labels, is chosen."""
    lineage: str | None = None
    """The name of the fingerprints, in the run folder, of what it has learnt from."""
    backbone: Backbone | None = None
    """The pretrained layers before those of `config`. A saved model lists them as its own."""

    @property
    def targets(self) -> TargetCoding:
        return self.preprocessing.targets

    @property
    def classes(self) -> list[str]:
        """The label of each output; empty where outputs are values."""
        return self.targets.names if self.objective.link else []

    def decide(self, probabilities: Array) -> Array:
        """Each row's class or, if it may have several labels, a flag for each."""
        positive = self.targets.positive
        if self.targets.task == "multilabel":
            return probabilities >= (self.threshold or EVEN_ODDS)
        if self.threshold is None or positive is None:
            return np.asarray(probabilities.argmax(axis=1))
        return np.where(probabilities[:, positive] >= self.threshold, positive, 1 - positive)


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    weights: Weights

"""A model: its weights, and a spec that holds the network, preprocessing and postprocessing."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.augment import Flip, PadCrop
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.targets import TargetCoding
from cnnctl.inference.detector import Detector
from cnnctl.inference.postprocessing import Postprocessing
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network, Weights
from cnnctl.network.objective import Objective
from cnnctl.network.pretrained.backbone import Backbone


@dataclass(frozen=True)
class ModelSpec:
    """A network, with what its inputs and outputs mean."""

    config: NetworkConfig
    """The config's `network` section, with the sizes that it left to the data filled in."""
    network: Network
    preprocessing: Preprocessing
    postprocessing: Postprocessing
    objective: Objective
    class_weights: list[float] | None = None
    lineage: str | None = None
    """The digest of its training history, which identifies that record in the run folder."""
    backbone: Backbone | None = None
    """The pretrained layers before those of `config`. A saved model lists them as its own."""
    pretrained: str | None = None
    """The title of the backbone that it is built on, which a saved model keeps."""
    augment: tuple[Flip | PadCrop, ...] = ()
    """The flips and shifts that it was trained with."""
    detector: Detector | None = None
    """What flags inputs that are unlike the training data. It is fitted when training ends."""
    errors: list[list[float]] | None = None
    """Each regression target's ascending errors on unseen samples, for prediction intervals."""

    @property
    def targets(self) -> TargetCoding:
        return self.preprocessing.targets

    @property
    def threshold(self) -> float | None:
        return self.postprocessing.threshold

    def half_widths(self, level: float, place: str) -> Array:
        """Return how far each target's conformal interval reaches to either side, in its units."""
        if not 0 < level < 1:
            raise InputError(
                f"found {level:g}; give a share between 0 and 1, such as 0.9", place=place
            )
        if self.errors is None:
            raise InputError("this model has recorded no errors; train it again", place=place)
        count = len(self.errors[0])
        if (rank := math.ceil(level * (count + 1) - 1e-9)) > count:
            message = (
                f"the model's {count:,} recorded errors allow at most {count / (count + 1):.4g}; "
                "ask for less, or train with a larger data.validation_rate"
            )
            raise InputError(message, place=place)
        return np.asarray(np.array(self.errors)[:, max(rank, 1) - 1] * self.targets.deviation)

    def on_features(self, network: Network) -> "ModelSpec":
        """Return the spec of a network whose inputs are features, which need no normalising."""
        shape = network.input_shape
        unchanged = {"shape": list(shape), "mean": [0.0] * shape[-1], "scale": [1.0] * shape[-1]}
        preprocessing = self.preprocessing.model_copy(update=unchanged)
        return replace(self, network=network, preprocessing=preprocessing)


@dataclass(frozen=True)
class Model:
    """A spec with its weights."""

    spec: ModelSpec
    weights: Weights

    def with_spec(self, **changes: Any) -> "Model":
        """Return the same weights under a spec with these fields changed."""
        return Model(replace(self.spec, **changes), self.weights)

    def with_threshold(self, threshold: float | None) -> "Model":
        return self.with_spec(postprocessing=replace(self.spec.postprocessing, threshold=threshold))

    def subnetwork(self, network: Network) -> "Model":
        """Return the model of some of its first layers, whose outputs are left as they are."""
        spec = replace(self.spec, network=network, objective=Objective(), detector=None)
        return Model(spec, network.flatten(self.spec.network.name_arrays(self.weights)))

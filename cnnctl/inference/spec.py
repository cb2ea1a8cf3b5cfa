"""A model: its weights, and a spec that holds the network, preprocessing and postprocessing."""

from dataclasses import dataclass, replace
from typing import Any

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

    @property
    def targets(self) -> TargetCoding:
        return self.preprocessing.targets

    @property
    def threshold(self) -> float | None:
        return self.postprocessing.threshold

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

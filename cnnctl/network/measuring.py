"""First layers whose arrays start from a look at the training data."""

from typing import ClassVar

from cnnctl.core.arrays import Array
from cnnctl.network.graph import Site
from cnnctl.network.layer import Layer


class Measuring(Layer):
    """Reads the network's input. Arrays that it declares as state stay as it has measured them."""

    most_samples: ClassVar[int] = 1000
    """How many it needs to see."""

    def measure(self, site: Site, samples: Array, seed: int) -> dict[str, Array]:
        """Some of its arrays, from normalised training samples in random order."""
        raise NotImplementedError

    def require_input(self, site: Site) -> None:
        """For `place` to call: only the samples themselves are known before training."""
        nodes = site.draft.nodes
        if nodes and site.input is not nodes[0].inputs[0]:
            raise site.error(f"{self.type} starts from the data itself, so make it the first layer")

"""A pretrained backbone, and the network that it makes with a new head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, PixelStandard, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.network.config import NetworkConfig
from cnnctl.network.graph import Node
from cnnctl.network.layers.blocks import AnyLayer
from cnnctl.network.network import Network, Weights, build_network
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.pieces import Architecture, Piece
from cnnctl.network.pretrained.tensors import converted
from cnnctl.network.pretrained.trunk import as_layers, lay_out

FINE_TUNING_RATE = 1e-4
FINE_TUNING_SGD_RATE = 1e-3


@dataclass(frozen=True)
class Backbone:
    """A pretrained network without its original head. Its weights are read only when needed."""

    name: str
    """The model's name on Hugging Face, or the absolute path of its folder."""
    architecture: Architecture
    input_shape: Shape
    """The shape of the pictures that it was trained on. It takes other sizes too."""
    pixel_standard: PixelStandard

    @property
    def title(self) -> str:
        """The name to show, which for a folder is only its last component."""
        return Path(self.name).name if Path(self.name).is_absolute() else self.name

    def layers(self, config: NetworkConfig) -> list[AnyLayer]:
        """Return the layers of the backbone and the head, as a model file lists them."""
        body, readout = lay_out(self.architecture, config, self.sized(config))
        return [*as_layers([*body, *readout]), *config.layers]

    def sized(self, config: NetworkConfig) -> Shape:
        """Return the input shape that `config` asks for, which must be a colour picture's."""
        shape = tuple(config.input or self.input_shape)
        if shape[2:] != (3,):
            raise InputError(
                f"found {format_shape(shape)}, but a pretrained network takes [height, width, 3], "
                f"such as {format_shape(self.input_shape)}; grey pictures are converted",
                place="network.input",
            )
        return shape

    def network(self, config: NetworkConfig, outputs: Sequence[str] = ()) -> Network:
        """Build the backbone and the head. Messages still count the head's layers from 0."""
        shape, frozen = self.sized(config), self._frozen_layers(config.freeze)
        body, readout = lay_out(self.architecture, config, shape)
        pieces = [*body, *readout]
        count, scale = len(pieces), config.trunk_rate_scale or 1.0
        frozen = count if frozen >= len(body) else frozen
        scales = [0.0 if index < frozen else scale for index in range(count)]
        network = build_network(self.layers(config), shape, scales, [files.PLACE] * count, outputs)
        # Batch norms are frozen by default, since a few photos give worse statistics than ImageNet.
        return with_sources(network, pieces, bool(config.freeze_batch_norm))

    def _frozen_layers(self, freeze: bool | int | str | None) -> int:
        """Return how many of the first layers `network.freeze` freezes."""
        stages = self.architecture.stages
        ends = [0, *stages.values()]
        if isinstance(freeze, str) and freeze in stages:
            return stages[freeze]
        if freeze is True:
            return ends[-1]
        if isinstance(freeze, int) and 0 <= freeze < len(ends):
            return ends[freeze]
        raise InputError(
            f"found {freeze!r}; use true, false, or the last stage to freeze: "
            f"{', '.join(stages)}, or its number from 1 to {len(stages)}",
            place="network.freeze",
        )

    def weights(self, network: Network, seed: int, notice: Callable[[str], None]) -> Weights:
        """Return the pretrained weights together with random ones for the head."""
        head = Network(
            [node for node in network.nodes if not node.site.place.startswith(files.PLACE)]
        )
        arrays = head.name_arrays(head.initialize(seed)) | self.arrays(network, notice)
        return network.flatten(arrays)

    def arrays(self, network: Network, notice: Callable[[str], None]) -> dict[str, Array]:
        """Read the pretrained arrays, named and laid out as `network` has them."""
        if not Path(self.name).is_absolute() and not files.find_here(self.name, files.WEIGHTS):
            notice(f"Downloading {self.name} from Hugging Face; later runs find it in the cache.")
        path = files.find(self.name, files.WEIGHTS)
        tensors, known = files.read_tensors(path), self.architecture.tensor_names()
        extra = [name for name in tensors if name not in known and "num_batches" not in name]
        arrays, wrong = {}, list[str]()
        for node in network.nodes:
            for name, parameter in node.parameters.items():
                found = [tensors.get(source, np.empty(0)) for source in parameter.sources]
                if found and (array := converted(found, node, parameter.shape)) is not None:
                    arrays[f"{node.path}.{name}"] = array
                else:
                    wrong += parameter.sources
        if wrong or extra:
            raise InputError(
                f"does not fit the architecture in {files.CARD}: {listing(wrong or extra, 3)} "
                f"{'missing or of another shape' if wrong else 'left over'}",
                file=path,
            )
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError("holds values that are not finite numbers", file=path)
        return arrays


def with_sources(network: Network, pieces: Sequence[Piece], freeze_norms: bool) -> Network:
    """Record which pretrained tensors fill each parameter of the first layers, the `pieces`."""
    return Network(
        [
            _pretrained(node, pieces[node.site.index], freeze_norms)
            if node.site.index < len(pieces)
            else node
            for node in network.nodes
        ]
    )


def _pretrained(node: Node, piece: Piece, freeze_norms: bool) -> Node:
    """Return the node with its parameters' source tensors, frozen if it is a norm to freeze."""
    outermost = f"layers.{node.site.index}."
    parameters = {
        name: replace(each, sources=piece.sources[f"{node.path}.{name}".removeprefix(outermost)])
        for name, each in node.parameters.items()
    }
    scale = 0.0 if freeze_norms and node.has_statistics else node.rate_scale
    return replace(node, parameters=parameters, rate_scale=scale)


def with_backbone_rate(config: NetworkConfig, optimizer: str, rate: float) -> NetworkConfig:
    """Give a fine-tuned backbone a default rate that is low enough to keep its features."""
    if config.pretrained is None or config.freeze is True or config.trunk_rate_scale:
        return config
    wanted = FINE_TUNING_SGD_RATE if optimizer == "sgd" else FINE_TUNING_RATE
    scale = float(f"{wanted / max(rate, wanted):.3g}")
    return config.model_copy(update={"trunk_rate_scale": scale})


def open_backbone(name: str) -> Backbone:
    """Read a model's description. Its weights are fetched only when needed."""
    architecture, expected = files.read_card(name)
    standard = PixelStandard(expected.mean, expected.std)
    return Backbone(name, architecture, (*expected.input_size[1:], 3), standard)


def obtain_backbone(name: str) -> Backbone | None:
    """Return the backbone with its weights on this machine, or None if they cannot be had."""
    try:
        backbone = open_backbone(name)
        files.find(name, files.WEIGHTS)
    except InputError:
        return None
    return backbone

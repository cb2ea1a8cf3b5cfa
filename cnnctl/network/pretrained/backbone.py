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

GENTLE_RATE, GENTLE_SGD_RATE = 1e-4, 1e-3


@dataclass(frozen=True)
class Backbone:
    name: str
    """On Hugging Face, or the path of a folder."""
    architecture: Architecture
    input_shape: Shape
    """Of the pictures that it was trained on; it takes other sizes too."""
    pixel_standard: PixelStandard

    @property
    def title(self) -> str:
        """Its name without the folders of this machine."""
        return Path(self.name).name if Path(self.name).is_absolute() else self.name

    def layers(self, config: NetworkConfig) -> list[AnyLayer]:
        """All layers of the network, as its model file lists them."""
        body, exits = lay_out(self.architecture, config, self.sized(config))
        return [*as_layers([*body, *exits]), *config.layers]

    def sized(self, config: NetworkConfig) -> Shape:
        """The input that `config` asks for, which must be a colour picture."""
        shape = tuple(config.input or self.input_shape)
        if shape[2:] != (3,):
            raise InputError(
                f"found {format_shape(shape)}, but a pretrained network takes [height, width, 3], "
                f"such as {format_shape(self.input_shape)}; grey pictures are converted",
                place="network.input",
            )
        return shape

    def network(self, config: NetworkConfig) -> Network:
        """The backbone and the head. Messages still count the head's layers from 0."""
        shape, frozen = self.sized(config), self._frozen_layers(config.freeze)
        body, exits = lay_out(self.architecture, config, shape)
        pieces = [*body, *exits]
        count, scale = len(pieces), config.trunk_rate_scale or 1.0
        frozen = count if frozen >= len(body) else frozen
        scales = [0.0 if index < frozen else scale for index in range(count)]
        network = build_network(self.layers(config), shape, scales, [files.PLACE] * count)
        # A few photos make worse statistics than ImageNet.
        return with_sources(network, pieces, bool(config.freeze_batch_norm))

    def _frozen_layers(self, freeze: bool | int | str | None) -> int:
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
        """The pretrained weights, and random ones for the head."""
        head = Network(
            [node for node in network.nodes if not node.site.place.startswith(files.PLACE)]
        )
        arrays = head.name_arrays(head.initialize(seed)) | self.arrays(network, notice)
        return network.flatten(arrays)

    def arrays(self, network: Network, notice: Callable[[str], None]) -> dict[str, Array]:
        """The pretrained arrays, named and laid out as `network` has them."""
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


def with_sources(network: Network, pieces: Sequence[Piece], fixes_norms: bool) -> Network:
    """`pieces` are the network's first layers."""
    return Network(
        [
            _pretrained(node, pieces[node.site.index], fixes_norms)
            if node.site.index < len(pieces)
            else node
            for node in network.nodes
        ]
    )


def _pretrained(node: Node, piece: Piece, fixes_norms: bool) -> Node:
    """A node of the piece, with each of its arrays knowing where it comes from."""
    outermost = f"layers.{node.site.index}."
    parameters = {
        name: replace(each, sources=piece.sources[f"{node.path}.{name}".removeprefix(outermost)])
        for name, each in node.parameters.items()
    }
    scale = 0.0 if fixes_norms and node.has_statistics else node.rate_scale
    return replace(node, parameters=parameters, rate_scale=scale)


def with_backbone_rate(config: NetworkConfig, optimizer: str, rate: float) -> NetworkConfig:
    """A backbone that learns gets a rate that leaves it what it knows, whatever the head's is."""
    if config.pretrained is None or config.freeze is True or config.trunk_rate_scale:
        return config
    gentle = GENTLE_SGD_RATE if optimizer == "sgd" else GENTLE_RATE
    scale = float(f"{gentle / max(rate, gentle):.3g}")
    return config.model_copy(update={"trunk_rate_scale": scale})


def open_backbone(name: str) -> Backbone:
    """Read what the model says of itself; its weights are fetched only when needed."""
    architecture, expected = files.read_card(name)
    standard = PixelStandard(expected.mean, expected.std)
    return Backbone(name, architecture, (*expected.input_size[1:], 3), standard)


def obtain_backbone(name: str) -> Backbone | None:
    """The backbone, with its weights now on this machine; None if they cannot be had."""
    try:
        backbone = open_backbone(name)
        files.find(name, files.WEIGHTS)
    except InputError:
        return None
    return backbone

"""A pretrained backbone, and the network that it makes with a new head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, PixelStandard, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.network.config import NetworkConfig
from cnnctl.network.layers.blocks import AnyLayer
from cnnctl.network.layers.resampling import GlobalMeanPool
from cnnctl.network.network import Network, Weights, build_network
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.architectures import FAMILIES, Architecture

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

    def layers(self, head: Sequence[AnyLayer]) -> list[AnyLayer]:
        """All layers of the network, as its model file lists them."""
        fields = [piece.fields for piece in self.architecture.pieces]
        layers = NetworkConfig.model_validate({"layers": fields}).layers
        # A head that works on maps gets the last one; any other gets each channel's mean.
        if not any(layer.needs_map for layer in head):
            layers.append(GlobalMeanPool(type="global_mean_pool"))
        return [*layers, *head]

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
        layers, frozen = self.layers(config.layers), self._frozen_layers(config.freeze)
        count = len(layers) - len(config.layers)
        scale = config.trunk_rate_scale or 1.0
        scales = [0.0 if index < frozen else scale for index in range(count)]
        nodes = build_network(layers, self.sized(config), scales, [files.PLACE] * count).nodes
        # A few photos make worse statistics than ImageNet.
        norms = {node for node in nodes if node.has_statistics and node.site.index < count}
        fixed = norms if config.freeze_batch_norm else set()
        return Network([replace(node, rate_scale=0.0) if node in fixed else node for node in nodes])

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
        if not Path(self.name).is_absolute() and not files.find_here(self.name, files.WEIGHTS):
            notice(f"Downloading {self.name} from Hugging Face; later runs find it in the cache.")
        count = len(self.architecture.pieces)
        head = Network([node for node in network.nodes if node.site.index >= count])
        return network.flatten(head.name_arrays(head.initialize(seed)) | self.arrays(network))

    def arrays(self, network: Network, original_head: bool = False) -> dict[str, Array]:
        """The pretrained arrays, named and laid out as `network` has them."""
        sources = {
            f"layers.{index}.{ours}": theirs
            for index, piece in enumerate(self.architecture.pieces)
            for ours, theirs in piece.sources.items()
        }
        head = {name: f"{self.architecture.classifier}.{name}" for name in ("weight", "bias")}
        if original_head:
            last = network.nodes[-1].path
            sources |= {f"{last}.{ours}": theirs for ours, theirs in head.items()}
        path = files.find(self.name, files.WEIGHTS)
        tensors = files.read_tensors(path)
        known = {*sources.values(), *head.values()}
        extra = [name for name in tensors if name not in known and "num_batches" not in name]
        needed = network.parameters.parameters | network.state.parameters
        arrays = {ours: _channels_last(tensors.get(theirs)) for ours, theirs in sources.items()}
        wrong = [sources[name] for name in arrays if arrays[name].shape != needed[name].shape]
        if wrong or extra:
            raise InputError(
                f"does not fit the architecture in {files.CARD}: {listing(wrong or extra, 3)} "
                f"{'missing or of another shape' if wrong else 'left over'}",
                file=path,
            )
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError("holds values that are not finite numbers", file=path)
        return arrays


def _channels_last(tensor: Array | None) -> Array:
    """From PyTorch's [out, in, height, width] or [out, in] to [height, width, in, out]."""
    if tensor is None:
        return np.empty(0)
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T


def with_backbone_rate(config: NetworkConfig, optimizer: str, rate: float) -> NetworkConfig:
    """A backbone that learns gets a rate that leaves it what it knows, whatever the head's is."""
    if config.pretrained is None or config.freeze is True or config.trunk_rate_scale:
        return config
    gentle = GENTLE_SGD_RATE if optimizer == "sgd" else GENTLE_RATE
    scale = float(f"{gentle / max(rate, gentle):.3g}")
    return config.model_copy(update={"trunk_rate_scale": scale})


def open_backbone(name: str) -> Backbone:
    """Read what the model says of itself; its weights are fetched only when needed."""
    card = files.read_card(name)
    expected = card.pretrained_cfg
    return Backbone(
        name,
        FAMILIES[card.architecture].build(),
        (*expected.input_size[1:], 3),
        PixelStandard(expected.mean, expected.std),
    )


def obtain_backbone(name: str) -> Backbone | None:
    """The backbone, with its weights now on this machine; None if they cannot be had."""
    try:
        backbone = open_backbone(name)
        files.find(name, files.WEIGHTS)
    except InputError:
        return None
    return backbone

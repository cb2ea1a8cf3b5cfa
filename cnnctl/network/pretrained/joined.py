"""Runs several frozen backbones side by side, and concatenates their features for one head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.network.config import Companion, NetworkConfig
from cnnctl.network.graph import INPUT
from cnnctl.network.layers.blocks import AnyLayer
from cnnctl.network.network import Network, build_network
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import Backbone, open_backbone, with_sources
from cnnctl.network.pretrained.pieces import Piece, plain
from cnnctl.network.pretrained.terms import JOINED_BY
from cnnctl.network.pretrained.trunk import as_layers, lay_out


@dataclass(frozen=True)
class JoinedBackbones(Backbone):
    """Several backbones that act as one, with the name, input and normalisation of the first."""

    members: tuple[Backbone, ...]

    @property
    def title(self) -> str:
        return JOINED_BY.join(member.title for member in self.members)

    def layers(self, config: NetworkConfig) -> list[AnyLayer]:
        return [*as_layers([piece for _, piece in self._pieces(config)]), *config.layers]

    def network(self, config: NetworkConfig, outputs: Sequence[str] = ()) -> Network:
        if config.freeze is not True:
            raise InputError("needs frozen backbones; remove `freeze`", place="network.beside")
        places, pieces = zip(*self._pieces(config), strict=True)
        network = build_network(
            self.layers(config), self.sized(config), [0.0] * len(pieces), places, outputs
        )
        return with_sources(network, pieces, freeze_norms=True)

    def arrays(self, network: Network, notice: Callable[[str], None]) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for index, member in enumerate(self.members):
            own = [node for node in network.nodes if node.site.place.startswith(_place(index))]
            arrays |= member.arrays(Network(own), notice)
        return arrays

    def _pieces(self, config: NetworkConfig) -> list[tuple[str, Piece]]:
        """Return the layers of all members, each with its name in error messages."""
        shape, ends = self.sized(config), []
        pieces = [(files.PLACE, plain("reshape", shape=list(shape), name=INPUT))]
        choices: list[NetworkConfig | Companion] = [config, *(config.beside or [])]
        if maps := self._map_pieces(config):
            return [*pieces, *maps]
        for index, (member, choice) in enumerate(zip(self.members, choices, strict=True)):
            features = choice.features or list(member.architecture.stages)[-1:]
            alone = {"pretrained": member.name, "features": features, "pooling": choice.pooling}
            body, readout = lay_out(member.architecture, NetworkConfig.model_validate(alone), shape)
            first, *rest, last = (_with_prefixed_names(piece, index) for piece in (*body, *readout))
            # One concat joins all features, so that the cache and the solver see each.
            if last.fields["type"] == "concat":
                ends += [last.fields["from"], *last.fields["with"]]
            else:
                ends.append(last.fields["name"])
                rest.append(last)
            pieces += [(_place(index), piece) for piece in (first.having({"from": INPUT}), *rest)]
        return [*pieces, (files.PLACE, plain("concat").having({"from": ends[0], "with": ends[1:]}))]

    def _map_pieces(self, config: NetworkConfig) -> list[tuple[str, Piece]]:
        """Return the members' layers if the head reads stages by name, such as `2/stages.1`."""
        names = dict.fromkeys(name for layer in config.layers for name in layer.reads())
        read = [
            [stage for stage in member.architecture.stages if f"{index + 1}/{stage}" in names]
            for index, member in enumerate(self.members)
        ]
        if not any(read):
            return []
        choices: list[NetworkConfig | Companion] = [config, *(config.beside or [])]
        if not all(read) or any(choice.features or choice.pooling for choice in choices):
            raise InputError(
                "the layers must read a stage of every backbone, without `features` or `pooling`",
                place="network.beside",
            )
        pieces = []
        for index, (member, stages) in enumerate(zip(self.members, read, strict=True)):
            readers = [{"type": "relu", "from": stage} for stage in stages]
            alone = NetworkConfig.model_validate({"pretrained": member.name, "layers": readers})
            body, readout = lay_out(member.architecture, alone, self.sized(config))
            first, *rest = (_with_prefixed_names(piece, index) for piece in (*body, *readout))
            pieces += [(_place(index), piece) for piece in (first.having({"from": INPUT}), *rest)]
        return pieces


def _place(index: int) -> str:
    return f"{files.PLACE} (backbone {index + 1})"


def _with_prefixed_names(piece: Piece, index: int) -> Piece:
    """Prefix a layer's names with its backbone's number, since backbones name stages alike."""
    fields, prefix = piece.fields, f"{index + 1}/"
    names: dict[str, Any] = {key: prefix + fields[key] for key in ("name", "from") if key in fields}
    if "with" in fields:
        names["with"] = [prefix + name for name in fields["with"]]
    return piece.having(names)


def open_backbones(name: str, beside: list[Companion] | None) -> Backbone:
    """Open a backbone together with those that `network.beside` adds to it."""
    first = open_backbone(name)
    if not beside:
        return first
    members = (first, *(open_backbone(each.pretrained) for each in beside))
    for member in members:
        if member.pixel_standard != first.pixel_standard:
            message = (
                f"{member.title} normalises its pixels otherwise than {first.title}; remove it"
            )
            raise InputError(message, place="network.beside")
    return JoinedBackbones(**vars(first), members=members)

"""What a network's output means, and the loss that scores it."""

import math
from dataclasses import dataclass
from typing import Literal

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.graph import Node
from cnnctl.network.layers.linear import Dense, Linear
from cnnctl.network.network import Network
from cnnctl.program.primitives import LossKind

Link = Literal["softmax", "sigmoid"]


@dataclass(frozen=True)
class Objective:
    loss: LossKind
    target: Literal["label", "values", "input", "mask"]
    """What the output is compared with: a class's index, as many numbers, the sample itself, or
    a class's index for each pixel. For a mask, the link and the loss take each pixel's channels."""
    link: Link | None = None
    """What turns raw scores into probabilities, whether or not the config ends with it."""
    smoothing: float = 0.0
    delta: float = 1.0
    """Where the Huber loss turns from quadratic to linear."""
    weighted: bool = False
    """Whether the program has a `class_weights` port."""
    dice: float = 0.0
    """For a mask: the weight of the Dice term, which `MaskLoss` defines."""


def without_link(network: Network, link: Link | None) -> list[Node]:
    """The nodes that give the raw scores."""
    closed = network.nodes[-1].layer.type == link
    return network.nodes[:-1] if closed else network.nodes


def closing_node(nodes: list[Node]) -> Node:
    """The one that decides which values the output can take.

    A last node with one input reads the node before it, since every output has a reader.
    """
    return next(node for node in reversed(nodes) if not node.layer.keeps_range)


def check_output(network: Network, link: Link | None, wanted: Shape, meaning: str) -> None:
    """Refuse a network whose output cannot be `wanted`, which the data gives as `meaning`."""
    nodes = without_link(network, link)
    if not any(node.parameters for node in nodes):
        raise network.nodes[-1].site.error("the network has nothing to learn; add a dense layer")
    last, found = nodes[-1], network.output_shape
    if link:
        _check_raw_scores(nodes, link)
    # A flat output may stand for a picture, but two pictures must agree on every axis.
    same_size = math.prod(found) == math.prod(wanted)
    is_map = bool(link and wanted[1:])
    if found == wanted or (same_size and 1 in (len(found), len(wanted)) and not is_map):
        return
    # Units decide the size only if no other output joins theirs.
    sizing = [node for node in nodes if isinstance(node.layer, Linear) or len(node.inputs) > 1]
    if sizing and isinstance(sizing[-1].layer, Dense) and len(found) == 1 and not is_map:
        raise sizing[-1].site.error(
            f"found {found[0]}, but the data has {meaning}; "
            f"use {math.prod(wanted)}, or leave units out",
            "units",
        )
    raise last.site.error(
        f"the network ends in {format_shape(found)}, but the data has {meaning}; "
        f"make it end in {format_shape(wanted)}"
    )


def _check_raw_scores(nodes: list[Node], link: str) -> None:
    closing = closing_node(nodes)
    kind = closing.layer.type
    # Pooling an activation's map is a head of its own, as in SqueezeNet, but not after the link.
    is_pooled = not all(node.layer.keeps_places_apart for node in nodes[nodes.index(closing) :])
    if kind == link or (closing.layer.output_range and not is_pooled):
        raise closing.site.error(
            f"{kind} would distort the class scores; remove it, since {link} "
            "follows with or without being written"
        )

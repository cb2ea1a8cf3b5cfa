"""What a network's output means, and the loss that scores it."""

import math
from dataclasses import dataclass
from typing import Literal

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.network import Network
from cnnctl.network.operator import Operator, walk
from cnnctl.program.primitives import LossKind

Link = Literal["softmax", "sigmoid"]
SQUASHING = ("relu", "relu6", "sigmoid", "tanh", "softmax", "gelu", "silu")
POOLS = ("max_pool", "mean_pool", "global_mean_pool")
KEEP_RANGE = ("reshape", "upsample", "dropout", *POOLS)


@dataclass(frozen=True)
class Objective:
    loss: LossKind
    target: Literal["label", "values", "input"]
    """What the output is compared with: a class's index, as many numbers, or the sample itself."""
    link: Link | None = None
    """What turns raw scores into probabilities, whether or not the config ends with it."""
    smoothing: float = 0.0
    delta: float = 1.0
    """Where the Huber loss turns from quadratic to linear."""
    weighted: bool = False
    """Whether the program has a `class_weights` port."""


def without_link(network: Network, link: Link | None) -> list[Operator]:
    """The operators that give the raw scores."""
    closed = network.operators[-1].layer.type == link
    return network.operators[:-1] if closed else network.operators


def closing_operator(operators: list[Operator]) -> Operator:
    """The one that decides which values the output can take."""
    return next(each for each in reversed(operators) if each.layer.type not in KEEP_RANGE)


def check_output(network: Network, link: Link | None, wanted: Shape, meaning: str) -> None:
    """Refuse a network whose output cannot be `wanted`, which the data gives as `meaning`."""
    operators = without_link(network, link)
    weighted = [operator for operator in walk(operators) if "weight" in operator.parameters]
    if not weighted:
        raise network.operators[-1].site.error(
            "the network has nothing to learn; add a dense layer"
        )
    last, found = operators[-1], network.output_shape
    if link:
        _check_raw_scores(operators, link)
    # A flat output may stand for a picture, but two pictures must agree on every axis.
    same_size = math.prod(found) == math.prod(wanted)
    if same_size and (found == wanted or 1 in (len(found), len(wanted))):
        return
    sizing = [each for each in weighted if each.layer.type in ("dense", "conv")]
    if sizing and sizing[-1].layer.type == "dense" and len(found) == 1:
        raise sizing[-1].site.error(
            f"found {found[0]}, but the data has {meaning}; "
            f"use {math.prod(wanted)}, or leave units out",
            "units",
        )
    raise last.site.error(
        f"the network ends in {format_shape(found)}, but the data has {meaning}; "
        f"make it end in {format_shape(wanted)}"
    )


def _check_raw_scores(operators: list[Operator], link: str) -> None:
    closing = closing_operator(operators)
    kind = closing.layer.type
    # Pooling an activation's map is a head of its own, as in SqueezeNet, but not after the link.
    is_pooled = any(each.layer.type in POOLS for each in operators[operators.index(closing) :])
    if kind == link or (kind in SQUASHING and not is_pooled):
        raise closing.site.error(
            f"{kind} would distort the class scores; remove it, since {link} "
            "follows with or without being written"
        )

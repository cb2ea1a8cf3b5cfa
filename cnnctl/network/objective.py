"""Objectives: the output activation, or link, of a network and the loss that it minimises.

An objective builds programs, the lists of operations that a back end runs. To emit is to add
operations to one, and a port is a named buffer that its caller reads or writes.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.builder import Builder, Feed
from cnnctl.network.graph import Node, Value
from cnnctl.network.layers.activations import Activation, SoftmaxLayer
from cnnctl.network.network import OUTPUT, Network
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Loss, LossKind
from cnnctl.program.program import Program

Link = Literal["softmax", "sigmoid"]
"""The activation that turns raw scores into probabilities."""
Gradients = dict[Buffer, Buffer]
"""The gradient of the loss for each buffer that the loss reads."""

LOSSES = "losses"
"""The port that holds each sample's loss."""


@dataclass(frozen=True)
class Objective:
    """A loss that compares the last layer's output with as many target values.

    A task with other targets, or with several outputs, overrides `emit_outputs` and `emit_loss`.
    """

    loss: LossKind = "mean_squared_error"
    smoothing: float = 0.0
    delta: float = 1.0
    """The error at which the Huber loss turns from quadratic to linear."""
    weighted: bool = False
    """Whether the loss reads the port `class_weights`."""
    dice: float = 0.0
    """The weight of a Dice term, in an objective that has one."""

    link: ClassVar[Link | None] = None
    """It is applied whether or not the config's layers end with it."""
    output_layers: ClassVar[tuple[str, ...]] = ()
    """The names that a config must give to the layers that are outputs, besides the last."""

    def settings(self) -> set[str]:
        """Return the keys of `training.loss`, besides `type`, that have an effect."""
        if self.loss.endswith("cross_entropy"):
            return {"label_smoothing", "class_weights"}
        return {"delta"} if self.loss == "huber" else set()

    def prediction_program(self, network: Network, feed: Feed, fused: bool = True) -> Program:
        """Build the program that puts each of the network's outputs in a port of its name."""
        builder = Builder(network, feed, "predict", fused=fused)
        self.emit_outputs(builder)
        return builder.finish()

    def evaluation_program(self, network: Network, feed: Feed, fused: bool = True) -> Program:
        """Build the program that gives the outputs and each sample's loss."""
        builder = Builder(network, feed, "predict", fused=fused)
        self.emit_loss(builder)
        return builder.finish()

    def training_program(
        self, network: Network, feed: Feed, seed: int = 0, fused: bool = True
    ) -> Program:
        """Build the program that gives the loss and its gradients. The caller adds the update."""
        builder = Builder(network, feed, "train", seed, fused)
        builder.tape.backward(self.emit_loss(builder))
        return builder.finish()

    def emit_outputs(self, builder: Builder) -> None:
        """Emit the network for prediction, and put its outputs in their ports."""
        builder.expose(OUTPUT, self._activate(builder, self.emit_scores(builder)))

    def emit_loss(self, builder: Builder) -> Gradients:
        """Emit the network and the loss. In training, return the gradients that the loss writes."""
        scores = self.emit_scores(builder)
        if not self.loss.endswith("cross_entropy"):  # A cross entropy applies the link itself.
            scores = self._activate(builder, scores)
        gradient = builder.gradient_of(scores)
        loss = Loss(
            kind=self.loss,
            input=scores,
            output=builder.row_port(OUTPUT, scores.size),
            losses=builder.row_port(LOSSES, 1),
            mean=builder.port("loss", Buffer.persistent(1)),
            weight=self.class_weights(builder, scores.size),
            gradient=gradient,
            smoothing=self.smoothing,
            delta=self.delta,
            **self.emit_targets(builder, scores),
        )
        builder.append_loss(loss)
        return {scores: gradient} if gradient else {}

    def emit_targets(self, builder: Builder, scores: Buffer) -> dict[str, Any]:
        """Fetch the batch's targets, and return the fields of `Loss` that take them."""
        return {"target": builder.targets(Buffer(scores.size), "float32"), "mixing": builder.mixing}

    def emit_scores(self, builder: Builder) -> Buffer:
        """Emit the network up to its raw scores, and return those."""
        return builder.forward(without_link(builder.network, self.link))

    def class_weights(self, builder: Builder, classes: int) -> Buffer | None:
        """Add the port for the class weights, if the loss is weighted."""
        return builder.port("class_weights", Buffer.persistent(classes)) if self.weighted else None

    def link_shape(self, network: Network) -> Shape:
        """Return the shape in which the link sees the scores. Softmax runs along its last axis."""
        return (math.prod(network.output_shape),)

    def _activate(self, builder: Builder, scores: Buffer) -> Buffer:
        if self.link is None:
            return scores
        is_softmax = self.link == "softmax"
        layer = SoftmaxLayer(type="softmax") if is_softmax else Activation(type="sigmoid")
        shape = self.link_shape(builder.network)
        node = Node(layer, builder.network.nodes[-1].site, (Value(shape),), Value(shape))
        builder.tape.buffers[node.inputs[0]] = scores
        builder.tape.forward([node], [node.output])
        return builder.tape.buffers[node.output]


def without_link(network: Network, link: Link | None) -> list[Node]:
    """Return the nodes that give the raw scores: all, but for a last one that is the link."""
    ends_in_link = link is not None and network.nodes[-1].layer.link == link
    return network.nodes[:-1] if ends_in_link else network.nodes


def closing_node(nodes: list[Node]) -> Node:
    """Return the last node that decides the range of the output's values."""
    return next(node for node in reversed(nodes) if not node.layer.keeps_range)


def check_output(network: Network, link: Link | None, wanted: Shape, meaning: str) -> None:
    """Refuse a network whose output is not of the `wanted` shape, which `meaning` puts in words."""
    nodes = without_link(network, link)
    if not any(node.parameters for node in nodes):
        raise network.nodes[-1].site.error("the network has nothing to learn; add a dense layer")
    found = network.output_shape
    if link:
        _check_raw_scores(nodes, link)
    # A flat output may stand for a picture, but two pictures must agree on every axis.
    same_size = math.prod(found) == math.prod(wanted)
    is_map = bool(link and wanted[1:])
    if found == wanted or (same_size and 1 in (len(found), len(wanted)) and not is_map):
        return
    # A dense layer's units decide the size only if no other output is joined to theirs.
    sizing = [n for n in nodes if n.layer.is_dense or n.layer.convolves or len(n.inputs) > 1]
    if sizing and sizing[-1].layer.is_dense and len(found) == 1 and not is_map:
        raise sizing[-1].site.error(
            f"found {found[0]}, but the data has {meaning}; "
            f"use {math.prod(wanted)}, or leave units out",
            "units",
        )
    raise nodes[-1].site.error(
        f"the network ends in {format_shape(found)}, but the data has {meaning}; "
        f"make it end in {format_shape(wanted)}"
    )


def _check_raw_scores(nodes: list[Node], link: Link) -> None:
    """Refuse an activation just before the link, which would distort the scores."""
    closing = closing_node(nodes)
    # Pooling an activation's map is a head of its own, as in SqueezeNet, but not after the link.
    is_pooled = not all(node.layer.keeps_places_apart for node in nodes[nodes.index(closing) :])
    if closing.layer.link == link or (closing.layer.output_range and not is_pooled):
        raise closing.site.error(
            f"{closing.layer.type} would distort the class scores; remove it, since {link} "
            "follows with or without being written"
        )

"""Builds the programs that train a network and predict with it.

Their ports:

    parameters, state    the weights; call `refresh` after writing them
    samples, targets     arrays to bind: int32 labels, real values, or uint8 masks of [pixels]
                         class indices or `VOID`; an autoencoder has no targets
    given 0, given 1...  uint8 arrays to bind, for `Network.given`, with `mean 0`, `scale 0`...
    indices              the rows of the arrays that make up the batch
    mean, scale          float64, per channel; both must be written
    augmentation, fill   the settings of `Augment`, if the feed is augmented
    mixing               the table of `Mix`, if the feed is mixed
    class_weights        if the objective is weighted
    outputs              probabilities or values, per row; training on masks has none
    tap 0, tap 1...      per row, each `tapped` value or, if its flag is set, its channels' means
    counts               for masks, per row int32 [3, classes]: the pixels that are rightly given
                         each class, that are given it, and that have it; void ones are left out
    losses, loss         per row, and their sum divided by the global number of rows
    gradients            of the trainable parameters, which lie at the start of `parameters`
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.network.graph import Node, Value
from cnnctl.network.layers.activations import Activation, Softmax
from cnnctl.network.layers.geometry import make_window, whole_window
from cnnctl.network.network import Network
from cnnctl.network.objective import Objective, without_link
from cnnctl.network.tape import Mode, Tape, pool_first
from cnnctl.program.buffers import Buffer
from cnnctl.program.fusion import fuse
from cnnctl.program.primitives import (
    AUGMENTATION_SIZE,
    MIXING_SIZE,
    Augment,
    Gather,
    Loss,
    MaskLoss,
    Mix,
    Pointwise,
    SumPool,
    WarpMask,
)
from cnnctl.program.program import Program

BATCH = "batch"
LOSS = "loss"
"""What primitives outside any layer carry in the place of a layer's path."""


@dataclass(frozen=True)
class Feed:
    """How samples reach a program."""

    capacity: int
    dtype: str = "float32"
    """Of the stored samples: uint8, uint16, float32 or float64."""
    augmented: bool = False
    mixed: bool = False


def build_training(
    network: Network, feed: Feed, objective: Objective, seed: int = 0, fused: bool = True
) -> Program:
    """The loss and its gradients. The caller appends the `update` section."""
    builder = Builder(network, feed, "train", seed, fused)
    builder.port("gradients", Buffer.persistent(network.parameters.trainable_size))
    batch = builder.mix(builder.batch()) if feed.mixed else builder.batch()
    scores = builder.forward(batch, objective, keep_logits=True)
    gradient = Buffer(scores.size)
    builder.loss(scores, batch, objective, gradient)
    builder.tape.backward(scores, gradient)
    return builder.finish()


def build_evaluation(
    network: Network,
    feed: Feed,
    objective: Objective,
    fused: bool = True,
    tapped: Sequence[tuple[Value, bool]] = (),
) -> Program:
    """Predictions with their losses."""
    builder = Builder(network, feed, "predict", fused=fused)
    batch = builder.batch()
    builder.loss(builder.forward(batch, objective, keep_logits=True), batch, objective)
    builder.tap(tapped)
    return builder.finish()


def build_prediction(
    network: Network,
    feed: Feed,
    objective: Objective | None,
    fused: bool = True,
    tapped: Sequence[tuple[Value, bool]] = (),
) -> Program:
    """Predictions alone; without an objective, the output of the last node as it is."""
    builder = Builder(network, feed, "predict", fused=fused)
    output = builder.forward(builder.batch(), objective, keep_logits=False)
    builder.expose("outputs", output)
    builder.tap(tapped)
    return builder.finish()


def build_maps(network: Network, feed: Feed, values: Sequence[Value]) -> Program:
    """Some of the network's values, in the ports `map 0`, `map 1` and so on."""
    builder = Builder(network, feed, "predict")
    tape = builder.tape
    tape.buffers[network.input] = builder.batch()
    for index, value in enumerate(values):
        end = [node.output for node in network.nodes].index(value) + 1
        nodes = [node for node in network.nodes[:end] if node.output not in tape.buffers]
        if value not in tape.buffers:
            tape.forward(nodes, tape.buffers[nodes[0].inputs[0]])
        builder.expose(f"map {index}", tape.buffers[value])
    return builder.finish()


def build_calibration(network: Network, feed: Feed) -> Program:
    """Sets batch norm's `state` to the mean of the batches run as steps 0, 1, 2 and so on."""
    builder = Builder(network, feed, "calibrate")
    builder.forward(builder.batch(), None, keep_logits=False)
    return builder.finish()


class Builder:
    """The pieces that the programs are assembled from."""

    def __init__(
        self, network: Network, feed: Feed, mode: Mode, seed: int = 0, fused: bool = True
    ) -> None:
        self.network, self.feed, self.fused = network, feed, fused
        self.program = Program(feed.capacity)
        self.tape = Tape(self.program, network.parameters, network.state, mode, seed)
        self.port("parameters", Buffer.persistent(network.parameters.size))
        self.port("state", Buffer.persistent(network.state.size))
        self.indices = self.port("indices", Buffer(1, "int32", lifetime="program"))

    def port(self, name: str, buffer: Buffer) -> Buffer:
        self.program.ports[name] = buffer
        return buffer

    def batch(self) -> Buffer:
        """The normalised, augmented samples."""
        shape = self.network.input_shape
        size, channels = math.prod(shape), shape[-1]
        batch = self._gather(shape, self.feed.dtype, "samples", "mean", "scale")
        if not self.feed.augmented:
            return batch
        augment = Augment(
            input=batch,
            settings=self.port("augmentation", Buffer(AUGMENTATION_SIZE, lifetime="program")),
            fill=self.port("fill", Buffer.persistent(channels)),
            output=Buffer(size),
            window=make_window(shape[:-1], shape[:-1], (), ()),
            channels=channels,
        )
        self.tape.append("prepare", augment, BATCH)
        return augment.output

    def _gather(self, shape: Shape, dtype: str, samples: str, mean: str, scale: str) -> Buffer:
        size, channels = math.prod(shape), shape[-1]
        gather = Gather(
            samples=self.port(samples, Buffer(size, dtype, False, "caller")),
            indices=self.indices,
            output=Buffer(size),
            channels=channels,
            mean=self.port(mean, Buffer.persistent(channels, "float64")),
            scale=self.port(scale, Buffer.persistent(channels, "float64")),
        )
        self.tape.append("prepare", gather, BATCH)
        return gather.output

    def mix(self, batch: Buffer) -> Buffer:
        shape = self.network.input_shape
        mix = Mix(
            input=batch,
            mixing=self.port("mixing", Buffer(MIXING_SIZE, lifetime="program")),
            output=Buffer(batch.size),
            window=make_window(shape[:-1], shape[:-1], (), ()),
            channels=shape[-1],
        )
        self.tape.append("prepare", mix, BATCH)
        return mix.output

    def forward(self, batch: Buffer, objective: Objective | None, keep_logits: bool) -> Buffer:
        """The network. With `keep_logits`, a cross entropy gets raw scores, as it needs."""
        nodes = without_link(self.network, objective.link if objective else None)
        known = self.tape.buffers
        known[self.network.input] = batch
        for index, value in enumerate(self.network.given):
            ports = (f"{port} {index}" for port in ("given", "mean", "scale"))
            known[value] = self._gather(value.shape, "uint8", *ports)
        first = known[nodes[0].inputs[0]] if nodes else batch
        scores = self.tape.forward(pool_first(nodes) if self.fused else nodes, first)
        if not objective or not objective.link:
            return scores
        if keep_logits and objective.loss.endswith("cross_entropy"):
            return scores
        return self.tape.forward([self._link(objective)], scores)

    def _link(self, objective: Objective) -> Node:
        """Over all the scores of a sample, whatever their shape; for a mask, of a pixel."""
        layer = (
            Softmax(type="softmax") if objective.link == "softmax" else Activation(type="sigmoid")
        )
        last = self.network.nodes[-1]
        shape = last.output.shape if objective.target == "mask" else (last.output.size,)
        return Node(layer, last.site, (Value(shape),), Value(shape))

    def expose(self, name: str, source: Buffer, backward: bool = False) -> None:
        """Copy a buffer to a port; fusion usually makes its producer write there directly."""
        port = self.port(name, Buffer(source.size, lifetime="program"))
        primitives = self.program.sections["backward" if backward else "forward"]
        layers = primitives[-1].layers[:1] if primitives else (BATCH,)
        primitives.append(Pointwise(input=source, output=port, channels=1, layers=layers))

    def tap(self, tapped: Sequence[tuple[Value, bool]]) -> None:
        """Each value goes to its port as soon as it is made, so that no map is kept for it."""
        primitives = self.program.sections["forward"]
        for index, (value, is_pooled) in enumerate(tapped):
            source, shape = self.tape.buffers[value], value.shape if is_pooled else (1, value.size)
            window, outputs = whole_window(shape), [vars(each).get("output") for each in primitives]
            pool = SumPool(
                input=source,
                output=self.port(f"tap {index}", Buffer(shape[-1], lifetime="program")),
                channels=shape[-1],
                window=window,
                factor=1 / window.taps,
                layers=(BATCH,),
            )
            primitives.insert(outputs.index(source) + 1 if source in outputs else 0, pool)

    def loss(
        self, scores: Buffer, batch: Buffer, objective: Objective, gradient: Buffer | None = None
    ) -> None:
        if objective.target == "mask":
            self._mask_loss(scores, objective, gradient)
            return
        labelled = objective.target == "label"
        target = batch
        if objective.target != "input":
            target = Buffer(1, "int32") if labelled else Buffer(scores.size)
            self._gather_targets(target, "int32" if labelled else "float32")
        weight = Buffer.persistent(scores.size)
        loss = Loss(
            kind=objective.loss,
            input=scores,
            output=self.port("outputs", Buffer(scores.size, lifetime="program")),
            losses=self.port("losses", Buffer(1, lifetime="program")),
            mean=self.port("loss", Buffer.persistent(1)),
            labels=target if labelled else None,
            target=None if labelled else target,
            weight=self.port("class_weights", weight) if objective.weighted else None,
            gradient=gradient,
            mixing=None if target is batch else self.program.ports.get("mixing"),
            smoothing=objective.smoothing,
            delta=objective.delta,
        )
        self.tape.append("forward", loss, LOSS)

    def _gather_targets(self, targets: Buffer, dtype: str) -> None:
        pool = self.port("targets", Buffer(targets.size, dtype, False, "caller"))
        gather = Gather(samples=pool, indices=self.indices, output=targets, channels=1)
        self.tape.append("prepare", gather, BATCH)

    def _masks(self) -> Buffer:
        """The masks of the batch, moved as their pictures are."""
        if self.feed.mixed:
            raise InputError(
                "mixup and cutmix do not apply to masks; remove them", place="data.augment"
            )
        shape = self.network.output_shape[:-1]
        masks = Buffer(math.prod(shape))
        self._gather_targets(masks, "uint8")
        if not self.feed.augmented:
            return masks
        if shape != self.network.input_shape[:-1]:
            raise self.network.nodes[-1].site.error(
                "masks are augmented with their pictures, so the network must end at the size of "
                'its input; add {"type": "upsample", "like": "input"}'
            )
        warp = WarpMask(
            input=masks,
            settings=self.program.ports["augmentation"],
            output=Buffer(masks.size),
            window=make_window(shape, shape, (), ()),
        )
        self.tape.append("prepare", warp, BATCH)
        return warp.output

    def _mask_loss(self, scores: Buffer, objective: Objective, gradient: Buffer | None) -> None:
        classes = self.network.output_shape[-1]
        weight, outputs = Buffer.persistent(classes), Buffer(scores.size, lifetime="program")
        loss = MaskLoss(
            input=scores,
            target=self._masks(),
            channels=classes,
            losses=self.port("losses", Buffer(1, lifetime="program")),
            mean=self.port("loss", Buffer.persistent(1)),
            counts=self.port("counts", Buffer(3 * classes, "int32", lifetime="program")),
            output=None if gradient else self.port("outputs", outputs),
            weight=self.port("class_weights", weight) if objective.weighted else None,
            gradient=gradient,
            smoothing=objective.smoothing,
            dice=objective.dice,
        )
        self.tape.append("forward", loss, LOSS)

    def finish(self) -> Program:
        if self.fused:
            fuse(self.program)
        return self.program

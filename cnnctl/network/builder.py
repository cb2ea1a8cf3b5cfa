"""Assembles programs, the lists of operations (primitives) that a back end runs for a batch.

A program exchanges data with its caller through these named buffers, or ports, among others:

    parameters, state    the weights; call `refresh` after writing them
    samples, targets     arrays to bind, of which `indices` gives the rows that make up the batch
    mean, scale          the float64 normalisation of each channel; both must be written
    given 0, given 1...  uint8 arrays to bind for `Network.given`, with `mean 0`, `scale 0`...
    augmentation, fill   the settings of `Augment`, if the feed is augmented
    mixing               the table of `Mix`, if the feed is mixed
    outputs              the last layer's probabilities or values, for each row
    (an output's name)   each other output of the network, for each row
    losses               the loss of each row
    loss                 for each term of the loss, its sum divided by the global number of rows
    gradients            in training, those of the trainable parameters
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cnnctl.core.arrays import Shape
from cnnctl.network.graph import Node
from cnnctl.network.layers.geometry import make_window, whole_window
from cnnctl.network.network import Network
from cnnctl.network.tape import Mode, Tape, pool_first
from cnnctl.program.buffers import Buffer
from cnnctl.program.fusion import fuse
from cnnctl.program.primitives import (
    AUGMENTATION_SIZE,
    MIXING_SIZE,
    Augment,
    Gather,
    Mix,
    Pointwise,
    Primitive,
    SumPool,
)
from cnnctl.program.program import Program

BATCH = "batch"
LOSS = "loss"
"""Primitives that belong to no layer carry one of these two names in place of a layer's path."""
ROW_INPUTS = ("indices", "augmentation", "mixing")
"""The ports with a row for each sample that the caller writes."""


@dataclass(frozen=True)
class Feed:
    """How samples reach a program."""

    capacity: int
    dtype: str = "float32"
    """The type of the stored samples: uint8, uint16, float32 or float64."""
    augmented: bool = False
    mixed: bool = False


class Builder:
    """A program under construction. It starts by fetching and preparing the batch."""

    def __init__(
        self, network: Network, feed: Feed, mode: Mode, seed: int = 0, fused: bool = True
    ) -> None:
        self.network = network
        self.feed = feed
        self.program = Program(feed.capacity)
        self.tape = Tape(self.program, network.parameters, network.state, mode, seed)
        self._fused = fused
        self.port("parameters", Buffer.persistent(network.parameters.size))
        self.port("state", Buffer.persistent(network.state.size))
        self._indices = self.row_port("indices", 1, "int32")
        if mode == "train":
            self.port("gradients", Buffer.persistent(network.parameters.trainable_size))
        self.mixing = self.row_port("mixing", MIXING_SIZE) if feed.mixed else None
        self.batch = self.tape.buffers[network.input] = self._prepare_batch()
        """The samples as the first layer reads them."""
        for index, value in enumerate(network.given):
            ports = (f"{port} {index}" for port in ("given", "mean", "scale"))
            self.tape.buffers[value] = self._gather(value.shape, "uint8", *ports)

    def port(self, name: str, buffer: Buffer) -> Buffer:
        """Let the caller read and write a buffer under this name."""
        self.program.ports[name] = buffer
        return buffer

    def row_port(self, name: str, size: int, dtype: str = "real") -> Buffer:
        """Add a port with `size` values for each sample of the batch."""
        return self.port(name, Buffer(size, dtype, lifetime="program"))

    def forward(self, nodes: Sequence[Node]) -> Buffer:
        """Emit the nodes, and return the last one's output. `named` then gives the others."""
        named = [output.value for output in self.network.outputs.values()]
        last = nodes[-1].output if nodes else self.network.input
        self.tape.forward(pool_first(nodes, named) if self._fused else nodes, [*named, last])
        return self.tape.buffers[last]

    def named(self, name: str) -> Buffer:
        """Return the buffer of one of the network's named outputs."""
        return self.tape.buffers[self.network.outputs[name].value]

    def targets(self, output: Buffer, stored_dtype: str) -> Buffer:
        """Fetch the batch's rows of the bound targets into `output`, and return it."""
        bound = self.port("targets", Buffer(output.size, stored_dtype, False, "caller"))
        self.prepare(Gather(samples=bound, indices=self._indices, output=output, channels=1))
        return output

    def gradient_of(self, scores: Buffer) -> Buffer | None:
        """Return a buffer for the loss to write its gradient to, if the program trains."""
        return Buffer(scores.size) if self.tape.mode == "train" else None

    def prepare(self, primitive: Primitive) -> None:
        """Add a primitive that prepares the batch or its targets."""
        self.tape.append("prepare", primitive, BATCH)

    def append_loss(self, primitive: Primitive) -> None:
        self.tape.append("forward", primitive, LOSS)

    def expose(self, name: str, source: Buffer, backward: bool = False) -> None:
        """Copy a buffer to a port. Fusion usually makes its producer write there directly."""
        primitives = self.program.sections["backward" if backward else "forward"]
        layers = primitives[-1].layers[:1] if primitives else (BATCH,)
        port = self.row_port(name, source.size)
        primitives.append(Pointwise(input=source, output=port, channels=1, layers=layers))

    def finish(self) -> Program:
        """Put the named outputs in their ports, and fuse neighbouring primitives."""
        for name in self.network.outputs if self.tape.mode == "predict" else ():
            if name not in self.program.ports:
                self._expose_early(name)
        if self._fused:
            fuse(self.program)
        return self.program

    def _expose_early(self, name: str) -> None:
        """Fill an output's port as soon as the value is made, so that no map is kept for it."""
        (value, is_pooled), source = self.network.outputs[name], self.named(name)
        shape = value.shape if is_pooled else (1, value.size)
        window, primitives = whole_window(shape), self.program.sections["forward"]
        pool = SumPool(
            input=source,
            output=self.row_port(name, shape[-1]),
            channels=shape[-1],
            window=window,
            factor=1 / window.taps,
            layers=(BATCH,),
        )
        written = [vars(primitive).get("output") for primitive in primitives]
        primitives.insert(written.index(source) + 1 if source in written else 0, pool)

    def _prepare_batch(self) -> Buffer:
        """Gather and normalise the samples, then augment and mix them if the feed says so."""
        shape = self.network.input_shape
        batch = self._gather(shape, self.feed.dtype, "samples", "mean", "scale")
        if self.feed.augmented:
            augment = Augment(
                input=batch,
                settings=self.row_port("augmentation", AUGMENTATION_SIZE),
                fill=self.port("fill", Buffer.persistent(shape[-1])),
                output=Buffer(batch.size),
                window=make_window(shape[:-1], shape[:-1], (), ()),
                channels=shape[-1],
            )
            self.prepare(augment)
            batch = augment.output
        if self.mixing:
            mix = Mix(
                input=batch,
                mixing=self.mixing,
                output=Buffer(batch.size),
                window=make_window(shape[:-1], shape[:-1], (), ()),
                channels=shape[-1],
            )
            self.prepare(mix)
            batch = mix.output
        return batch

    def _gather(self, shape: Shape, dtype: str, samples: str, mean: str, scale: str) -> Buffer:
        """Fetch and normalise the batch's rows of a bound array, through ports of these names."""
        size, channels = math.prod(shape), shape[-1]
        gather = Gather(
            samples=self.port(samples, Buffer(size, dtype, False, "caller")),
            indices=self._indices,
            output=Buffer(size),
            channels=channels,
            mean=self.port(mean, Buffer.persistent(channels, "float64")),
            scale=self.port(scale, Buffer.persistent(channels, "float64")),
        )
        self.prepare(gather)
        return gather.output


def output_ports(program: Program) -> list[str]:
    """Return the names of the ports into which a program writes a row for each sample."""
    return [name for name, port in program.ports.items() if port.batched and name not in ROW_INPUTS]


def statistics_program(network: Network, feed: Feed) -> Program:
    """Build the program that sets batch norm's `state` to the mean over steps 0, 1, 2 and so on."""
    builder = Builder(network, feed, "calibrate")
    builder.forward(network.nodes)
    return builder.finish()

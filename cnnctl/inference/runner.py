"""Putting a model's programs on a back end and feeding them, within the memory at hand.

A program is the list of operations that a back end runs for one batch. Its ports are the named
buffers that are read and written here, and its capacity is the largest batch that it takes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.machine import SURE_BYTES, format_bytes, usable_memory
from cnnctl.data.splits.split import QuantizedMaps, Split
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.builder import output_ports
from cnnctl.network.network import Weights
from cnnctl.program.program import Program


class Runner:
    """A compiled program, with the model's normalisation and class weights written to it."""

    def __init__(
        self,
        program: Program,
        spec: ModelSpec,
        backend: Backend,
        besides: int = 0,
        fixed: Weights | None = None,
    ) -> None:
        """Compile the program, if it fits in memory `besides` the job's other bytes.

        Given `fixed` weights it is ready at once, and no others may be loaded.
        """
        require_memory(backend, program, besides)
        self.program = program
        self.outputs = output_ports(program)
        self.executable = (
            backend.compile_around(program, fixed.parameters) if fixed else backend.compile(program)
        )
        self.run, self.read = self.executable.run, self.executable.read
        self.write = self.executable.write
        self._indices_are_in_order = False
        self.write("mean", spec.preprocessing.mean_array)
        self.write("scale", spec.preprocessing.scale_array)
        if "fill" in program.ports:
            self.write("fill", spec.preprocessing.fill)
        if "class_weights" in program.ports:
            weights, masks = np.array(spec.class_weights, np.float32), spec.targets.masks
            self.write("class_weights", weights[masks.channel_classes] if masks else weights)
        if fixed:
            self.write("state", fixed.state)
            self.executable.refresh()

    def load(self, weights: Weights) -> Self:
        self.write("parameters", weights.parameters)
        self.write("state", weights.state)
        self.executable.refresh()
        return self

    def lend(self, samples: Array) -> None:
        """Bind samples, without a copy, as the next batch. Rows past the capacity are ignored."""
        self.executable.bind("samples", np.ascontiguousarray(samples))
        if not self._indices_are_in_order:
            self.write("indices", np.arange(self.program.capacity, dtype=np.int32))
            self._indices_are_in_order = True

    def feed(self, split: Split) -> Callable[[Array | slice], None]:
        """Return a function that makes the samples at some positions of a split the next batch."""
        write, rows = self.write, split.rows
        if split.array is not None:  # It is bound once, so that a batch is only its row numbers.
            self.lend(split.array)
            self._lend_targets(split, slice(None))
            self._indices_are_in_order = False
            return lambda positions: write("indices", rows[positions])

        def read(positions: Array | slice) -> None:
            if len(chosen := rows[positions]):
                self.lend(split.store.take(chosen))
                self._lend_targets(split, chosen)
                if split.maps:
                    self._lend_maps(split.maps, chosen)

        read(slice(1))  # A rank whose share is empty must have something bound too.
        return read

    def _lend_targets(self, split: Split, rows: Array | slice) -> None:
        if "targets" in self.program.ports:
            self.executable.bind("targets", split.all_targets.batch(rows))

    def _lend_maps(self, maps: QuantizedMaps, rows: Array) -> None:
        """Bind the cached feature maps of some rows, with the numbers that dequantise them."""
        values, start = maps.store.take(rows), 0
        for index, (mean, scale) in enumerate(maps.scales):
            stop = start + self.program.ports[f"given {index}"].size
            self.executable.bind(f"given {index}", np.ascontiguousarray(values[:, start:stop]))
            self.write(f"mean {index}", mean)
            self.write(f"scale {index}", scale)
            start = stop


def rows_within(backend: Backend, program: Program, most: int, budget: int, per_row: int) -> int:
    """Halve `most` until a batch fits the budget with `per_row` more bytes a row, or is 1."""
    rows = most
    while rows > 1:
        if backend.footprint(replace(program, capacity=rows)).batch + rows * per_row <= budget:
            break
        rows //= 2
    return rows


def require_memory(backend: Backend, program: Program, besides: int = 0) -> None:
    """Refuse a program that cannot fit beside the other bytes that the job holds."""
    footprint = backend.footprint(program)
    if (free := backend.free_memory()) is not None:
        limit, besides, owner = free, 0, "the GPU can spare"
    elif footprint.total + besides <= SURE_BYTES:
        return
    else:
        limit, owner = usable_memory(), "this machine has"
    if footprint.total + besides <= limit:
        return
    found = (
        f"needs {format_bytes(footprint.total + besides)} of memory, but {owner} "
        f"{format_bytes(limit)}"
    )
    room = limit - besides - footprint.weights
    if backend.footprint(replace(program, capacity=1)).batch > room:
        raise InputError(f"{found}; use smaller layers or a smaller input", place="network")
    rows = rows_within(backend, program, program.capacity, room, 0)
    raise InputError(
        f"a batch of {program.capacity:,} {found}; a batch of {rows:,} fits",
        place="training.batch_size",
    )

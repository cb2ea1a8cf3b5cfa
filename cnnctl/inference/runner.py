"""Putting a model's programs on a back end and feeding them, within the memory at hand."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.machine import SURE_BYTES, format_bytes, usable_memory
from cnnctl.data.splits.split import Given, Split
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.network import Weights
from cnnctl.program.program import Program, Step

ENOUGH_ROWS = 256
"""A larger batch makes no prediction faster, unless samples are tiny."""
MAX_ROWS = 4096
ENOUGH_VALUES = 2**16


class Runner:
    """One program on its back end, with everything written that the weights do not decide."""

    def __init__(
        self,
        program: Program,
        spec: ModelSpec,
        backend: Backend,
        besides: int = 0,
        fixed: Weights | None = None,
    ) -> None:
        """It must fit beside the other bytes that the job will hold.

        Given `fixed` weights it is ready at once, and no others may be loaded.
        """
        require_memory(backend, program, besides)
        self.program = program
        self.executable = (
            backend.compile_around(program, fixed.parameters) if fixed else backend.compile(program)
        )
        self.run, self.read = self.executable.run, self.executable.read
        self.write, form = self.executable.write, spec.preprocessing
        self._is_in_order = False
        self.write("mean", form.mean_array)
        self.write("scale", form.scale_array)
        if "fill" in program.ports:
            self.write("fill", form.fill)
        if "class_weights" in program.ports:
            self.write("class_weights", np.array(spec.class_weights, np.float32))
        if fixed:
            self.write("state", fixed.state)
            self.executable.refresh()

    def load(self, weights: Weights) -> Self:
        self.write("parameters", weights.parameters)
        self.write("state", weights.state)
        self.executable.refresh()
        return self

    def lend(self, samples: Array, targets: Array | None = None) -> None:
        """Make these the next batch, or as many of the first as fit."""
        self.executable.bind("samples", np.ascontiguousarray(samples))
        if targets is not None and "targets" in self.program.ports:
            self.executable.bind("targets", targets)
        if not self._is_in_order:
            self.write("indices", np.arange(self.program.capacity, dtype=np.int32))
            self._is_in_order = True

    def feed(self, part: Split) -> Callable[[Array | slice], None]:
        """A function that makes the samples at some positions of the part the next batch."""
        write, rows, targets = self.write, part.rows, part.all_targets
        if part.array is not None:  # lent once, so that a batch is only its row numbers
            self.lend(part.array, targets)
            self._is_in_order = False
            return lambda positions: write("indices", rows[positions])

        def read(positions: Array | slice) -> None:
            if len(chosen := rows[positions]):
                self.lend(part.take(positions), part.take_targets(positions))
                if part.given:
                    self._lend_given(part.given, chosen)

        read(slice(1))  # a rank whose share is empty must have something bound too
        return read

    def _lend_given(self, given: Given, rows: Array) -> None:
        values, start = given.store.take(rows), 0
        for index, (mean, scale) in enumerate(given.scales):
            own = values[:, start : (start := start + self.program.ports[f"given {index}"].size)]
            self.executable.bind(f"given {index}", np.ascontiguousarray(own))
            self.write(f"mean {index}", mean)
            self.write(f"scale {index}", scale)

    def sweep(self, part: Split, first: int, last: int) -> Iterator[slice]:
        """Run over these positions in order, giving those of each batch once it has run."""
        stage, capacity = self.feed(part), self.program.capacity
        for start in range(first, last, capacity):
            positions = slice(start, min(start + capacity, last))
            stage(positions)
            self.run(Step(positions.stop - start))
            yield positions

    def outputs(self, rows: slice) -> Array:
        """Of the batch that has just run; they last until the next."""
        return self.read("outputs")[: rows.stop - rows.start]


def useful_rows(program: Program) -> int:
    """The largest batch worth predicting at once."""
    return min(max(ENOUGH_ROWS, ENOUGH_VALUES // program.ports["samples"].size), MAX_ROWS)


def rows_within(backend: Backend, program: Program, most: int, budget: int, per_row: int) -> int:
    """`most`, halved until a batch fits the budget with `per_row` more bytes a row; at least 1."""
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

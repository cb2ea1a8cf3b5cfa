"""Putting a spec's programs on a back end, within the memory at hand."""

from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend, Executable
from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes, usable_memory
from cnnctl.model.spec import ModelSpec
from cnnctl.network.network import Weights
from cnnctl.program.program import Program

ENOUGH_ROWS = 256
"""A larger batch makes no prediction faster, unless samples are tiny."""
MOST_ROWS = 4096
ENOUGH_VALUES = 2**16


def start(backend: Backend, program: Program, spec: ModelSpec) -> Executable:
    """Compile a program and write all its constants but the weights."""
    executable = backend.compile(program)
    executable.write("mean", spec.preprocessing.mean_array)
    executable.write("scale", spec.preprocessing.scale_array)
    if "fill" in program.ports:
        executable.write("fill", spec.preprocessing.fill)
    if "class_weights" in program.ports:
        executable.write("class_weights", np.array(spec.class_weights, np.float32))
    return executable


def load_weights(executable: Executable, weights: Weights) -> None:
    executable.write("parameters", weights.parameters)
    executable.write("state", weights.state)
    executable.refresh()


def useful_rows(program: Program) -> int:
    """The largest batch worth predicting at once."""
    return min(max(ENOUGH_ROWS, ENOUGH_VALUES // program.ports["samples"].size), MOST_ROWS)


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
    footprint, limit, owner = backend.footprint(program), usable_memory(), "this machine has"
    if (free := backend.free_memory()) is not None:
        limit, besides, owner = free, 0, "the GPU can spare"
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

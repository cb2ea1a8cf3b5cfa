"""Chooses the runs of primitives through which each thread takes a few samples on its own.

A whole batch of early maps outgrows the cache, but a piece of one or two samples does not. Late
layers with large weights go the other way: they want many samples, to fetch each weight once.
A run also ends where something needs a sum over the whole batch, as batch norm does.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from cnnctl.program import primitives
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Convolution, Primitive, Producer, Sums, WeightGradient
from cnnctl.program.program import Program

CACHED_VALUES = 2**15
"""The size of map to aim for; a layer's input, output and scratch then fit a private cache."""
MAX_VALUES = 2**17
"""The largest map that a piece may grow to for the sake of its weights."""
REUSE = 48
"""How many pixels must share a weight that does not fit that cache."""
MIN_CYCLES = 2**15
"""Less work than this for each thread is done sooner by one alone, on the whole batch."""


class Stream(NamedTuple):
    """The primitives from `first` up to `end` take `rows` at a time."""

    first: int
    end: int
    rows: int


def choose_streams(program: Program, threads: int) -> list[Stream]:
    steps, streams = program.primitives(), []
    for span in program.span("prepare", "forward"), program.span("backward", "backward"):
        first = span.start
        while first < span.stop:
            choices = list(_piece_rows(steps[first : span.stop], program.capacity, threads))
            end = first + max(1, len(choices))
            cycles = program.capacity * sum(map(_row_cycles, steps[first:end]))
            if len(choices) > 1 and cycles >= threads * MIN_CYCLES:
                streams.append(Stream(first, end, choices[-1]))
            first = end
    return streams


def _row_cycles(step: Primitive) -> float:
    return (
        step.flops() / 64 + sum(each.size for each in step.operands().values() if each.batched) / 8
    )


def _piece_rows(steps: Sequence[Primitive], capacity: int, threads: int) -> Iterator[int]:
    """The rows for a stream of the first step, of the first two, and so on while there is one."""
    unfinished: set[Buffer | None] = set()
    largest = fewest = 1
    for step in steps:
        operands = step.operands().values()
        if not _takes_pieces(step) or not unfinished.isdisjoint(operands):
            return
        if isinstance(step, Producer | Sums):
            unfinished |= {step.total, step.covariance}
        largest = max(largest, *(each.size for each in operands if each.batched))
        fewest = max(fewest, _fewest_rows(step, largest))
        most = min(max(1, MAX_VALUES // largest), capacity // (2 * threads))
        wanted = min(max(1, CACHED_VALUES // largest), most)
        choices = chain(range(wanted, fewest - 1, -1), range(fewest, most + 1))
        rows = next((each for each in choices if _shares_out(capacity, each, threads)), None)
        if rows is None:
            return
        yield rows


def _takes_pieces(step: Primitive) -> bool:
    """Over the rows, the engine adds up an epilogue's sums and a `WeightGradient`, and no more."""
    if isinstance(step, primitives.LayerNormBack):
        return step.weight_gradient is None and step.bias_gradient is None
    kinds = Producer, Sums, WeightGradient, primitives.Gather, primitives.Softmax
    return isinstance(step, kinds)


def _fewest_rows(step: Primitive, largest: int) -> int:
    if not isinstance(step, Convolution):
        return 1
    # Winograd's weights are four times the size, and a tile of 16 pixels uses each only once.
    tiled = step.window.taps > 1 and step.groups == 1
    weights = step.window.taps * step.input_channels // step.groups * step.filters
    if isinstance(step, WeightGradient):
        # Each piece writes a gradient of its own, which must cost less than two maps.
        return -(-weights * (4 if tiled else 1) // (2 * largest))
    if weights <= 2 * CACHED_VALUES:
        return 1
    return -(-REUSE * (16 if tiled else 1) // step.window.output_pixels)


def _shares_out(capacity: int, rows: int, threads: int) -> bool:
    """With a few uneven pieces, threads would stand idle at the end."""
    pieces = capacity / rows / threads
    return pieces >= 8 or (pieces >= 2 and capacity % (rows * threads) == 0)

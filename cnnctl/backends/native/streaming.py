"""Chooses streams: runs of operations through which each thread takes a piece of the batch.

A whole batch of early maps outgrows the cache, but a piece of one or two samples does not. Late
layers with large weights need many samples at once, so that each weight is fetched rarely. A stream
also ends where something needs a sum over the whole batch, as batch norm does.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from cnnctl.backends.native import _engine
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import (
    Convolution,
    Gather,
    LayerNormBack,
    Primitive,
    Producer,
    Softmax,
    Sums,
    WeightGradient,
)
from cnnctl.program.program import Program

CACHED_VALUES = _engine.cache_bytes() // 32
"""The size of map to aim for, at which a layer's input, output and scratch fit a core's cache."""
MAX_PIECE_VALUES = 4 * CACHED_VALUES
"""The size to which a piece's map may grow so that large weights are fetched less often."""
MIN_WEIGHT_REUSE = 48
"""How many pixels must use a weight that does not fit the cache, each time it is fetched."""
MIN_CYCLES = 2**15
"""A stream needs this much work for each thread, or one thread is faster on the whole batch."""


class Stream(NamedTuple):
    """The primitives from `first` up to `end`, which take `rows` samples at a time."""

    first: int
    end: int
    rows: int


def choose_streams(program: Program, threads: int) -> list[Stream]:
    """Cut the forward and the backward pass greedily into the longest streams that pay."""
    primitives, streams = program.primitives(), []
    for span in program.span("prepare", "forward"), program.span("backward", "backward"):
        first = span.start
        while first < span.stop:
            choices = list(_piece_rows(primitives[first : span.stop], program.capacity, threads))
            end = first + max(1, len(choices))
            cycles = program.capacity * sum(map(_row_cycles, primitives[first:end]))
            if len(choices) > 1 and cycles >= threads * MIN_CYCLES:
                streams.append(Stream(first, end, choices[-1]))
            first = end
    return streams


def streams_by_position(streams: list[Stream]) -> dict[int, Stream]:
    return {position: each for each in streams for position in range(each.first, each.end)}


def _row_cycles(primitive: Primitive) -> float:
    """Estimate one sample's cycles, at 64 FLOPs or 8 values of memory traffic per cycle."""
    values = sum(each.size for each in primitive.operands().values() if each.batched)
    return primitive.flops() / 64 + values / 8


def _piece_rows(primitives: Sequence[Primitive], capacity: int, threads: int) -> Iterator[int]:
    """Yield the piece size for streaming the first primitive, the first two, and so on, if any."""
    unfinished: set[Buffer | None] = set()
    largest = min_rows = 1
    for primitive in primitives:
        operands = primitive.operands().values()
        if not _can_stream(primitive) or not unfinished.isdisjoint(operands):
            return
        if isinstance(primitive, Producer | Sums):
            unfinished |= {primitive.total, primitive.covariance}
        largest = max(largest, *(each.size for each in operands if each.batched))
        min_rows = max(min_rows, _min_rows(primitive, largest))
        max_rows = min(max(1, MAX_PIECE_VALUES // largest), capacity // (2 * threads))
        wanted = min(max(1, CACHED_VALUES // largest), max_rows)
        choices = chain(range(wanted, min_rows - 1, -1), range(min_rows, max_rows + 1))
        rows = next((each for each in choices if _is_balanced(capacity, each, threads)), None)
        if rows is None:
            return
        yield rows


def _can_stream(primitive: Primitive) -> bool:
    """Tell whether it can run on pieces. The engine adds up only some sums over pieces."""
    if isinstance(primitive, LayerNormBack):
        return primitive.weight_gradient is None and primitive.bias_gradient is None
    return isinstance(primitive, Producer | Sums | WeightGradient | Gather | Softmax)


def _min_rows(primitive: Primitive, largest: int) -> int:
    """Return the smallest piece that is worth fetching this primitive's weights for."""
    if not isinstance(primitive, Convolution):
        return 1
    # Winograd's weights are four times the size, and a tile of 16 pixels uses each only once.
    tiled = primitive.window.taps > 1 and primitive.groups == 1
    weights = (
        primitive.window.taps * primitive.input_channels // primitive.groups * primitive.filters
    )
    if isinstance(primitive, WeightGradient):
        # Each piece writes a gradient of its own, which must cost less than two maps.
        return -(-weights * (4 if tiled else 1) // (2 * largest))
    tiled = tiled and primitive.window.stride_y == 1
    if weights * (4 if tiled else 1) <= 2 * CACHED_VALUES:
        return 1
    return -(-MIN_WEIGHT_REUSE * (16 if tiled else 1) // primitive.window.output_pixels)


def _is_balanced(capacity: int, rows: int, threads: int) -> bool:
    """Tell whether the pieces are many or even enough that no thread idles for long at the end."""
    pieces = capacity / rows / threads
    return pieces >= 8 or (pieces >= 2 and capacity % (rows * threads) == 0)

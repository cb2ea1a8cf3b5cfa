"""Recomputes cheap feature maps in the backward pass, where that costs less than keeping them.

This is activation checkpointing (Chen et al., 2016). A stream is a run of operations, or
primitives, through which one thread takes a few samples. An output made and used in one stays in
the cache.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from cnnctl.backends.native.streaming import choose_streams, streams_by_position
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Multiply, Pointwise, Primitive, Producer
from cnnctl.program.program import Program

Producers = dict[Buffer, Producer]


def recompute(program: Program, threads: int) -> tuple[Program, list[int]]:
    """Return the new program, and the original position that each of its primitives serves."""
    producers = _cheap_producers(program)
    while True:
        changed, origins, copies = _with_recomputation(program, producers)
        private = _private_buffers(changed, threads) if producers else set()
        useful = {each: producers[each] for each in copies if {each, copies[each]} <= private}
        if len(useful) == len(producers):
            return changed, origins
        producers = useful


def _cheap_producers(program: Program) -> Producers:
    """Find the maps that the backward pass reads and could compute from others that it reads."""
    read = {buffer for each in program.sections["backward"] for buffer in each.operands().values()}
    return {
        each.output: each
        for each in program.sections["forward"]
        if isinstance(each, Pointwise | Multiply)
        and each.total is None
        and each.output.lifetime == "step"
        and all(buffer in read for buffer in each.operands().values() if buffer.batched)
    }


def _with_recomputation(
    program: Program, producers: Producers
) -> tuple[Program, list[int], dict[Buffer, Buffer]]:
    """Return the program with these maps recomputed, its original positions, and their copies."""
    backward: list[Primitive] = []
    copies: dict[Buffer, Buffer] = {}

    def append(primitive: Primitive) -> None:
        operands = {name: each for name, each in primitive.operands().items() if each in producers}
        for buffer in operands.values():
            if buffer not in copies:
                copies[buffer] = replace(buffer)
                append(producers[buffer])
        changes: dict[str, Any] = {name: copies[each] for name, each in operands.items()}
        backward.append(replace(primitive, **changes))

    span = program.span("backward", "backward")
    origins = list(range(span.start))
    for position, primitive in zip(span, program.sections["backward"], strict=True):
        append(primitive)
        origins += [position] * (span.start + len(backward) - len(origins))
    origins += program.span("update", "update")
    return replace(program, sections=program.sections | {"backward": backward}), origins, copies


def _private_buffers(program: Program, threads: int) -> set[Buffer]:
    """Return the buffers that only one stream uses."""
    stream_at = streams_by_position(choose_streams(program, threads))
    users = defaultdict(set)
    for position, primitive in enumerate(program.primitives()):
        for buffer in primitive.operands().values():
            users[buffer].add(stream_at.get(position))
    return {buffer for buffer, used in users.items() if len(used) == 1 and None not in used}

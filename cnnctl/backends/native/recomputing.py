"""Makes maps a second time on the way back, where that costs less than keeping them.

What a batch norm or an activation makes of a map that is kept anyway need never reach memory,
if both passes make it inside a stream.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from cnnctl.backends.native.streaming import choose_streams
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Multiply, Pointwise, Primitive, Producer
from cnnctl.program.program import Program

Makers = dict[Buffer, Producer]


def recompute(program: Program, threads: int) -> tuple[Program, list[int]]:
    """The new program, and for each of its primitives the position of the one that it serves."""
    makers = _cheap_makers(program)
    while True:
        changed, origins, twins = _remake(program, makers)
        private = _private_buffers(changed, threads) if makers else set()
        useful = {each: makers[each] for each in twins if {each, twins[each]} <= private}
        if len(useful) == len(makers):
            return changed, origins
        makers = useful


def _cheap_makers(program: Program) -> Makers:
    """Of the maps that the way back reads, and can make in one pass from others that it reads."""
    read = {buffer for each in program.sections["backward"] for buffer in each.operands().values()}
    return {
        each.output: each
        for each in program.sections["forward"]
        if isinstance(each, Pointwise | Multiply)
        and each.total is None
        and each.output.lifetime == "step"
        and all(buffer in read for buffer in each.operands().values() if buffer.batched)
    }


def _remake(program: Program, makers: Makers) -> tuple[Program, list[int], dict[Buffer, Buffer]]:
    backward: list[Primitive] = []
    twins: dict[Buffer, Buffer] = {}

    def append(primitive: Primitive) -> None:
        operands = {name: each for name, each in primitive.operands().items() if each in makers}
        for buffer in operands.values():
            if buffer not in twins:
                twins[buffer] = replace(buffer)
                append(makers[buffer])
        changes: dict[str, Any] = {name: twins[each] for name, each in operands.items()}
        backward.append(replace(primitive, **changes))

    span = program.span("backward", "backward")
    origins = list(range(span.start))
    for position, primitive in zip(span, program.sections["backward"], strict=True):
        append(primitive)
        origins += [position] * (span.start + len(backward) - len(origins))
    origins += program.span("update", "update")
    return replace(program, sections=program.sections | {"backward": backward}), origins, twins


def _private_buffers(program: Program, threads: int) -> set[Buffer]:
    """Those that only one stream uses."""
    streams = choose_streams(program, threads)
    stream_at = {position: each for each in streams for position in range(each.first, each.end)}
    users = defaultdict(set)
    for position, primitive in enumerate(program.primitives()):
        for buffer in primitive.operands().values():
            users[buffer].add(stream_at.get(position))
    return {buffer for buffer, used in users.items() if len(used) == 1 and None not in used}

"""The C engine, defined in engine/module.c."""

from collections.abc import Sequence
from typing import Any

from cnnctl.core.arrays import Array
from cnnctl.program.program import Step

Call = tuple[str, dict[str, float | str], dict[str, Any]]
"""A primitive's name, its settings, and its operands.

Each is (bytes, row stride, thread stride, whether a stream finds it out of cache here).
"""

def variants() -> list[str]:
    """The instruction sets that this processor can run, best first."""

def gains_by_bfloat16(variant: str, /) -> bool:
    """Whether this processor multiplies faster in bfloat16 with that variant."""

def plan(variant: str, call: Call, /) -> tuple[str, list[tuple[str, int]]]:
    """The algorithm for a call, and the bytes of each scratch operand that it needs."""

def build(
    variant: str,
    threads: int,
    capacity: int,
    streams: Sequence[tuple[int, int, int]],
    calls: list[Call],
    /,
) -> object:
    """Check every operand's size and make a program; each stream is (first, end, rows)."""

def bind(program: object, position: int, samples: Array, /) -> None:
    """Lend samples to the Gather at `position`."""

def pack(program: object, /) -> None:
    """Pack the constant weights."""

def run(program: object, first: int, end: int, step: Step, seconds: Array = ..., /) -> None:
    """Run a range of calls without the GIL, adding their times to `seconds` if it is given."""

def burn(variant: str, repeats: int, /) -> float:
    """The FLOP/s of multiply-adds alone on the calling thread."""

def cache_bytes() -> int:
    """The size of a core's second-level cache, as far as blocks are sized for it."""

def simulate(program: object, simulation: Array, /) -> None:
    """Make the program's threads imagined ones. engine/thread_pool.h describes the 2 doubles."""

def thread_seconds() -> float:
    """The processor time that the calling thread has used, by the clock that times its tasks."""

def barrier_seconds() -> float:
    """Measure what it costs to hand tasks to two threads and to wait for them."""

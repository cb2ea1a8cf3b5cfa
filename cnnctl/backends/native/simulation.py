"""Projects how long the engine would take on more cores than this machine has.

Programs are planned for all the threads, but one thread runs and times every task. The engine deals
those times to imagined cores as it would deal the tasks, and adds a barrier's cost to the slowest.
Whatever runs between the tasks, in C or in Python, counts in full.

The imagined cores are all as fast as this one is alone. Real ones share the memory's bandwidth and
a limit on power, and fetch data from each other's caches, so a projection is optimistic.
"""

import numpy as np

from cnnctl.backends.native import _engine
from cnnctl.backends.native.backend import NativeBackend, NativeExecutable
from cnnctl.core.arrays import Array
from cnnctl.program.program import Program


class SimulatedBackend(NativeBackend):
    """Gives the same results as `threads` real threads, and has the imagined machine's clock."""

    def __init__(self, threads: int, variant: str | None = None) -> None:
        super().__init__(threads, variant)
        # Threads report to a barrier one by one, so each further one costs what the second does.
        self.barrier_seconds = _engine.barrier_seconds() * (threads - 1)
        self._simulation = np.array([self.barrier_seconds, 0])

    def clock(self) -> float:
        return _engine.thread_seconds() - float(self._simulation[1])

    def peak_flops(self) -> float:
        return self.threads * NativeBackend(1, self.variant).peak_flops()

    def _build(self, program: Program, parameters: Array | None = None) -> NativeExecutable:
        executable = super()._build(program, parameters)
        executable.simulate(self._simulation)
        return executable

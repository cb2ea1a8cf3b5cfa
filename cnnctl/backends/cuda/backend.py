"""The CUDA back end, which runs a step's operations, or primitives, as one CUDA graph."""

from cnnctl.backends.base import Backend, Executable, Footprint
from cnnctl.backends.cuda.arguments import CALL, fields_of, record
from cnnctl.backends.cuda.device import CudaGraph, Device, Kernel
from cnnctl.backends.cuda.layout import CudaLayout
from cnnctl.backends.cuda.lowering import BatchSize, lower
from cnnctl.backends.cuda.storage import Storage
from cnnctl.backends.cuda.verification import run_verified
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.program.primitives import Convolve, Gather
from cnnctl.program.program import SECTIONS, Program, Section, Step

RESERVE = 128_000_000
"""The bytes that are kept free for graphs, for scoring, and for the driver's rounding."""
MAX_GRAPHS = 32
"""How many graphs are cached. Training needs a few, but serving may meet every batch size."""


class CudaBackend(Backend):
    """Runs programs on an NVIDIA card. If `verified`, first runs are checked by the reference."""

    name = "cuda"
    threads = 1

    def __init__(self, device: Device, verified: bool = True) -> None:
        self.device, self.verified = device, verified

    def describe(self) -> str:
        return f"cuda ({self.device.name}, card {self.device.number}), experimental"

    def footprint(self, program: Program) -> Footprint:
        return CudaLayout(program).footprint()

    def free_memory(self) -> int:
        return max(0, self.device.free_memory() - RESERVE)

    def compile(self, program: Program) -> Executable:
        program = self.rounded(program)
        if any(isinstance(each, Convolve) and each.int8 for each in program.primitives()):
            raise InputError("cuda cannot run a model in int8; use native", place="--backend")
        layout = CudaLayout(program)
        layout.require_indexable()
        return CudaExecutable(self.device, layout, self.verified)


class CudaExecutable(Executable):
    """A program on the card, with a CUDA graph for each batch size and range of sections."""

    def __init__(self, device: Device, layout: CudaLayout, verified: bool) -> None:
        self._device, self._layout, self._verified = device, layout, verified
        self._program = program = layout.program
        self._storage = Storage(device, layout)
        self._spans = {(a, b): program.span(a, b) for a in SECTIONS for b in SECTIONS}
        self._gathering = {
            span: any(isinstance(layout.primitives[position], Gather) for position in span)
            for span in self._spans.values()
        }
        self._graphs: dict[tuple[int, range, bool], CudaGraph] = {}
        self._verified_rows: dict[range, int] = {}

    def write(self, port: str, values: Array) -> None:
        self._storage.write(self._program.ports[port], values)

    def read(self, port: str) -> Array:
        return self._storage.read(self._program.ports[port], self._program.capacity)

    def bind(self, port: str, samples: Array) -> None:
        self._storage.samples[self._program.ports[port]].bind(samples)

    def run(self, step: Step, first: Section = "prepare", last: Section = "update") -> None:
        span = self._spans[first, last]
        self._storage.stage(step, self._gathering[span])
        # A batch larger than any before reaches blocks that have not been checked.
        if self._verified and span and step.rows > self._verified_rows.get(span, -1):
            run_verified(
                self._storage, step, span, lambda part: self._graph(step.rows, part).launch()
            )
            self._verified_rows[span] = step.rows
        else:
            self._graph(step.rows, span).launch()

    def time(self, step: Step) -> list[float]:
        span = self._spans["prepare", "update"]
        self._storage.stage(step, self._gathering[span])
        graph = self._graph(step.rows, span, timed=True)
        graph.launch()
        return [0.0] * span.start + graph.seconds()

    def algorithms(self) -> list[str]:
        return self._layout.algorithms

    def _graph(self, rows: int, span: range, timed: bool = False) -> CudaGraph:
        """Return a graph from the cache or build it, evicting the least recently used one."""
        graph = self._graphs.pop((rows, span, timed), None)
        if graph is None:
            graph = CudaGraph(
                self._device, [self._kernels(position, rows) for position in span], timed
            )
        self._graphs[rows, span, timed] = graph
        if len(self._graphs) > MAX_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return graph

    def _kernels(self, position: int, rows: int) -> list[Kernel]:
        """Return the kernels of the primitive at a position, with their packed arguments."""
        storage, kernels = self._storage, []
        shared = {"step": storage.step.address, "partial": storage.scratch.address}
        for launch in lower(
            self._layout.primitives[position], BatchSize(rows, self._program.capacity)
        ):
            fields = fields_of(launch.primitive, storage.address) | launch.fields | shared
            kernels.append(Kernel(launch.kernel, launch.blocks, record(CALL, **fields)))
        return kernels

"""A program is one step's operations, or primitives, in sections, with named buffers (ports)."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Primitive

Section = Literal["constants", "prepare", "forward", "backward", "update"]
"""`constants` runs once for each set of weights, the others at each step, in this order."""
SECTIONS: tuple[Section, ...] = get_args(Section)


class Step(NamedTuple):
    """The numbers that change from one run of a program to the next."""

    rows: int
    """The number of samples, from 0 to the program's capacity."""
    number: int = 0
    """The step's number from 0, which drives dropout and Adam's bias correction."""
    learning_rate: float = 0.0
    position: int = 0
    """Where the first row lies in the global batch."""
    global_rows: int = 0
    """The batch size over all ranks, by which the loss is divided. 0 means `rows`."""


@dataclass
class Program:
    """All that a back end needs to run a step. `ports` names the buffers that callers use."""

    capacity: int
    """The most rows that a step may have."""
    sections: dict[Section, list[Primitive]] = field(
        default_factory=lambda: {section: [] for section in SECTIONS}
    )
    ports: dict[str, Buffer] = field(default_factory=dict)

    def primitives(self) -> list[Primitive]:
        return [primitive for section in SECTIONS for primitive in self.sections[section]]

    def persistent_buffers(self) -> list[Buffer]:
        """Return the buffers, not counting views, that keep their values from step to step."""
        used = [buffer for each in self.primitives() for buffer in each.operands().values()]
        roots = dict.fromkeys(buffer.root for buffer in [*self.ports.values(), *used])
        return [buffer for buffer in roots if buffer.lifetime == "program"]

    def span(self, first: Section, last: Section) -> range:
        """Return the positions in `primitives()` of the sections from `first` through `last`."""
        lengths = [len(self.sections[section]) for section in SECTIONS]
        return range(
            sum(lengths[: SECTIONS.index(first)]), sum(lengths[: SECTIONS.index(last) + 1])
        )

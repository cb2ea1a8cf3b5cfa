"""The surroundings of a fit: its back end, ranks, reporter, writer and signals."""

from dataclasses import dataclass, field

from cnnctl.backends.base import Backend
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.training.interrupts import Interrupts
from cnnctl.training.state import Writer


@dataclass(frozen=True)
class Context:
    """The surroundings of one fit. By default it runs alone, and shows and stores nothing."""

    backend: Backend
    reporter: Reporter = field(default_factory=Reporter)
    ranks: Ranks = ALONE
    writer: Writer = field(default_factory=Writer)
    interrupts: Interrupts = field(default_factory=Interrupts)

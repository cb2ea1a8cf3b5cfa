"""What a training run needs besides its model and data."""

from dataclasses import dataclass, field

from cnnctl.backends.base import Backend
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.training.interrupts import Interrupts
from cnnctl.training.state import Writer


@dataclass(frozen=True)
class Context:
    """The back end, progress display, MPI processes, file writer and signal handler of a run."""

    backend: Backend
    reporter: Reporter = field(default_factory=Reporter)
    ranks: Ranks = ALONE
    writer: Writer = field(default_factory=Writer)
    interrupts: Interrupts = field(default_factory=Interrupts)

"""The state that changes as a model trains, and the interface that stores it."""

from dataclasses import dataclass, field

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import Model
from cnnctl.network.network import Weights

Row = dict[str, float]
"""An epoch's line of the log."""


@dataclass
class TrainState:
    """The content of a checkpoint. Random draws follow from the step number, so have no state."""

    weights: Weights
    step: int = 0
    """The number of steps that are done."""
    moments: dict[str, Array] = field(default_factory=dict)
    """The optimizer's vectors."""
    rank_states: list[Array] = field(default_factory=list)
    """Each rank's own running statistics, which `weights` holds the mean of."""
    sums: Array | None = None
    """The metric state of the epoch under way."""
    history: list[Row] = field(default_factory=list)
    """The log so far, from which the schedule and early stopping recover their state."""
    best: Weights | None = None
    """The weights of the best epoch so far, which early stopping would keep."""


class Writer:
    """Stores a run's progress. This one stores nothing, as all ranks but the first must."""

    def begin(self, history: list[Row]) -> None:
        """Start the log with these epochs. It is called once all checks of the run have passed."""

    def log(self, row: Row) -> None:
        """Add an epoch to the log."""

    def flush(self) -> None:
        """Write the rows of the log that are still waiting."""

    def checkpoint(self, state: TrainState | None) -> None:
        """Store the state at once. A solver that would start afresh when resumed gives None."""

    def model(self, model: Model) -> None:
        """Store the result of the run, or of as much as was done."""

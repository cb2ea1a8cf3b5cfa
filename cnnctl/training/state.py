"""All that changes as a model trains, and who stores it."""

from dataclasses import dataclass, field

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import Model
from cnnctl.network.network import Weights

Row = dict[str, float]
"""An epoch's line of the log."""


@dataclass
class TrainState:
    """No random state is needed, since a step's draws depend on its number alone."""

    weights: Weights
    step: int = 0
    """The steps that are done."""
    moments: dict[str, Array] = field(default_factory=dict)
    """The optimizer's vectors."""
    rank_states: list[Array] = field(default_factory=list)
    """Each rank's own running statistics, which `weights` holds the mean of."""
    sums: Array | None = None
    """The tally of the epoch under way."""
    history: list[Row] = field(default_factory=list)
    """The schedule and early stopping replay it."""
    best: Weights | None = None
    """What early stopping would keep."""


class Writer:
    """Stores a run's progress. This one stores nothing, as all ranks but the first must."""

    keeps_model = False

    def begin(self, history: list[Row]) -> None:
        """Nothing was refused, and training goes on from these epochs."""

    def log(self, row: Row) -> None:
        """An epoch has ended."""

    def flush(self) -> None:
        """Rows of the log must wait no longer."""

    def checkpoint(self, state: TrainState) -> None:
        """Its arrays last until the next step."""

    def model(self, model: Model) -> None:
        """The result of the run, or of as much as was done."""

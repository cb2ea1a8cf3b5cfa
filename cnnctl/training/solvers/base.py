"""The base class of solvers. Each trains from a `Plan`: a model, its settings and its data."""

from collections.abc import Mapping
from dataclasses import dataclass

from cnnctl.core.errors import InputError
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.scores import Scores
from cnnctl.network.builder import Feed
from cnnctl.network.network import Network
from cnnctl.network.objective import Objective
from cnnctl.program.program import Program
from cnnctl.training.config import TrainingConfig
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan
from cnnctl.training.schedules import Length
from cnnctl.training.solvers.leave_group_out import LeftOut
from cnnctl.training.state import Row, TrainState
from cnnctl.training.stepper import build_step


@dataclass(frozen=True)
class Fitted:
    """What a solver has found, before the model is finished and scored."""

    model: Model
    """The layers after any frozen ones that were run ahead. `head.whole_model` adds those."""
    head: Head
    history: list[Row]
    steps: int = 1
    best_epoch: int | None = None
    """The epoch whose weights early stopping kept."""
    is_stopped: bool = False
    """Whether a signal stopped training early."""
    left_out: LeftOut | None = None
    """Outputs for training samples whose groups were left out, if the solver gives them anyway."""


class Solver:
    """A way to find a network's weights. The defaults suit one that does so in a single pass."""

    def step_program(self, spec: ModelSpec, training: TrainingConfig, feed: Feed) -> Program | None:
        """Return the program of one step of gradient descent, if its networks can take one."""
        return build_step(spec, training, feed)

    def require_gradients(self) -> None:
        """Refuse `check` and `profile`, if its networks have no gradients for them to examine."""

    def with_defaults(self, training: TrainingConfig) -> TrainingConfig:
        """Return the settings with the defaults of this solver filled in."""
        return training

    def freeze(self, network: Network, objective: Objective) -> Network:
        """Return the network with the layers frozen that this solver leaves as they are."""
        return network

    def check(self, plan: Plan) -> None:
        """Refuse a plan that asks for something that this solver cannot give."""

    def length(self, training: TrainingConfig, samples: int) -> Length:
        """Return how many steps a run takes."""
        return Length(1, 1)

    def moments(self, training: TrainingConfig) -> tuple[str, ...]:
        """Return the names of the vectors, besides the weights, that its checkpoints hold."""
        return ()

    def fit(self, state: TrainState, plan: Plan, context: Context) -> Fitted:
        """Go on from `state`, which is used up, to the end of the plan, and write a checkpoint.

        Every rank must make the same calls in the same order, since many sum over the ranks.
        """
        raise NotImplementedError

    def calibrate(self, model: Model, plan: Plan, context: Context) -> Model:
        """Return the model with probabilities that are true to its accuracy, if `fit` has not."""
        return model


def history_row(
    plan: Plan, epoch: int, step: int, rate: float, scores: Mapping[str, Scores]
) -> Row:
    """Return an epoch's line of the log, given the scores of each split."""
    row = {"epoch": epoch, "step": step, "learning_rate": rate}
    logged = plan.metrics.logged
    return row | {f"{name}_{key}": scores[name][key] for name in scores for key in logged}


def refuse_settings(solver: str, faults: Mapping[str, tuple[object, str]]) -> None:
    """Refuse the first setting that is set. `faults` maps config keys to values and reasons."""
    for place, (is_set, reason) in faults.items():
        if is_set:
            raise InputError(f"{solver} {reason}", place=place)

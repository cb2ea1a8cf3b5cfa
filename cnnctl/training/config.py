"""The `training` section of a config."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cnnctl.core.strict import StrictModel
from cnnctl.metrics.threshold import CostThreshold, RecallThreshold
from cnnctl.program.precision import Precision
from cnnctl.training.losses import Loss, LossConfig
from cnnctl.training.optimizers import Adam, AnyOptimizer
from cnnctl.training.schedules import AnySchedule, Constant, Length, Plateau
from cnnctl.training.stopping import EarlyStopping

DEFAULT_EPOCHS = 10
MAX_EPOCHS = 10**7
MAX_STEPS = 2**31 - 1
MAX_BATCH = 2**20
DEFAULT_AVERAGE = 0.99
DEFAULT_FALSE_ALARM_RATE = 0.05
FOR_GRADIENTS = (
    "epochs",
    "iterations",
    "optimizer",
    "schedule",
    "clip_norm",
    "average",
    "early_stopping",
)


class TrainingConfig(StrictModel):
    """How the network learns."""

    solver: Literal["gradient", "ridge"] = "gradient"
    """How the weights are found. `gradient` improves them step by step. `ridge` computes the last
    dense layer's in one pass, by ridge regression, and leaves the other layers as they start."""
    epochs: int | None = Field(default=None, ge=1, le=MAX_EPOCHS)
    """How many times each training sample is visited. Default: 10."""
    iterations: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    """How many steps to take, in the place of `epochs`."""
    batch_size: int = Field(default=64, ge=1, le=MAX_BATCH)
    """The number of samples in one step. Under MPI, it counts those of all ranks together."""
    seed: int = Field(default=0, ge=0)
    """The seed that decides the first weights, the order of samples, dropout and augmentation."""
    precision: Precision = "float32"
    """The number format of the multiplications in training. `auto` is bfloat16 where that is
    faster, and int8 for a frozen backbone. Weights are stored, and held-out data is scored, in
    float32."""
    loss: Loss = Field(default_factory=LossConfig)
    """The measure of error that training reduces, as a name or as an object with a `type`. Default:
    the task's own."""
    optimizer: AnyOptimizer = Field(default_factory=Adam)
    """The rule for updating the weights, as a name or as an object with a `type`. Default:
    `adam`."""
    schedule: AnySchedule = Field(default_factory=Constant)
    """How the learning rate changes, as a name or as an object with a `type`. Default:
    `constant`."""
    clip_norm: float | None = Field(default=None, gt=0)
    """The largest norm of the gradient, over all parameters; a larger one is scaled down. Default:
    no limit."""
    average: bool | Annotated[float, Field(gt=0, lt=1)] = False
    """Scores and saves a moving average of the weights. Give the share of the average that each
    step keeps, or true for 0.99."""
    early_stopping: EarlyStopping | None = None
    """Stops when the validation score no longer improves, as in `{"patience": 5}`. Default: all
    epochs are trained."""
    calibrate: bool = True
    """Whether to scale the last layer after training, so that the model's confidence matches how
    often it is right on samples that it has not learnt from."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | RecallThreshold | CostThreshold | None = None
    """The probability from which the positive class, each label or a detected object is chosen.
    With two classes it may be a goal to find the threshold for: `{"recall": 0.95}` or
    `{"miss_cost": 10}`. Default: the likeliest class wins, a label needs 0.5, and a detector finds
    its own."""
    false_alarm_rate: float | None = Field(default=None, gt=0, lt=1)
    """For `anomaly`, the share of good samples that may be flagged as faulty. Default: 0.05."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.epochs and self.iterations:
            raise ValueError("give `epochs` or `iterations`, not both")
        return self

    @property
    def needs_validation(self) -> bool:
        return (
            self.early_stopping is not None
            or isinstance(self.schedule, Plateau)
            or isinstance(self.threshold, RecallThreshold | CostThreshold)
        )

    @property
    def fixed_threshold(self) -> float | None:
        return self.threshold if isinstance(self.threshold, float) else None

    @property
    def miss_cost(self) -> float | None:
        return self.threshold.miss_cost if isinstance(self.threshold, CostThreshold) else None

    @property
    def average_decay(self) -> float:
        return DEFAULT_AVERAGE if self.average is True else float(self.average)

    @property
    def moments(self) -> tuple[str, ...]:
        """The names of the optimizer's state vectors, and of any moving average of the weights."""
        return (*self.optimizer.moments, *(("average",) if self.average else ()))

    @property
    def is_ridge(self) -> bool:
        return self.solver == "ridge"

    @property
    def unused(self) -> list[str]:
        """The keys that are set, but that a fit without gradients has no use for."""
        usual = TrainingConfig()
        return [key for key in FOR_GRADIENTS if getattr(self, key) != getattr(usual, key)]

    @property
    def alarm_rate(self) -> float:
        return self.false_alarm_rate or DEFAULT_FALSE_ALARM_RATE

    def length(self, samples: int) -> Length:
        """Return how many steps gradient descent takes on this many samples."""
        per_epoch = -(-samples // self.batch_size)
        return Length(self.iterations or (self.epochs or DEFAULT_EPOCHS) * per_epoch, per_epoch)

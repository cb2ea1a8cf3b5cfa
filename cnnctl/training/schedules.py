"""Schedules: the share of the optimizer's learning rate that each step takes.

A share depends on the step and on past validation losses alone, so a checkpoint needs no more.
"""

import math
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from cnnctl.core.strict import StrictModel
from cnnctl.training.shorthand import named_or_object

Epochs = Annotated[int, Field(ge=1)]


class Length(NamedTuple):
    """How long a run is, in steps."""

    total: int
    per_epoch: int

    @property
    def epochs(self) -> int:
        """The number of epochs, counting a partial last one."""
        return -(-self.total // self.per_epoch)


Curve = Callable[[int], float]
"""A function from a step's number to its share of the peak learning rate."""


def _cosine_between(start: float, end: float, done: float) -> float:
    """Follow half a cosine from `start` to `end`, as `done` goes from 0 to 1."""
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


class WarmedUp(StrictModel):
    """A schedule that may begin with a linear rise."""

    type: str
    warmup_epochs: float = Field(default=0, ge=0, le=1e9)
    """The epochs, or the part of one, over which the rate rises to its peak."""
    warmup_steps: int = Field(default=0, ge=0)
    """The steps over which the rate rises to its peak, in the place of `warmup_epochs`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.warmup_epochs and self.warmup_steps:
            raise ValueError("give `warmup_epochs` or `warmup_steps`, not both")
        return self

    def curve(self, length: Length) -> Curve:
        warmup = self.warmup_steps or round(self.warmup_epochs * length.per_epoch)
        after = self._after_warmup(length, warmup)
        if not warmup:
            return after
        return lambda step: (step + 1) / warmup if step < warmup else after(step)

    def _after_warmup(self, length: Length, warmup: int) -> Curve:
        return lambda step: 1.0


class Constant(WarmedUp):
    """Keeps the same learning rate throughout."""

    type: Literal["constant"] = "constant"
    """The kind of schedule."""


class Cosine(WarmedUp):
    """Lowers the learning rate along half a cosine, a little at each step."""

    type: Literal["cosine"]
    """The kind of schedule."""
    final: float = Field(default=0, ge=0, le=1)
    """The share of the rate that is left at the end."""

    def _after_warmup(self, length: Length, warmup: int) -> Curve:
        return lambda step: _cosine_between(
            1, self.final, (step - warmup) / (length.total - warmup)
        )


class Stepped(WarmedUp):
    """Lowers the learning rate by a factor after given epochs."""

    type: Literal["step"]
    """The kind of schedule."""
    every: Epochs | None = None
    """The epochs between drops."""
    milestones: list[Epochs] | None = None
    """The epochs after which the rate drops, in the place of `every`."""
    factor: float = Field(default=0.1, gt=0, le=1)
    """What each drop multiplies the rate by."""

    @model_validator(mode="after")
    def _check_drops(self) -> Self:
        if (self.every is None) == (self.milestones is None):
            raise ValueError('give one of `every` and `milestones`: {"type": "step", "every": 10}')
        return self

    def _drops(self, epoch: int) -> int:
        if self.every:
            return epoch // self.every
        return sum(epoch >= milestone for milestone in self.milestones or ())

    def _after_warmup(self, length: Length, warmup: int) -> Curve:
        return lambda step: self.factor ** self._drops(step // length.per_epoch)


class Plateau(WarmedUp):
    """Lowers the learning rate by a factor whenever the validation loss stops falling."""

    type: Literal["plateau"]
    """The kind of schedule."""
    patience: int = Field(default=3, ge=0)
    """The epochs without a fall that are tolerated; the next one drops the rate."""
    factor: float = Field(default=0.1, gt=0, lt=1)
    """What each drop multiplies the rate by."""
    tolerance: float = Field(default=1e-4, ge=0, lt=1)
    """The share by which the loss must fall below its best to count."""


class OneCycle(StrictModel):
    """Rises to the peak and falls to almost nothing, each along half a cosine.

    Unlike PyTorch's, it leaves the momentum as it is.
    """

    type: Literal["one_cycle"]
    """The kind of schedule."""
    rise: float = Field(default=0.3, gt=0, lt=1)
    """The share of the run that is spent rising, which is this schedule's warm-up."""
    initial: float = Field(default=0.04, ge=0, le=1)
    """The share of the rate at the first step."""
    final: float = Field(default=4e-6, ge=0, le=1)
    """The share of the rate at the last step."""

    def curve(self, length: Length) -> Curve:
        peak, last = self.rise * length.total - 1, length.total - 1

        def share(step: int) -> float:
            if step == 0:  # This holds even in a run too short to have a rise.
                return self.initial
            if step < peak:
                return _cosine_between(self.initial, 1, step / peak)
            return _cosine_between(1, self.final, (step - peak) / (last - peak))

        return share


_Schedules = Annotated[
    Constant | Cosine | OneCycle | Plateau | Stepped, Field(discriminator="type")
]
AnySchedule = Annotated[
    _Schedules,
    named_or_object(Literal["constant", "cosine", "one_cycle", "plateau"] | _Schedules, "constant"),
]


class Rates:
    """The learning rate of each step of a run."""

    def __init__(self, peak: float, schedule: WarmedUp | OneCycle, length: Length) -> None:
        self._peak, self._schedule, self._curve = peak, schedule, schedule.curve(length)
        self._best, self._stale = math.inf, 0

    def at(self, step: int) -> float:
        return self._peak * self._curve(step)

    def observe(self, validation_loss: float) -> None:
        """Record an epoch's validation loss, and lower the rate if a plateau schedule says so."""
        plateau = self._schedule
        if not isinstance(plateau, Plateau):
            return
        self._stale += 1
        if validation_loss < self._best * (1 - plateau.tolerance):
            self._best, self._stale = validation_loss, 0
        if self._stale > plateau.patience:
            self._peak, self._stale = self._peak * plateau.factor, 0

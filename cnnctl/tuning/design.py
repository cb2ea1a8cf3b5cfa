"""How much each trial may do, so that enough of them fit the time."""

import math
from typing import NamedTuple

from cnnctl.training.config import TrainingConfig
from cnnctl.training.schedules import Stepped, WarmedUp

WANTED_TRIALS, MIN_TRIALS = 20, 8
"""Folds are given up to reach the first number; length, and the folds that it takes to score
`ENOUGH_TO_TELL` samples, only to reach the second."""
ENOUGH_TO_TELL = 300
SHORTENED_TRIALS = 12
MIN_STEPS = 5
ENOUGH_STEPS, LONGEST = 10_000, 3
"""A trial takes up to so many steps, or so many times those of the config if that is more."""
WORTH_STARTING_ANEW = 3
RATE_EXPONENT = -1 / 3
"""The best rate falls about as this power of a run's length."""


class Design(NamedTuple):
    """Trials can be compared only within one design."""

    folds: int
    share: float
    """Of its config's steps, those that a trial takes."""
    stretch: float
    """How many times longer than the user's config a trial may train."""

    @property
    def is_shortened(self) -> bool:
        return self.share < 1

    def outgrows(self, earlier: "Design") -> bool:
        """Whether its trials say so much more that the earlier ones are better set aside."""
        now, then = (each.folds * each.share * each.stretch for each in (self, earlier))
        return now >= WORTH_STARTING_ANEW * then


def fit_design(seconds: float, step_seconds: float, steps: int, scored: list[int]) -> Design:
    """For a config that takes `steps` on a fold. `scored` has the samples that each fold scores."""
    runs = seconds / (step_seconds * steps)
    if runs < MIN_TRIALS:
        return Design(1, min(1, max(runs / SHORTENED_TRIALS, MIN_STEPS / steps)), 1)
    # Most trials are pruned after a fold or two, so each costs about half of its folds.
    needed = min(math.ceil(ENOUGH_TO_TELL / scored[0]), int(2 * runs / MIN_TRIALS))
    folds = min(len(scored), max(needed, int(2 * runs / WANTED_TRIALS)))
    useful = max(LONGEST, ENOUGH_STEPS / steps)
    return Design(folds, 1, max(1, min(useful, runs / WANTED_TRIALS / folds)))


def shortened(training: TrainingConfig, samples: int, share: float) -> TrainingConfig:
    """The same course of the learning rate, in that share of the steps.

    The rate is raised to suit, or short trials would choose one that is too high for a whole run.
    """
    if share == 1:
        return training
    length, schedule = training.length(samples), training.schedule
    if isinstance(schedule, WarmedUp):
        warmup = schedule.warmup_steps or schedule.warmup_epochs * length.per_epoch
        schedule = schedule.model_copy(
            update={"warmup_epochs": 0, "warmup_steps": round(share * warmup)}
        )
    if isinstance(schedule, Stepped):
        every = schedule.every and math.ceil(share * schedule.every)
        milestones = [math.ceil(share * each) for each in schedule.milestones or ()]
        schedule = schedule.model_copy(update={"every": every, "milestones": milestones or None})
    rate = training.optimizer.learning_rate * share**RATE_EXPONENT
    optimizer = training.optimizer.model_copy(update={"learning_rate": rate})
    steps = {"epochs": None, "iterations": math.ceil(share * length.total)}
    return training.model_copy(update=steps | {"schedule": schedule, "optimizer": optimizer})


def minutes_for_whole_trials(step_seconds: float, steps: int) -> int:
    return math.ceil(SHORTENED_TRIALS * step_seconds * steps / 60)

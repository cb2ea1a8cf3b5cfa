"""How many folds and steps each trial of `tune` gets, so that enough trials fit the budget."""

import math
from typing import NamedTuple

from cnnctl.training.config import TrainingConfig
from cnnctl.training.schedules import Stepped, WarmedUp

MULTIPLICATIONS_PER_MINUTE = 16e12
"""The budget for each of `--minutes`. Two idle cores get through it in a little less."""
WANTED_TRIALS = 20
"""Trials take fewer folds in order to reach this number."""
MIN_TRIALS = 8
"""To reach this number, trials score under `WANTED_SCORED` samples or take fewer steps."""
WANTED_SCORED = 300
SHORTENED_TRIALS = 12
MIN_STEPS = 5
ENOUGH_STEPS = 10_000
MAX_STRETCH = 3
"""A trial takes up to this many times the config's steps, or `ENOUGH_STEPS` if that is more."""
RESTART_FACTOR = 3
"""Earlier trials are set aside once each trial may do this many times their work."""
RATE_EXPONENT = -1 / 3
"""The best learning rate falls about as this power of a run's length."""


class TrialBudget(NamedTuple):
    """What one trial may do. Only trials with the same budget can be compared."""

    folds: int
    share: float
    """The share of its config's steps that a trial takes."""
    stretch: float
    """How many times longer than the user's config a trial may train."""

    @property
    def is_shortened(self) -> bool:
        return self.share < 1

    def outgrows(self, earlier: "TrialBudget") -> bool:
        """Return whether this budget is so much larger that earlier trials should be set aside."""
        return math.prod(self) >= RESTART_FACTOR * math.prod(earlier)


def divide_budget(runs: float, steps: int, fold_sizes: list[int]) -> TrialBudget:
    """Return each trial's budget, if the whole one pays for `runs` of the config on one fold.

    Such a run takes `steps`, and `fold_sizes` has the number of samples that each fold holds out.
    """
    if runs < MIN_TRIALS:
        return TrialBudget(1, min(1, max(runs / SHORTENED_TRIALS, MIN_STEPS / steps)), 1)
    # Most trials are pruned after a fold or two, so each costs about half of its folds.
    needed = min(math.ceil(WANTED_SCORED / fold_sizes[0]), int(2 * runs / MIN_TRIALS))
    folds = min(len(fold_sizes), max(needed, int(2 * runs / WANTED_TRIALS)))
    useful = max(MAX_STRETCH, ENOUGH_STEPS / steps)
    return TrialBudget(folds, 1, max(1, min(useful, runs / WANTED_TRIALS / folds)))


def shortened(training: TrainingConfig, samples: int, share: float) -> TrainingConfig:
    """Return settings with the same course of the learning rate, in that share of the steps.

    The rate is raised to suit, or short trials would choose one that is too high for a whole run.
    """
    if share == 1:
        return training
    length = training.length(samples)
    schedule = training.schedule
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

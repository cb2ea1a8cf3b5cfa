"""Which trial to keep: the user's own config, unless another is better by more than chance."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

import numpy as np

from cnnctl.tuning.budget import TrialBudget
from cnnctl.tuning.space import Changes, Point

FEW_SAMPLES = 100
"""Fewer scored samples may include no hard one, so a gain on them needs stronger evidence."""
MIN_GAIN = 0.02
CLEAR_GAIN = 0.1
"""A trial must lower the loss by the share `MIN_GAIN`, or by this if the gain may not hold."""
NEGLIGIBLE_LOSS = 0.005
"""A loss on labels below this is left alone, since only overconfidence would lower it."""
HEADLINES = ("accuracy", "mean_iou")
DECISIVE_RATIO = 3
"""A loss this many times higher loses without a test, for which it may vary too much."""


@dataclass(frozen=True)
class Trial:
    """One set of changes to the config, and how it did."""

    number: int
    budget: TrialBudget
    point: Point
    changes: Changes
    state: Literal["complete", "pruned", "failed"]
    seconds: float
    reason: str | None = None
    """Why it failed."""
    scores: dict[str, float] = field(default_factory=dict)
    blocks: list[float] = field(default_factory=list)
    """What each block of the held-out samples adds to the mean loss."""

    @property
    def loss(self) -> float:
        return self.scores["loss"]

    def described(self) -> dict[str, Any]:
        """Return the trial as the result's `history` shows it."""
        shown = {key: getattr(self, key) for key in ("state", "changes", "reason", "seconds")}
        return {"trial": self.number, "scores": self.scores or None} | shown


def comparable(trials: list[Trial]) -> list[Trial]:
    """Return the trials of the latest budget under which more than the user's config was tried."""
    rounds = [list(each) for _, each in groupby(trials, lambda trial: trial.budget)]
    return next((each for each in reversed(rounds) if len(each) > 1), rounds[-1] if rounds else [])


def choose(trials: list[Trial]) -> Trial | None:
    """Return the trial to keep, among some with the same budget.

    They start with the user's config and go on to usual settings, so where the data cannot tell
    two apart, the earlier is the safer.
    """
    kept = None
    for trial in trials:
        if trial.state == "complete" and (kept is None or _beats(trial, kept)):
            kept = trial
    return kept


def _beats(trial: Trial, kept: Trial) -> bool:
    """Compare two trials by a paired test, since both were scored on the same blocks of samples."""
    if kept.loss < NEGLIGIBLE_LOSS and any(kept.scores.get(key) == 1 for key in HEADLINES):
        return False
    # A narrow gain is not worth a fall in accuracy, and in a short trial may not last.
    needs_clear_gain = any(trial.scores.get(key, 0) < kept.scores.get(key, 0) for key in HEADLINES)
    needs_clear_gain |= trial.budget.is_shortened and not kept.changes
    if trial.loss >= (1 - (CLEAR_GAIN if needs_clear_gain else MIN_GAIN)) * kept.loss:
        return False
    gains = np.subtract(kept.blocks, trial.blocks)
    error = gains.std(ddof=1) / len(gains) ** 0.5 if len(gains) > 1 else np.inf
    errors = 3 if trial.scores["samples"] < FEW_SAMPLES else 2
    return bool(gains.mean() > errors * error or kept.loss > DECISIVE_RATIO * trial.loss)

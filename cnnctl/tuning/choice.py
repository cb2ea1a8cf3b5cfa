"""Which trial to keep: the user's own config, unless another is better by more than chance."""

from itertools import groupby

import numpy as np

from cnnctl.tuning.journal import Trial

FEW_SAMPLES = 100
"""So few may hold no hard sample at all, and then flatter whichever trial is boldest."""
MIN_GAIN, CLEAR_GAIN = 0.02, 0.1
"""Shares of the loss."""
NEGLIGIBLE = 0.005
"""A loss on labels that is not worth lowering: only ever bolder settings would go on doing so."""
HEADLINES = ("accuracy", "mean_iou")
BEYOND_DOUBT = 3
"""A loss so many times higher needs no test, and may be too wild for one."""


def comparable(trials: list[Trial]) -> list[Trial]:
    """Those of the latest design that got past its first, which is only the user's config."""
    rounds = [list(each) for _, each in groupby(trials, lambda trial: trial.design)]
    return next((each for each in reversed(rounds) if len(each) > 1), rounds[-1] if rounds else [])


def choose(trials: list[Trial]) -> Trial | None:
    """Among trials of one design. They start with the user's config and go on to usual settings,
    so where the data cannot tell two apart, the earlier is the safer."""
    kept = None
    for trial in trials:
        if trial.state == "complete" and (kept is None or _beats(trial, kept)):
            kept = trial
    return kept


def _beats(trial: Trial, kept: Trial) -> bool:
    """By a paired test, since both were scored on the same blocks of samples."""
    if kept.loss < NEGLIGIBLE and any(kept.scores.get(key) == 1 for key in HEADLINES):
        return False
    # A narrow gain is not worth a fall in accuracy, and in a short trial may not last.
    is_doubtful = any(trial.scores.get(key, 0) < kept.scores.get(key, 0) for key in HEADLINES)
    is_doubtful |= trial.made_by.is_shortened and not kept.changes
    if trial.loss >= (1 - (CLEAR_GAIN if is_doubtful else MIN_GAIN)) * kept.loss:
        return False
    gains = np.subtract(kept.blocks, trial.blocks)
    error = gains.std(ddof=1) / len(gains) ** 0.5 if len(gains) > 1 else np.inf
    errors = 3 if trial.scores["samples"] < FEW_SAMPLES else 2
    return bool(gains.mean() > errors * error or kept.loss > BEYOND_DOUBT * trial.loss)

"""What a final score needs to be believed: its interval, its baseline, and no leaked samples."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.tasks.base import Outcome, Scores, Task


class Judge(Protocol):
    """A scorer with its model."""

    task: Task

    def outcome(self, part: Split, reporter: Reporter) -> Outcome: ...


class Verdict(NamedTuple):
    scores: Scores
    outcome: Outcome
    """On the samples that the model has not learnt from, if there are any."""


@np.errstate(all="ignore")
def judge(scorer: Judge, part: Split, reporter: Reporter, detailed: bool = False) -> Verdict:
    def measure(samples: Split) -> Verdict:
        task, outcome = scorer.task, scorer.outcome(samples, reporter)
        scores = task.scores(outcome.tally)
        scores |= task.verdict(outcome, effective_samples(outcome.errors, samples.group_ids))
        if outcome.unfamiliar is not None:
            scores["unfamiliar"] = float(outcome.unfamiliar.mean())
        return Verdict(scores | (task.details(outcome) if detailed else {}), outcome)

    whole, learnt = measure(part), scorer.task.leaked(part)
    leaked = None if learnt is None else int(learnt.sum())
    if learnt is None or leaked in (0, len(part)):
        return Verdict(whole.scores | {"leaked": leaked, "clean": None}, whole.outcome)
    clean = measure(replace(part, rows=part.rows[~learnt]))
    return Verdict(whole.scores | {"leaked": leaked, "clean": clean.scores}, clean.outcome)


def effective_samples(errors: Array, group_ids: Array) -> float:
    """How many independent samples would say as much, since those of a unit err together."""
    _, unit, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    deviations = errors - errors.mean() if np.ptp(errors) else np.ones(len(errors))
    inflation = np.square(np.bincount(unit, deviations)).sum() / np.square(deviations).sum()
    return float(np.clip(len(errors) / inflation, len(sizes), len(errors)))

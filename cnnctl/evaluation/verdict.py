"""What a final score needs to be believed: its interval, its baseline, and no leaked samples."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.part import Part
from cnnctl.evaluation.metrics import ValueTally, new_tally, root_mean_square
from cnnctl.evaluation.scorer import Scored, Scorer

Z_95 = 1.959963984540054


def with_leaks(score: Callable[[Part], dict[str, Any]], part: Part) -> dict[str, Any]:
    """The scores of a part, and those of the samples that the model has not learnt from."""
    learnt = part.learnt
    leaked = None if learnt is None else int(learnt.sum())
    clean = without_leaks(part)
    return score(part) | {"leaked": leaked, "clean": None if clean is part else score(clean)}


def without_leaks(part: Part) -> Part:
    """The part itself if that would leave all of it, or nothing."""
    learnt = part.learnt
    if learnt is None or not learnt.any() or learnt.all():
        return part
    return replace(part, rows=part.rows[~learnt])


class Judgement:
    """Takes a part's batches, and gives its scores with their interval and baseline."""

    def __init__(self, scorer: Scorer, part: Part) -> None:
        self.tally, self._scorer, self._part = new_tally(scorer.spec), scorer, part
        self._errors = np.zeros(len(part))

    def add(self, batch: Scored) -> None:
        tally = self.tally
        tally.add_loss(len(batch.losses), batch.losses.sum(dtype=np.float64))
        tally.add(batch.outputs, batch.targets)
        if isinstance(tally, ValueTally):
            errors = batch.outputs.reshape(batch.targets.shape) - batch.targets
            self._errors[batch.positions] = (
                np.square(errors * tally.units).reshape(len(errors), -1).mean(axis=1)
            )
        else:
            is_wrong = tally.spec.decide(batch.outputs) != batch.targets
            self._errors[batch.positions] = is_wrong.reshape(len(is_wrong), -1).any(axis=1)

    def scores(self) -> dict[str, Any]:
        tally, ranks = self.tally, self._scorer.ranks
        tally.sums[:] = ranks.sum(tally.sums)
        scores: dict[str, Any] = tally.scores()
        errors = ranks.sum(self._errors)
        samples = effective_samples(errors, self._part.units)
        if isinstance(tally, ValueTally):
            return scores | {
                "rmse_interval": rmse_interval(scores["rmse"], errors, samples),
                "baseline_rmse": root_mean_square(tally.by_column()["baseline_rmse"]),
            }
        targets = np.asarray(self._part.targets)
        answers = targets if targets.ndim == 1 else np.packbits(targets > 0, axis=1)
        commonest = np.unique(answers, axis=0, return_counts=True)[1].max()
        return scores | {
            "accuracy_interval": wilson_interval(scores["accuracy"], samples),
            "baseline_accuracy": float(commonest) / len(targets),
        }


@np.errstate(all="ignore")
def judge(scorer: Scorer, part: Part) -> dict[str, Any]:
    judgement = Judgement(scorer, part)
    for batch in scorer.batches(part):
        judgement.add(batch)
    return judgement.scores()


def effective_samples(errors: Array, units: Array) -> float:
    """How many independent samples would say as much, since those of a unit err together."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    deviations = errors - errors.mean() if np.ptp(errors) else np.ones(len(errors))
    inflation = np.square(np.bincount(unit, deviations)).sum() / np.square(deviations).sum()
    return float(np.clip(len(errors) / inflation, len(sizes), len(errors)))


def rmse_interval(rmse: float, errors: Array, samples: float) -> list[float] | None:
    """The 95% interval, found on a log scale since the samples' squared `errors` are skewed."""
    if len(errors) < 2 or not 0 < rmse < math.inf:
        return None
    margin = Z_95 * errors.std(ddof=1) / errors.mean() / math.sqrt(samples)
    return [rmse * math.exp(sign * margin / 2) for sign in (-1, 1)]


def wilson_interval(share: float, samples: float) -> list[float]:
    """The 95% interval of a share, which stays honest near 0 and 1 and for few samples."""
    spread = Z_95**2 / samples
    centre = (share + spread / 2) / (1 + spread)
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return [max(0.0, min(centre - margin, share)), min(1.0, max(centre + margin, share))]

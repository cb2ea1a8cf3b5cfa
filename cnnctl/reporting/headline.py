"""The headline: the one score that a model is judged by, with its interval and its baseline."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cnnctl.metrics.scores import GOAL_SCORES, HEADLINE_SCORES, SCORES

SPLITS = ("train", "validation", "test")


class Headline(NamedTuple):
    """A score, and all that must be said with it."""

    title: str
    """The split that it is measured on, or "cross-validated"."""
    key: str
    value: float
    interval: Sequence[float] | None
    baseline: float | None
    samples: int
    leaked: int = 0
    """How many samples share a copy or a group with training. Unless all do, they are left out."""
    with_leaks: float | None = None
    all_leaked: bool = False
    shortcuts: Sequence[Mapping[str, Any]] = ()
    """Spurious cues that predict the target by themselves, as `train --json` lists them."""
    unknown_classes: Mapping[str, int] | None = None
    """The classes that the model lacks and was not scored on, with their numbers of samples."""
    goal: "Headline | None" = None
    """The score that the model was tuned for at the expense of this one, if there is one."""

    @property
    def beats_baseline(self) -> bool:
        """Whether the whole interval is better than the baseline, or there is no baseline."""
        low, high = self.interval or (self.value, self.value)
        if self.baseline is None:
            return True
        return low > self.baseline if SCORES[self.key].higher_is_better else high < self.baseline


def headline_of(title: str, scores: Mapping[str, Any]) -> Headline:
    """Return the headline of one split's scores."""
    clean = scores["clean"] or scores

    def of(key: str) -> Headline:
        return Headline(
            title=title,
            key=key,
            value=clean[key],
            interval=clean.get(f"{key}_interval"),
            baseline=clean.get(f"baseline_{key}"),
            samples=clean["samples"],
            leaked=scores["leaked"] or 0,
            with_leaks=scores[key] if scores["clean"] else None,
            all_leaked=scores["leaked"] == scores["samples"],
            unknown_classes=scores.get("unknown_classes"),
        )

    key = next((key for key in HEADLINE_SCORES if clean.get(key) is not None), "loss")
    goals = (of(goal) for goal in GOAL_SCORES if f"baseline_{goal}" in clean)
    return of(key)._replace(goal=next(goals, None))


def run_headline(result: Mapping[str, Any]) -> Headline:
    """Return the headline of a run's folds, or else of the split that says most of new samples."""
    if result["folds"]:
        headline = _mean([headline_of("", scores) for scores in result["folds"]["scores"]])
    else:
        split = last_split(result)
        headline = headline_of(split, result[split])
    if headline.title == "train":
        headline = headline._replace(leaked=0, all_leaked=False)
    return headline._replace(shortcuts=result.get("shortcuts", ()))


def last_split(result: Mapping[str, Any]) -> str:
    """Name the test split if the run has one, or else the validation or the training split."""
    return next(name for name in reversed(SPLITS) if result[name])


def _mean(folds: Sequence[Headline]) -> Headline:
    """Average the folds. They share no test samples, so their margins add in squares."""
    # Folds may lead with different scores: one with no faulty sample has no ROC AUC.
    keys = {fold.key for fold in folds}
    key = next((key for key in HEADLINE_SCORES if key in keys), folds[0].key)
    folds = [fold for fold in folds if fold.key == key]
    value = sum(fold.value for fold in folds) / len(folds)
    interval = None
    margins = [[end - fold.value for end in fold.interval] for fold in folds if fold.interval]
    if len(margins) == len(folds):
        below, above = (math.hypot(*side) / len(folds) for side in zip(*margins, strict=True))
        interval = [value - below, value + above]
    baselines = [fold.baseline for fold in folds if fold.baseline is not None]
    with_leaks = sum(fold.value if fold.with_leaks is None else fold.with_leaks for fold in folds)
    has_leaks = any(fold.with_leaks is not None for fold in folds)
    goals = [fold.goal for fold in folds if fold.goal]
    return Headline(
        title="cross-validated",
        key=key,
        value=value,
        interval=interval,
        baseline=sum(baselines) / len(baselines) if baselines else None,
        samples=sum(fold.samples for fold in folds),
        leaked=sum(fold.leaked for fold in folds),
        with_leaks=with_leaks / len(folds) if has_leaks else None,
        all_leaked=any(fold.all_leaked for fold in folds),
        goal=_mean(goals) if goals else None,
    )

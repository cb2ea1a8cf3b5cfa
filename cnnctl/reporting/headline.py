"""The one score that a model is judged by, and what must be said with it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cnnctl.metrics.scores import HEADLINE_SCORES, SCORES

PARTS = ("train", "validation", "test")


class Headline(NamedTuple):
    title: str
    """Of the samples that it is measured on."""
    key: str
    value: float
    interval: Sequence[float] | None
    baseline: float | None
    samples: int
    leaked: int = 0
    """The samples that were left out of it, or all of them if none is left."""
    whole: float | None = None
    """The score with those samples."""
    flatters: bool = False
    shortcuts: Sequence[Mapping[str, Any]] = ()
    """What predicts the target by itself, as `train --json` lists it."""

    @property
    def baseline_rule(self) -> str:
        return SCORES[self.key].baseline or ""

    @property
    def beats_baseline(self) -> bool:
        low, high = self.interval or (self.value, self.value)
        if self.baseline is None:
            return True
        return low > self.baseline if SCORES[self.key].higher_is_better else high < self.baseline


def headline_of(title: str, scores: Mapping[str, Any]) -> Headline:
    true = scores["clean"] or scores
    key = next(key for key in HEADLINE_SCORES if true.get(key) is not None)
    return Headline(
        title,
        key,
        true[key],
        true[f"{key}_interval"],
        true.get(f"baseline_{key}"),
        true["samples"],
        scores["leaked"] or 0,
        scores[key] if scores["clean"] else None,
        flatters=scores["leaked"] == scores["samples"],
    )


def run_headline(result: Mapping[str, Any]) -> Headline:
    """Of the folds, or else of the part that says most of new samples."""
    shortcuts = result.get("shortcuts", ())  # results that older versions stored have none
    if result["folds"]:
        folds = [headline_of("", scores) for scores in result["folds"]["scores"]]
        return _mean(folds)._replace(shortcuts=shortcuts)
    part = next(part for part in reversed(PARTS) if result[part])
    found = headline_of(part, result[part])._replace(shortcuts=shortcuts)
    return found._replace(leaked=0, flatters=False) if part == "train" else found


def _mean(folds: Sequence[Headline]) -> Headline:
    """Folds share no test samples, so the margins of their intervals add in squares."""
    # A fold with no faulty sample has no ROC AUC.
    key = min((fold.key for fold in folds), key=HEADLINE_SCORES.index)
    folds = [fold for fold in folds if fold.key == key]
    count, interval = len(folds), None
    baselines = [fold.baseline for fold in folds if fold.baseline is not None]
    value = sum(fold.value for fold in folds) / count
    margins = [[end - fold.value for end in fold.interval] for fold in folds if fold.interval]
    if len(margins) == count:
        below, above = (math.hypot(*side) / count for side in zip(*margins, strict=True))
        interval = [value - below, value + above]
    whole = sum(fold.value if fold.whole is None else fold.whole for fold in folds) / count
    return Headline(
        "cross-validated",
        key,
        value,
        interval,
        sum(baselines) / count if baselines else None,
        sum(fold.samples for fold in folds),
        sum(fold.leaked for fold in folds),
        whole if any(fold.whole is not None for fold in folds) else None,
        any(fold.flatters for fold in folds),
    )

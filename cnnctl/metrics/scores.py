"""What each score is called, which way is better, and how it is written."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cnnctl.core.text import format_number

Scores = dict[str, Any]
"""Scores by their keys, as `--json` prints them."""

as_percentage = "{:.2%}".format
as_fraction = "{:.4f}".format


class ScoreKind(NamedTuple):
    """The facts about one score."""

    title: str
    higher_is_better: bool
    format: Callable[[float], str]
    baseline: str | None = None
    """What a model that ignores its input would always give, if the score has such a baseline."""

    @property
    def is_percentage(self) -> bool:
        return self.format is as_percentage


SCORES = {
    "loss": ScoreKind("loss", False, format_number),
    "accuracy": ScoreKind("accuracy", True, as_percentage, "the commonest answer"),
    "f1": ScoreKind("F1", True, as_fraction),
    "mean_iou": ScoreKind("mean IoU", True, as_fraction, "the commonest class"),
    "iou": ScoreKind("IoU", True, as_fraction),
    "dice": ScoreKind("Dice", True, as_fraction),
    "pixel_accuracy": ScoreKind("pixel accuracy", True, as_percentage),
    "rmse": ScoreKind("RMSE", False, format_number, "the mean"),
    "mae": ScoreKind("MAE", False, format_number),
    "r2": ScoreKind("R²", True, as_fraction),
    "mean_confidence": ScoreKind("confidence", True, as_percentage),
    "calibration_error": ScoreKind("calibration error", False, as_percentage),
    "precision": ScoreKind("precision", True, as_fraction, "the positive class"),
    "recall": ScoreKind("recall", True, as_fraction),
    "cost": ScoreKind("cost", False, format_number, "the cheaper answer"),
    "false_alarm_rate": ScoreKind("false alarm rate", False, as_percentage),
    "roc_auc": ScoreKind("ROC AUC", True, as_fraction, "the same score"),
    "pixel_roc_auc": ScoreKind("pixel ROC AUC", True, as_fraction),
}
"""Every score, in the order in which tables show them."""
HEADLINE_SCORES = ("accuracy", "mean_iou", "rmse", "roc_auc", "false_alarm_rate", "recall")
"""A model is judged by the first of these that it has."""
GOAL_SCORES = ("cost", "precision")
"""A threshold gives up accuracy, so such a model must beat the baseline of one of these instead."""


def format_score(key: str, value: float | None) -> str:
    """Write a score as tables show it, or a dash if there is none."""
    return "-" if value is None else SCORES[key].format(value)

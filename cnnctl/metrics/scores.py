"""What each score is called, which way is better, how it is written and what it means."""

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
    "map50": ScoreKind("mAP50", True, as_fraction),
    "map": ScoreKind("mAP", True, as_fraction),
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
    "count_mae": ScoreKind("count error", False, format_number),
    "cost": ScoreKind("cost", False, format_number, "the cheaper answer"),
    "false_alarm_rate": ScoreKind("false alarm rate", False, as_percentage),
    "roc_auc": ScoreKind("ROC AUC", True, as_fraction, "the same score"),
    "pixel_roc_auc": ScoreKind("pixel ROC AUC", True, as_fraction),
}
"""Every score, in the order in which tables show them."""
GLOSSES = {
    "loss": "The error that training makes small. It compares only models with the same loss.",
    "accuracy": "The share of the samples that the model gets right.",
    "f1": "Precision and recall in one number, from 0 to 1. It is low if either of them is.",
    "mean_iou": "How well the predicted regions overlap the true ones, from 0 to 1. A small class "
    "counts as much as a large one.",
    "map50": "How well objects are found with few false finds, from 0 to 1, averaged over the "
    "classes. A box is right if it overlaps the true one by half.",
    "map": "Like mAP50, but it also asks for tight boxes, so it is always lower.",
    "iou": "The area that the true and the predicted region share, over the area that either "
    "covers. 1 is a perfect match.",
    "dice": "The overlap of the true and the predicted region, from 0 to 1. It is milder than IoU.",
    "pixel_accuracy": "The share of the pixels that are right. A large background flatters it.",
    "rmse": "The size of an error, in the target's units, with large errors counting extra.",
    "mae": "The average size of an error, in the target's units.",
    "r2": "The share of the variation that the model explains: 1 is all, and 0 is none.",
    "mean_confidence": "How sure the model is, on average. It should be close to the accuracy.",
    "calibration_error": "How far the model's confidence is from how often it is right.",
    "precision": "When the model says that something is there, the share of times that it is.",
    "recall": "Of all that is truly there, the share that the model finds.",
    "count_mae": "By how many objects a picture's count is off, on average. The errors of all "
    "classes are added up.",
    "cost": "The price of the mistakes for each sample, where a false alarm costs 1.",
    "false_alarm_rate": "The share of the good samples that the model flags.",
    "roc_auc": "The chance that a sample that should be flagged scores above one that should "
    "not. 1 is perfect, and 0.5 is guessing.",
    "pixel_roc_auc": "The ROC AUC of single pixels, which says how well faults are located.",
}
"""What each score means, for a reader who knows no machine learning."""
HEADLINE_SCORES = ("accuracy", "mean_iou", "map50", "rmse", "roc_auc", "false_alarm_rate", "recall")
"""A model is judged by the first of these that it has."""
GOAL_SCORES = ("cost", "precision")
"""A threshold gives up accuracy, so such a model must beat the baseline of one of these instead."""


def format_score(key: str, value: float | None) -> str:
    """Write a score as tables show it, or a dash if there is none."""
    return "-" if value is None else SCORES[key].format(value)

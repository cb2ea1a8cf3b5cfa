"""The `loss` of a config, and the objective and class weights that it comes to."""

import builtins
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import listing
from cnnctl.data.labels import label_name
from cnnctl.network.objective import Objective
from cnnctl.program.primitives import LossKind
from cnnctl.tasks.base import Task
from cnnctl.training.shorthand import named_or_object

WEIGHTS_PLACE = "training.loss.class_weights"

Weight = Annotated[float, Field(ge=0, le=1e9)]


class LossConfig(StrictModel):
    """What training makes small, as a mean over the batch."""

    type: LossKind | None = None
    """Default: cross entropy for classes, its binary form for multilabel, else squared error."""
    label_smoothing: float = Field(default=0, ge=0, lt=1)
    """For the cross entropies: the share of each target that is spread over all classes."""
    class_weights: Literal["balanced"] | dict[str, Weight] | list[Weight] | None = None
    """Weights by label (1 if left out), or in the classes' order, or inverse to frequency."""
    delta: float = Field(default=1, gt=0)
    """For `huber`: the error, in deviations of the target, past which the loss is linear."""
    dice: float = Field(default=1, ge=0, le=1e9, exclude_if=lambda weight: weight == 1)
    """For masks: the weight of the soft Dice loss that is added to the cross entropy."""

    def objective(self, task: builtins.type[Task]) -> Objective:
        """Refuses settings that would have no effect or no meaning for the task."""
        kind = self.type or task.losses[0]
        if kind not in task.losses:
            raise InputError(
                f"found {kind}, which does not suit {task.name}; use {listing(task.losses)}",
                place="training.loss",
            )
        is_entropy, weighted = kind.endswith("cross_entropy"), self.class_weights is not None
        objective = Objective(
            kind, task.target, task.link, self.label_smoothing, self.delta, weighted
        )
        has_masks = objective.target == "mask"
        unsuited = {
            "label_smoothing": self.label_smoothing > 0 and not is_entropy,
            "class_weights": weighted and not (is_entropy or task.has_classes),
            "delta": self.delta != 1 and kind != "huber",
            "dice": self.dice != 1 and not has_masks,
        }
        for key, is_unsuited in unsuited.items():
            if is_unsuited:
                raise InputError(
                    f"does not apply to {kind} for {task.name}; remove it",
                    place=f"training.loss.{key}",
                )
        return replace(objective, dice=self.dice) if has_masks else objective

    def weights(self, task: Task, targets: Array | None) -> list[float] | None:
        """A weight for each class, given the targets of the training part."""
        given, classes = self.class_weights, task.classes
        if given is None or targets is None:
            return None
        if given == "balanced":
            return _balanced(len(classes), targets, task.takes_masks)
        weights = given if isinstance(given, list) else _by_name(given, classes)
        if len(weights) != len(classes) or not any(weights):
            raise InputError(
                f"found {weights}; give a weight, not all 0, for each of {listing(classes)}",
                place=WEIGHTS_PLACE,
            )
        return weights


Loss = Annotated[LossConfig, named_or_object(LossKind | LossConfig)]


def _balanced(classes: int, targets: Array, are_counts: bool) -> list[float]:
    if targets.ndim == 1 or are_counts:
        counts = targets.sum(axis=0) if are_counts else np.bincount(targets, minlength=classes)
        weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    else:
        counts = targets.sum(axis=0, dtype=np.float64)
        weights = np.maximum(len(targets) - counts, 1) / np.maximum(counts, 1)
    return [float(weight) for weight in np.where(counts > 0, weights, 1)]


def _by_name(given: dict[str, float], classes: list[str]) -> list[float]:
    named = {label_name(label): weight for label, weight in given.items()}
    if unknown := sorted(set(named) - set(classes)):
        raise InputError(
            f"names {listing(unknown)}, but the classes are {listing(classes, 30)}",
            place=WEIGHTS_PLACE,
        )
    return [named.get(name, 1.0) for name in classes]

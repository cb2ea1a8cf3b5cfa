"""What the recipes for all kinds of samples share.

Budgets count multiplications, not seconds, so a slow machine gets the same config as a fast one.
"""

import math
from typing import NamedTuple

import numpy as np

from cnnctl.data.loading import Dataset
from cnnctl.init.draft import Draft, Fields
from cnnctl.training.calibration import MIN_TO_CALIBRATE

TRAINING_MULTIPLICATIONS = 12e12
"""What the forward passes of a whole run may cost: a few minutes on two cores."""
MIN_EPOCHS, USUAL_EPOCHS, MAX_EPOCHS = 3, 30, 2000
IMBALANCE_TO_WEIGH = 10
CALIBRATION_RATE, ENOUGH_TO_CALIBRATE = 0.1, 500
MIN_GROUPS_TO_CALIBRATE = 20
"""Whole groups are set aside, and one alone would say little of the others."""


class Recipe(NamedTuple):
    steps: int
    """About how many to take, if the usual epochs would be fewer."""
    learning_rate: float
    weight_decay: float
    schedule: str = "cosine"


FOR_MAPS = Recipe(1200, 0.003, 0.05, "one_cycle")


def choose_network(draft: Draft, dataset: Dataset) -> int:
    """Give the multiplications that it takes for one sample."""
    preprocessing = dataset.preprocessing
    shape, outputs = preprocessing.input_shape, preprocessing.targets.outputs
    stack, kind = draft.kind.draft_network(shape, outputs, len(dataset.train))
    # A table's width is left to the data: another split can meet other categories.
    is_table_row = len(shape) == 1 and preprocessing.columns
    draft.network = ({} if is_table_row else {"input": list(shape)}) | {"layers": stack.layers}
    draft.explain("network", kind)
    return stack.multiplications


def train_plainly(draft: Draft, dataset: Dataset) -> None:
    """The task's own network from scratch, with settings that suit most."""
    cost = choose_network(draft, dataset)
    draft.training = settings(FOR_MAPS, len(dataset.train), cost) | draft.training
    draft.explain(
        "training", f"{draft.training['epochs']:,} epochs of AdamW on a one-cycle schedule"
    )


def batch_size(count: int) -> int:
    return 128 if count >= 8000 else 64 if count >= 2000 else 32 if count >= 100 else 16


def settings(recipe: Recipe, count: int, cost: int) -> Fields:
    wanted = max(USUAL_EPOCHS, recipe.steps / math.ceil(count / batch_size(count)))
    epochs = min(wanted, MAX_EPOCHS, TRAINING_MULTIPLICATIONS / (cost * count))
    rates = {"learning_rate": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    return {
        "epochs": max(MIN_EPOCHS, round(float(f"{epochs:.2g}"))),
        "batch_size": batch_size(count),
        "optimizer": {"type": "adamw", **rates},
        "schedule": recipe.schedule,
    }


def provide_for_calibration(draft: Draft, dataset: Dataset) -> None:
    """Set a few samples aside, unless the recipe has its own way to ones that it has not seen."""
    is_provided = (
        dataset.validation
        or "validation_rate" in draft.data
        or "early_stopping" in draft.training
        or draft.training.get("solver") == "ridge"
    )
    units = len(np.unique(dataset.train.group_ids))
    has_enough = len(dataset.train) * CALIBRATION_RATE > MIN_TO_CALIBRATE
    if (
        is_provided
        or not draft.kind.objective.link
        or not has_enough
        or units < MIN_GROUPS_TO_CALIBRATE
    ):
        return
    rate = float(f"{min(CALIBRATION_RATE, ENOUGH_TO_CALIBRATE / units):.1g}")
    draft.data["validation_rate"] = rate
    draft.explain("confidence", f"calibrated on {100 * rate:g}% of the training part, set aside")


def weigh_classes(draft: Draft, dataset: Dataset) -> None:
    """Where one class swamps all others, go half way to balance, which would cost precision."""
    if not draft.kind.has_classes:
        return
    names = dataset.preprocessing.targets.names
    counts = np.bincount(dataset.train.targets.values, minlength=len(names))
    most, second = np.sort(counts)[[-1, -2]]
    if most >= IMBALANCE_TO_WEIGH * second > 0:
        name, weight = names[counts.argmax()], float(f"{math.sqrt(second / most):.2g}")
        draft.training["loss"] = {"class_weights": {name: weight}}
        draft.explain("loss", f"{name} is {most / counts.sum():.0%} of the data, so counts less")

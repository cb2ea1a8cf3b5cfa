"""The network, augmentation and training settings for a loaded data set.

Budgets count multiplications, not seconds, so a slow machine gets the same config as a fast one.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.text import counted
from cnnctl.data.loading import Dataset
from cnnctl.init import trials
from cnnctl.init.draft import Draft, Fields
from cnnctl.network.pretrained.backbone import Backbone

TRAINING_MULTIPLICATIONS = 12e12
"""What the forward passes of a whole run may cost: a few minutes on two cores."""
FEWEST_EPOCHS, USUAL_EPOCHS, MOST_EPOCHS = 3, 30, 2000
MOST_ROWS_TO_TRY = 20_000
MOST_MULTIPLICATIONS_TO_TRY = 200_000
IMBALANCE_TO_WEIGH = 10


class Recipe(NamedTuple):
    steps: int
    """About how many to take, if the usual epochs would be fewer."""
    learning_rate: float
    weight_decay: float
    schedule: str = "cosine"


FOR_MAPS = Recipe(1200, 0.003, 0.05, "one_cycle")
FOR_HEADS = Recipe(300, 0.01, 0.1)
FOR_LARGE_TABLES = Recipe(10_000, 0.003, 0.1)
# From what a few noisy rows can bear to what an exact but winding function needs.
FOR_SMALL_TABLES = (
    Recipe(1000, 0.003, 8),
    Recipe(1000, 0.003, 4),
    Recipe(1000, 0.003, 1.5),
    Recipe(3000, 0.005, 0.5),
    Recipe(10_000, 0.005, 0.02),
)


def choose_recipe(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    shape, count = dataset.preprocessing.input_shape, len(dataset.train)
    weigh_classes(draft, dataset)
    if draft.backbone:
        _start_from_backbone(draft, draft.backbone, dataset)
        return
    cost = _choose_network(draft, dataset)
    if len(shape) == 3 and draft.kind.bears_shifts:
        choose_augmentation(draft, min(shape[:2]))
    if len(shape) > 1 or not draft.kind.has_targets:
        draft.training = _settings(FOR_MAPS, count, cost) | draft.training
        reason = "on a one-cycle schedule"
    elif count > MOST_ROWS_TO_TRY:
        draft.training = _settings(FOR_LARGE_TABLES, count, cost) | draft.training
        draft.training["early_stopping"] = {"patience": 10}
        reason = "at most, keeping the best on a validation part"
    else:
        recipe, reason = _small_table_recipe(draft, dataset, cost, backend)
        draft.training = _settings(recipe, count, cost) | draft.training
    draft.explain("training", f"{draft.training['epochs']:,} epochs of AdamW {reason}")


def _start_from_backbone(draft: Draft, backbone: Backbone, dataset: Dataset) -> None:
    """Without augmentation, so that the frozen backbone runs once for each picture."""
    draft.network = {"pretrained": backbone.name, "freeze": True}
    draft.explain(
        "network", f"a new last layer on the pretrained {backbone.name}, which stays frozen"
    )
    draft.training = _settings(FOR_HEADS, len(dataset.train), cost=1) | draft.training
    draft.explain("training", f"{draft.training['epochs']} epochs of AdamW on a cosine schedule")


def _choose_network(draft: Draft, dataset: Dataset) -> int:
    """Give the multiplications that it takes for one sample."""
    preprocessing = dataset.preprocessing
    shape, outputs = preprocessing.input_shape, preprocessing.targets.outputs
    stack, kind = draft.kind.draft_network(shape, outputs, len(dataset.train))
    # A table's width is left to the data: another split can meet other categories.
    is_table_row = len(shape) == 1 and preprocessing.columns
    draft.network = ({} if is_table_row else {"input": list(shape)}) | {"layers": stack.layers}
    draft.explain("network", kind)
    return stack.multiplications


def choose_augmentation(draft: Draft, side: int) -> None:
    """Small shifts alone: no look at the data can tell that a mirror image keeps its label."""
    if padding := side // 14:
        draft.data["augment"] = [{"type": "pad_crop", "padding": padding}]
        draft.explain(
            "augmentation",
            f'shifts of up to {counted(padding, "pixel")}; add {{"type": "flip"}} if a mirror '
            "image keeps its label",
        )


def _small_table_recipe(
    draft: Draft, dataset: Dataset, cost: int, backend: Backend
) -> tuple[Recipe, str]:
    """Start from the middle recipe, and move to a neighbour for as long as that is better."""
    best = len(FOR_SMALL_TABLES) // 2
    if cost > MOST_MULTIPLICATIONS_TO_TRY or not trials.can_cross_validate(dataset):
        return FOR_SMALL_TABLES[best], "on a cosine schedule"

    @cache
    def loss(index: int) -> float:
        training = _settings(FOR_SMALL_TABLES[index], len(dataset.train), cost) | draft.training
        return trials.cross_validate(replace(draft, training=training), dataset, backend)

    for direction in (1, -1):
        while 0 <= best + direction < len(FOR_SMALL_TABLES) and loss(best + direction) < loss(best):
            best += direction
    return FOR_SMALL_TABLES[best], "with the weight decay that cross-validated best"


def batch_size(count: int) -> int:
    return 128 if count >= 8000 else 64 if count >= 2000 else 32 if count >= 100 else 16


def _settings(recipe: Recipe, count: int, cost: int) -> Fields:
    wanted = max(USUAL_EPOCHS, recipe.steps / math.ceil(count / batch_size(count)))
    epochs = min(wanted, MOST_EPOCHS, TRAINING_MULTIPLICATIONS / (cost * count))
    rates = {"learning_rate": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    return {
        "epochs": max(FEWEST_EPOCHS, round(float(f"{epochs:.2g}"))),
        "batch_size": batch_size(count),
        "optimizer": {"type": "adamw", **rates},
        "schedule": recipe.schedule,
    }


def weigh_classes(draft: Draft, dataset: Dataset) -> None:
    """Where one class swamps all others, go half way to balance, which would cost precision."""
    if not draft.kind.has_classes:
        return
    names = dataset.preprocessing.targets.names
    counts = np.bincount(np.asarray(dataset.train.targets), minlength=len(names))
    most, second = np.sort(counts)[[-1, -2]]
    if most >= IMBALANCE_TO_WEIGH * second > 0:
        name, weight = names[counts.argmax()], float(f"{math.sqrt(second / most):.2g}")
        draft.training["loss"] = {"class_weights": {name: weight}}
        draft.explain("loss", f"{name} is {most / counts.sum():.0%} of the data, so counts less")

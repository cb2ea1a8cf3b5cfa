"""The recipe for rows of features."""

from dataclasses import replace
from functools import cache

from cnnctl.backends.base import Backend
from cnnctl.data.loading import Dataset
from cnnctl.init import trials
from cnnctl.init.draft import Draft
from cnnctl.init.recipes import Recipe, choose_network, settings

MOST_ROWS_TO_TRY = 20_000
MOST_MULTIPLICATIONS_TO_TRY = 200_000
FOR_LARGE_TABLES = Recipe(10_000, 0.003, 0.1)
# From what a few noisy rows can bear to what an exact but winding function needs.
FOR_SMALL_TABLES = (
    Recipe(1000, 0.003, 8),
    Recipe(1000, 0.003, 4),
    Recipe(1000, 0.003, 1.5),
    Recipe(3000, 0.005, 0.5),
    Recipe(10_000, 0.005, 0.02),
)


def choose(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    cost, count = choose_network(draft, dataset), len(dataset.train)
    if count > MOST_ROWS_TO_TRY:
        draft.training = settings(FOR_LARGE_TABLES, count, cost) | draft.training
        draft.training["early_stopping"] = {"patience": 10}
        reason = "at most, keeping the best on a validation part"
    else:
        recipe, reason = _small_table_recipe(draft, dataset, cost, backend)
        draft.training = settings(recipe, count, cost) | draft.training
    draft.explain("training", f"{draft.training['epochs']:,} epochs of AdamW {reason}")


def _small_table_recipe(
    draft: Draft, dataset: Dataset, cost: int, backend: Backend
) -> tuple[Recipe, str]:
    """Start from the middle recipe, and move to a neighbour for as long as that is better."""
    best = len(FOR_SMALL_TABLES) // 2
    if cost > MOST_MULTIPLICATIONS_TO_TRY or not trials.can_cross_validate(dataset):
        return FOR_SMALL_TABLES[best], "on a cosine schedule"

    @cache
    def loss(index: int) -> float:
        training = settings(FOR_SMALL_TABLES[index], len(dataset.train), cost) | draft.training
        return trials.cross_validate(replace(draft, training=training), dataset, backend)

    for direction in (1, -1):
        while 0 <= best + direction < len(FOR_SMALL_TABLES) and loss(best + direction) < loss(best):
            best += direction
    return FOR_SMALL_TABLES[best], "with the weight decay that cross-validated best"

"""The recipe for rows of features: a linear model, or hidden layers where they do better."""

from collections.abc import Sequence

from cnnctl.backends.base import Backend
from cnnctl.data.loading import Dataset
from cnnctl.init import trials
from cnnctl.init.contest import (
    ONE_DENSE_LAYER,
    Candidate,
    adopt,
    branch,
    settle,
    with_model,
    with_ridge,
)
from cnnctl.init.draft import Draft
from cnnctl.init.recipes import Recipe, choose_network, settings

MAX_ROWS_TO_TRY = 20_000
MAX_MULTIPLICATIONS_TO_TRY = 200_000
FOR_LARGE_TABLES = Recipe(10_000, 0.003, 0.1)
# From what a few noisy rows can bear to what an exact but winding function needs.
FOR_SMALL_TABLES = (
    Recipe(1000, 0.003, 4),
    Recipe(1000, 0.003, 2),
    Recipe(1000, 0.003, 1.5),
    Recipe(3000, 0.005, 0.5),
    Recipe(10_000, 0.005, 0.02),
)
DROPOUT, DECAY_FOR_DROPOUT = 0.3, 2
"""Rows that are noisy enough for this much decay gain by dropout too."""
LOGISTIC_PENALTIES = (100, 10, 1, 0.1, 0.01)
"""On the squared weights, against the loss summed over the rows."""
LEAD = 1
"""Over the root of the number of rows, the share by which hidden layers must lower the loss."""
LINEAR = "a linear model"


def choose(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    count, (width,) = len(dataset.train), dataset.preprocessing.shape
    cost = choose_network(usual := branch(draft), dataset)
    draft.network = usual.network  # for its input
    if count > MAX_ROWS_TO_TRY:
        how = "at most, keeping the best on a validation part"
        adopt(draft, _hidden_layers(draft, dataset, FOR_LARGE_TABLES, how))
        draft.training["early_stopping"] = {"patience": 10}
    elif cost <= MAX_MULTIPLICATIONS_TO_TRY and trials.can_cross_validate(dataset):
        _try_both(draft, dataset, backend)
    elif width >= count:
        adopt(draft, with_ridge(draft, [], f"{LINEAR}, as there are no more rows than inputs"))
    else:
        middle = FOR_SMALL_TABLES[len(FOR_SMALL_TABLES) // 2]
        adopt(draft, _hidden_layers(draft, dataset, middle, "on a cosine schedule"))


def _try_both(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    linear = [with_ridge(draft, [], LINEAR)]
    if (
        draft.kind.objective.link
    ):  # least squares cannot pick out a class that lies between two others
        linear = [_logistic(draft, dataset, penalty) for penalty in LOGISTIC_PENALTIES]
    how = "with the weight decay that cross-validated best"
    deep = [_hidden_layers(draft, dataset, recipe, how) for recipe in FOR_SMALL_TABLES]
    ladders = {LINEAR: linear, "hidden layers": deep}
    candidates = [_climb(ladder, name, dataset, backend) for name, ladder in ladders.items()]
    settle(draft, candidates, LEAD / len(dataset.train) ** 0.5)
    if draft.kind.objective.link and not dataset.validation:
        # A decay that makes left-out labels likeliest has calibrated the model, at no cost in rows.
        draft.data["validation_rate"] = 0


def _hidden_layers(draft: Draft, dataset: Dataset, recipe: Recipe, how: str) -> Draft:
    draft = branch(draft)
    cost = choose_network(draft, dataset)
    if recipe.weight_decay >= DECAY_FOR_DROPOUT:
        *hidden, last = draft.network["layers"]
        dropout = {"type": "dropout", "rate": DROPOUT}
        draft.network["layers"] = [*(each for layer in hidden for each in (layer, dropout)), last]
    draft.training = settings(recipe, len(dataset.train), cost) | draft.training
    draft.explain("training", f"{draft.training['epochs']:,} epochs of AdamW {how}")
    return draft


def _logistic(draft: Draft, dataset: Dataset, penalty: float) -> Draft:
    count = len(dataset.train)
    recipe = Recipe(1000, 0.03, float(f"{penalty / count:.2g}"))
    training = settings(recipe, count, dataset.preprocessing.shape[0])
    training["optimizer"]["type"] = "adam"  # whose decay is a penalty in the loss
    how = f"{training['epochs']:,} epochs of Adam with the penalty that cross-validated best"
    return with_model(draft, ONE_DENSE_LAYER, training, LINEAR, how)


def _climb(ladder: Sequence[Draft], name: str, dataset: Dataset, backend: Backend) -> Candidate:
    """Start from the middle, and move to a neighbour for as long as that is better."""
    best = start = len(ladder) // 2
    least = trials.cross_validate(ladder[best], dataset, backend)
    for direction in (1, -1):
        while 0 <= best + direction < len(ladder):
            if (loss := trials.cross_validate(ladder[best + direction], dataset, backend)) >= least:
                break
            best, least = best + direction, loss
        if best != start:
            break
    return Candidate(ladder[best], name, least)

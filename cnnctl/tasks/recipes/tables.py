"""How `cnnctl init` chooses among candidate configs for a table: a linear model, or an MLP."""

from collections.abc import Sequence

from cnnctl.tasks.recipes.base import Candidate, Trials, best_candidate
from cnnctl.tasks.recipes.networks import LayerStack, perceptron
from cnnctl.tasks.recipes.settings import (
    Preset,
    rounded,
    solved_by_ridge,
    trained_plainly,
    with_layers,
)

MAX_ROWS_TO_TRY = 20_000
MAX_MULTIPLICATIONS_TO_TRY = 200_000
"""The most that the hidden layers may cost for one row, if they are to be cross-validated."""
FOR_LARGE_TABLES = Preset(10_000, 0.003, 0.1)
FOR_SMALL_TABLES = (
    Preset(1000, 0.003, 4),
    Preset(1000, 0.003, 2),
    Preset(1000, 0.003, 1.5),
    Preset(3000, 0.005, 0.5),
    Preset(10_000, 0.005, 0.02),
)
"""These go from strong regularisation for a few noisy rows to long training for exact data."""
DROPOUT = 0.3
DECAY_FOR_DROPOUT = 2
"""Rows that are noisy enough for this much weight decay gain by dropout too."""
LOGISTIC_PENALTIES = (100, 10, 1, 0.1, 0.01)
"""The L2 penalties that are tried, relative to the loss summed over the rows."""
LINEAR = "a linear model"


def choose(trials: Trials, base: Candidate, is_regression: bool) -> Candidate:
    """Cross-validate both kinds of model if the table is small enough, and else go by its size."""
    count = len(base.dataset.train)
    if count > MAX_ROWS_TO_TRY:
        large = _hidden_layers(base, FOR_LARGE_TABLES)
        how = f"up to {large.reasons['training']}, keeping the best on a validation part"
        return large.updated(
            training={"early_stopping": {"patience": 10}}, reasons={"training": how}
        )
    if _stack(base).multiplications <= MAX_MULTIPLICATIONS_TO_TRY and base.can_cross_validate:
        return _try_both(trials, base, is_regression)
    if base.shape[0] >= count:
        return solved_by_ridge(base, [], f"{LINEAR}, as there are no more rows than inputs")
    return _hidden_layers(base, FOR_SMALL_TABLES[len(FOR_SMALL_TABLES) // 2])


def _try_both(trials: Trials, base: Candidate, is_regression: bool) -> Candidate:
    """Tune a linear model and one with hidden layers by cross-validation, and pick the better."""
    if is_regression:
        linear = [solved_by_ridge(base, [], LINEAR)]
    else:  # Least squares cannot pick out a class that lies between two others.
        linear = [_logistic_regression(base, penalty) for penalty in LOGISTIC_PENALTIES]
    deep = [_hidden_layers(base, preset) for preset in FOR_SMALL_TABLES]
    losses = {LINEAR: _hill_climb(trials, linear), "hidden layers": _hill_climb(trials, deep)}
    chosen = best_candidate(trials, losses, lead=len(base.dataset.train) ** -0.5)
    if is_regression or base.dataset.validation:
        return chosen
    # Choosing the decay by left-out loss has calibrated the model, so no rows are set aside.
    return chosen.updated(data={"validation_rate": 0})


def _stack(base: Candidate, dropout: float = 0) -> LayerStack:
    outputs = base.dataset.preprocessing.targets.outputs
    return perceptron(base.shape, outputs, len(base.dataset.train), dropout)


def _hidden_layers(base: Candidate, preset: Preset) -> Candidate:
    dropout = DROPOUT if preset.weight_decay >= DECAY_FOR_DROPOUT else 0
    return trained_plainly(base, _stack(base, dropout), preset=preset)


def _logistic_regression(base: Candidate, penalty: float) -> Candidate:
    """Return a single dense layer that Adam trains with this L2 penalty."""
    count = len(base.dataset.train)
    training = Preset(1000, 0.03, rounded(penalty / count)).training(count, base.shape[0])
    training["optimizer"]["type"] = "adam"  # Adam's decay is a penalty in the loss.
    how = f"{training['epochs']:,} epochs of Adam with the penalty that cross-validated best"
    candidate = with_layers(base, [{"type": "dense"}], LINEAR)
    return candidate.updated(training=training, reasons={"training": how})


def _hill_climb(trials: Trials, candidates: Sequence[Candidate]) -> tuple[Candidate, float]:
    """Start at the middle candidate, and move to a neighbour for as long as the loss falls."""
    best = start = len(candidates) // 2
    best_loss = trials.cross_validate(candidates[best])["loss"]
    for direction in (1, -1):
        while 0 <= best + direction < len(candidates):
            loss = trials.cross_validate(candidates[best + direction])["loss"]
            if loss >= best_loss:
                break
            best += direction
            best_loss = loss
        if best != start:
            break
    return candidates[best], best_loss

"""How `cnnctl init` chooses among candidate configs for signals, such as time series.

Unless another is clearly better it takes ROCKET (Dempster et al., 2020), which is thousands of
random convolutions under a ridge regression.
"""

from dataclasses import replace

from cnnctl.metrics.scores import Scores
from cnnctl.network.layers.random_convolutions import KERNEL_LENGTH
from cnnctl.tasks.recipes.base import Candidate, Trials, best_candidate
from cnnctl.tasks.recipes.networks import signal_network
from cnnctl.tasks.recipes.settings import rounded, solved_by_ridge, trained_plainly

MAX_SIGNALS_TO_SOLVE = 5000
MIN_FEATURES = 1000
USUAL_FEATURES = 10_000
MAX_WEIGHTS = 1e7
MAX_RESPONSES = 1e8
"""The most values that the random convolutions may give for one signal, before pooling."""
TRIAL_BUDGETS = {"quick": 5e10, "normal": 3e11, "best": 3e12}
"""The multiplications that the forward passes of one trial may take."""
MIN_FOR_NETWORK = 100
ACCURATE_ENOUGH = 0.98
LEAD = 3
"""Another model must lower the loss by this share, divided by the root of the sample count."""


def choose(trials: Trials, base: Candidate, is_regression: bool) -> Candidate:
    """Compare random convolutions with a linear model and with learnt convolutions."""
    count = len(base.dataset.train)
    stack = signal_network(base.shape, base.dataset.preprocessing.targets.outputs, is_regression)
    features = _affordable_features(trials, base)
    if count > MAX_SIGNALS_TO_SOLVE or features < MIN_FEATURES:
        trials.explain("tried", "nothing else: the set is too large for random convolutions")
        return trained_plainly(base, stack, trials.effort)
    scores = trials.leave_one_out(_rocket(base, features))
    if (rule := base.dataset.preprocessing.series) and rule.were_unequal:
        base, scores = _stretch_or_pad(trials, base, features, scores)
    losses = {"random convolutions": (_rocket(base, features), scores["loss"])}
    if scores.get("accuracy", 0) < ACCURATE_ENOUGH and base.can_cross_validate:
        # Unlike random convolutions, these two see where a thing lies and how large it is.
        linear = solved_by_ridge(base, [], "a linear model")
        losses["a linear model"] = linear, trials.leave_one_out(linear)["loss"]
        network = trained_plainly(base, stack, trials.effort)
        passes = network.training["epochs"] * count * len(trials.folds(base))
        is_affordable = passes * stack.multiplications <= TRIAL_BUDGETS[trials.effort]
        if count >= MIN_FOR_NETWORK and is_affordable:
            losses["learnt convolutions"] = network, trials.cross_validate(network)["loss"]
    return best_candidate(trials, losses, lead=LEAD / count**0.5)


def _rocket(base: Candidate, features: int) -> Candidate:
    layer = {"type": "random_convolutions", "features": features}
    return solved_by_ridge(base, [layer], f"{features:,} random convolutions, then a dense layer")


def _affordable_features(trials: Trials, base: Candidate) -> int:
    """Return the usual number of features, or fewer if signals are long or have many channels."""
    length, channels = base.shape
    # With no backward pass, they can take three times the forward passes of a trial.
    affordable = 3 * TRIAL_BUDGETS[trials.effort] / (len(base.dataset.train) * length)
    weights = min(affordable, MAX_WEIGHTS)
    return round(
        rounded(min(USUAL_FEATURES, weights / (KERNEL_LENGTH * channels), MAX_RESPONSES / length))
    )


def _stretch_or_pad(
    trials: Trials, base: Candidate, features: int, stretched: Scores
) -> tuple[Candidate, Scores]:
    """Choose how series of unequal lengths become equal, given the scores of stretching them.

    Stretching suits one thing done at various speeds, and padding suits things whose pace matters.
    """
    data = base.data | {"lengths": "pad"}
    padding = replace(base, data=data, dataset=trials.load(base.shape, data=data))
    padded = trials.leave_one_out(_rocket(padding, features))
    losses = f"error {stretched['loss']:.3g} if stretched, {padded['loss']:.3g} if padded"
    if padded["loss"] < stretched["loss"]:
        trials.explain("lengths", f"pad the short series ({losses})")
        return padding, padded
    trials.explain("lengths", f"stretch the short series ({losses})")
    return base.updated(data={"lengths": "stretch"}), stretched

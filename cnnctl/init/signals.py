"""The recipe for signals: random convolutions under a ridge head, unless there are very many."""

import math

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Shape
from cnnctl.data.loading import Dataset
from cnnctl.init import trials
from cnnctl.init.contest import Candidate, branch, settle, with_ridge
from cnnctl.init.draft import Draft
from cnnctl.init.recipes import choose_network, train_plainly
from cnnctl.metrics.scores import Scores
from cnnctl.network.layers.random_convolutions import TAPS

MAX_SIGNALS_TO_SOLVE = 5000
MIN_FEATURES, USUAL_FEATURES = 1000, 10_000
MAX_WEIGHTS, MAX_RESPONSES = 1e7, 1e8
MULTIPLICATIONS = {"quick": 5e10, "normal": 3e11, "best": 3e12}
"""What the forward passes of one trial may cost."""
MIN_FOR_NETWORK = 100
ACCURATE_ENOUGH = 0.98
LEAD = 3
"""Over the root of the number of signals, the share by which another model must lower the loss."""


def choose(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    count, features = len(dataset.train), _features(draft, dataset)
    if count > MAX_SIGNALS_TO_SOLVE or features < MIN_FEATURES:
        train_plainly(draft, dataset)
        draft.explain("tried", "nothing else: the set is too large for random convolutions")
        return
    shape = dataset.preprocessing.input_shape
    draft.network = {"input": list(shape)}
    layer = {"type": "random_convolutions", "features": features}
    random = with_ridge(draft, [layer], f"{features:,} random convolutions, then a dense layer")
    scores = trials.leave_out(random, dataset, backend)
    if (rule := dataset.preprocessing.series) and rule.were_unequal:
        dataset, scores = _choose_lengths(draft, random, scores, shape, backend)
    candidates = [Candidate(random, "random convolutions", scores["loss"])]
    if scores.get("accuracy", 0) < ACCURATE_ENOUGH and trials.can_cross_validate(dataset):
        candidates += _rivals(draft, dataset, backend)
    settle(draft, candidates, LEAD / count**0.5)


def _features(draft: Draft, dataset: Dataset) -> int:
    """As many as usual, or fewer where the signals are long or have many channels."""
    length, channels = dataset.preprocessing.shape
    affordable = 3 * MULTIPLICATIONS[draft.effort] / (len(dataset.train) * length)
    weights = min(affordable, MAX_WEIGHTS)
    features = min(USUAL_FEATURES, weights / (TAPS * channels), MAX_RESPONSES / length)
    return round(float(f"{features:.2g}"))


def _choose_lengths(
    draft: Draft, random: Draft, stretched: Scores, shape: Shape, backend: Backend
) -> tuple[Dataset, Scores]:
    """Stretching suits one thing done at various speeds, and padding one whose pace tells."""
    random.data["lengths"] = "pad"
    padded = trials.leave_out(random, random.reload(shape), backend)
    lengths, scores = (
        ("pad", padded) if padded["loss"] < stretched["loss"] else ("stretch", stretched)
    )
    draft.data["lengths"] = random.data["lengths"] = lengths
    losses = f"left-out loss {stretched['loss']:.3g} if stretched, {padded['loss']:.3g} if padded"
    draft.explain("lengths", f"{lengths} the short series ({losses})")
    return draft.reload(shape), scores


def _rivals(draft: Draft, dataset: Dataset, backend: Backend) -> list[Candidate]:
    """Models that see where a thing lies and how large it is, as far as time allows."""
    linear, network = with_ridge(draft, [], "a linear model"), branch(draft)
    rivals = [
        Candidate(linear, "a linear model", trials.leave_out(linear, dataset, backend)["loss"])
    ]
    train_plainly(network, dataset)
    count = len(dataset.train)
    folds = min(trials.FOLDS, math.ceil(trials.FOLDS * trials.ENOUGH_SCORED / count))
    cost = choose_network(branch(draft), dataset) * network.training["epochs"] * count * folds
    if count >= MIN_FOR_NETWORK and cost <= MULTIPLICATIONS[draft.effort]:
        loss = trials.cross_validate(network, dataset, backend)
        rivals.append(Candidate(network, "learnt convolutions", loss))
    return rivals

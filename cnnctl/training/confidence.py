"""Making probabilities mean what they say, from raw scores of samples that were not trained on."""

from collections.abc import Callable

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.network.objective import Link

LOG_SCALE_RANGE = 6.0
OFFSET_RANGE = 500.0
HALVINGS = 20


def as_columns(targets: Array, outputs: int) -> Array:
    """A column for each output, which for classes holds 0 and 1."""
    return targets if targets.ndim > 1 else np.float32(1) * (targets[:, None] == np.arange(outputs))


def probabilities(scores: Array, link: Link) -> Array:
    if link == "sigmoid":
        return np.asarray(0.5 + 0.5 * np.tanh(scores / 2))
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def likeliest_scaling(
    scores: Array, targets: Array, link: Link, with_offsets: bool = False
) -> tuple[float, Array]:
    """The factor for all scores, and the offset of each, that make the targets likeliest.

    Offsets change decisions, and are for a sigmoid alone.
    """
    # One sample's worth of doubt, or scores without a mistake would grow without end.
    doubt, even = 1 / (len(scores) + 1), 0.5 if link == "sigmoid" else 1 / scores.shape[1]
    wanted = (1 - doubt) * as_columns(targets, scores.shape[1]) + doubt * even
    scores = scores.astype(np.float64)

    def excess(scale: Array, offsets: Array) -> Array:
        return np.asarray(probabilities(scale * scores + offsets, link) - wanted)

    def offsets_at(scale: Array) -> Array:
        if not with_offsets:
            return np.zeros(scores.shape[1])
        return _root(lambda offsets: excess(scale, offsets).sum(axis=0), OFFSET_RANGE)

    def slope(log_scale: Array) -> Array:
        scale = np.exp(log_scale)
        return np.asarray((excess(scale, offsets_at(scale)) * scores).sum())

    scale = np.exp(_root(slope, LOG_SCALE_RANGE))
    return float(scale), offsets_at(scale)


def _root(rising: Callable[[Array], Array], reach: float) -> Array:
    """Where each value of a rising function is 0, within `reach` of 0."""
    middle = np.zeros(())
    for halving in range(1, HALVINGS + 1):
        middle = middle - np.sign(rising(middle)) * reach / 2**halving
    return middle

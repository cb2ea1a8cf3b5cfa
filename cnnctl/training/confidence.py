"""Making probabilities mean what they say, from raw scores of samples that were not trained on."""

from collections.abc import Callable, Iterator

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.ranks import Ranks
from cnnctl.inference.spec import Model
from cnnctl.network.graph import Node
from cnnctl.network.network import Network, Weights
from cnnctl.network.objective import Link, without_link
from cnnctl.training.frozen import outputs_of
from cnnctl.training.plan import Plan

MIN_TO_CALIBRATE = 20
LOG_SCALE_RANGE = 6.0
OFFSET_RANGE = 500.0
HALVINGS = 20
VALUES_AT_ONCE = 2**17
"""Scores are taken in batches, since those of many classes would fill the memory."""
SCALED = ("dense", "conv", "batch_norm", "layer_norm", "scale")
"""Layers whose output grows as their weight and bias do."""
PASSING = ("dropout", "flatten", "relu", "leaky_relu")
"""With the pools, layers whose output grows as their input does."""


def is_calibrated(plan: Plan) -> bool:
    """Whether gradient training ends by calibrating."""
    return bool(
        plan.training.calibrate
        and plan.spec.objective.link
        and not plan.pictures
        and len(plan.validation or ()) >= MIN_TO_CALIBRATE
        and _scaled_node(plan)
    )


def calibrated(weights: Weights, plan: Plan, backend: Backend, ranks: Ranks) -> Model:
    """With the last layer scaled to suit the validation part, which changes no ranking."""
    if not is_calibrated(plan):
        return Model(plan.spec, weights)
    network, link, part = plan.spec.network, plan.spec.objective.link, plan.validation
    node = _scaled_node(plan)
    assert link and part and node
    raw = Network(without_link(network, link))
    scores = outputs_of(raw, weights, plan.spec, part, backend, ranks)
    scale, _ = likeliest_scaling(scores.reshape(len(part), -1), np.asarray(part.targets), link)
    arrays = network.name_arrays(weights)
    for name in {"weight", "bias"} & set(node.parameters):
        arrays[f"{node.path}.{name}"] = scale * arrays[f"{node.path}.{name}"]
    return Model(plan.spec, network.flatten(arrays))


def _scaled_node(plan: Plan) -> Node | None:
    """The node whose weights scale all raw scores, if one does."""
    for node in reversed(without_link(plan.spec.network, plan.spec.objective.link)):
        kind = node.layer.type
        if len(node.inputs) > 1 or not (kind in PASSING or kind.endswith("pool")):
            return node if kind in SCALED and node.parameters else None
    return None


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
    step = max(1, VALUES_AT_ONCE // scores.shape[1])

    def batches(scale: Array, offsets: Array) -> Iterator[tuple[Array, Array]]:
        """Each batch's scores, and by how much its probabilities exceed its targets."""
        for start in range(0, len(scores), step):
            batch = scores[start : start + step].astype(np.float64)
            wanted = (1 - doubt) * as_columns(targets[start : start + step], scores.shape[1])
            yield batch, probabilities(scale * batch + offsets, link) - (wanted + doubt * even)

    def offsets_at(scale: Array) -> Array:
        def total_excess(offsets: Array) -> Array:
            return np.asarray(sum(excess.sum(axis=0) for _, excess in batches(scale, offsets)))

        return _root(total_excess, OFFSET_RANGE) if with_offsets else np.zeros(scores.shape[1])

    def slope(log_scale: Array) -> Array:
        scale = np.exp(log_scale)
        pairs = batches(scale, offsets_at(scale))
        return np.asarray(sum((excess * batch).sum() for batch, excess in pairs))

    scale = np.exp(_root(slope, LOG_SCALE_RANGE))
    return float(scale), offsets_at(scale)


def _root(rising: Callable[[Array], Array], reach: float) -> Array:
    """Where each value of a rising function is 0, within `reach` of 0."""
    middle = np.zeros(())
    for halving in range(1, HALVINGS + 1):
        middle = middle - np.sign(rising(middle)) * reach / 2**halving
    return middle

"""Fits the temperature and the threshold on the validation split. Scores here are logits."""

from collections.abc import Callable, Iterator

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model
from cnnctl.metrics.threshold import ThresholdGoal
from cnnctl.network.graph import Node
from cnnctl.network.network import Network
from cnnctl.network.objective import Link, without_link
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan

MIN_TO_CALIBRATE = 20
LOG_SCALE_RANGE = 6.0
OFFSET_RANGE = 500.0
"""The logarithm of the factor, and each offset, are searched for within these distances of 0."""
BISECTION_STEPS = 20
VALUES_AT_ONCE = 2**17
"""Scores are taken in batches, since those of many classes would fill the memory."""


def with_found_threshold(model: Model, plan: Plan, context: Context) -> Model:
    """Return the model with the threshold that meets the config's goal, if the config has one."""
    if not (isinstance(goal := plan.training.threshold, ThresholdGoal) and plan.validation):
        return model
    evaluator = plan.evaluator(model, context)
    threshold = evaluator.metrics.find_threshold(goal, evaluator.measure(plan.validation))
    return model.with_threshold(threshold)


def can_calibrate(plan: Plan) -> bool:
    """Return whether `temperature_scaled` applies to this model, its settings and its data."""
    validation = plan.validation
    if not validation or len(validation) < MIN_TO_CALIBRATE or validation.targets.labels is None:
        return False
    return bool(plan.training.calibrate and plan.spec.objective.link and _scaled_node(plan))


def temperature_scaled(model: Model, plan: Plan, context: Context) -> Model:
    """Calibrate by temperature scaling (Guo et al., 2017), which changes no ranking.

    The factor is folded into the weights of the last layer.
    """
    network, link, validation = plan.spec.network, plan.spec.objective.link, plan.validation
    if not (can_calibrate(plan) and link and validation and (node := _scaled_node(plan))):
        return model
    raw = model.subnetwork(Network(without_link(network, link)))
    scores = ForwardPass(raw, context.backend).collect(validation, context.ranks)
    scale, _ = likeliest_scaling(scores, validation.targets.values, link)
    arrays = network.name_arrays(model.weights)
    for name in {"weight", "bias"} & set(node.parameters):
        arrays[f"{node.path}.{name}"] = scale * arrays[f"{node.path}.{name}"]
    return Model(model.spec, network.flatten(arrays))


def _scaled_node(plan: Plan) -> Node | None:
    """Return the node whose weights scale all raw scores, if there is one."""
    for node in reversed(without_link(plan.spec.network, plan.spec.objective.link)):
        if len(node.inputs) > 1 or not node.layer.scales_with_input:
            return node if node.layer.scales_with_parameters and node.parameters else None
    return None


def as_columns(targets: Array, outputs: int) -> Array:
    """Return targets with a column for each output. Class indices become one-hot rows."""
    return targets if targets.ndim > 1 else np.float32(1) * (targets[:, None] == np.arange(outputs))


def probabilities(scores: Array, link: Link) -> Array:
    """Turn logits into probabilities by the link function, a softmax or a sigmoid."""
    if link == "sigmoid":
        return np.asarray(0.5 + 0.5 * np.tanh(scores / 2))
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def likeliest_scaling(
    scores: Array, targets: Array, link: Link, with_offsets: bool = False
) -> tuple[float, Array]:
    """Return the factor for all scores, and each one's offset, that make the targets likeliest.

    Offsets change decisions, and are for a sigmoid alone.
    """
    # The targets are smoothed by one sample's worth, or faultless scores would grow without end.
    smoothing = 1 / (len(scores) + 1)
    even = 0.5 if link == "sigmoid" else 1 / scores.shape[1]
    step = max(1, VALUES_AT_ONCE // scores.shape[1])

    def batches(scale: Array, offsets: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each batch's scores, and by how much its probabilities exceed its targets."""
        for start in range(0, len(scores), step):
            batch = scores[start : start + step].astype(np.float64)
            wanted = (1 - smoothing) * as_columns(targets[start : start + step], scores.shape[1])
            yield batch, probabilities(scale * batch + offsets, link) - (wanted + smoothing * even)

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
    """Find by bisection where each value of a rising function is 0, within `reach` of 0."""
    middle = np.zeros(())
    for halving in range(1, BISECTION_STEPS + 1):
        middle = middle - np.sign(rising(middle)) * reach / 2**halving
    return middle

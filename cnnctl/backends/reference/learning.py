"""Losses and optimizer steps in NumPy. `call` holds an operation's arrays and settings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnnctl.backends.reference.batches import partners
from cnnctl.backends.reference.pointwise import log_softmax, probabilities, sigmoid
from cnnctl.core.arrays import Array
from cnnctl.program.primitives import QUINTIC
from cnnctl.program.program import Step

# A loss returns its outputs, the terms that sum to each sample's loss, and their gradient.
Terms = tuple[Array, Array, Array]


def _cross_entropy(call: Any, target: Array) -> Terms:
    target = target * (1 - call.smoothing) + call.smoothing / target.shape[1]
    output = probabilities(call.input)
    return output, -target * log_softmax(call.input), output - target


def _binary_cross_entropy(call: Any, target: Array) -> Terms:
    target = target * (1 - call.smoothing) + call.smoothing / 2
    positive = target if call.weight is None else target * call.weight
    output, size = sigmoid(call.input), target.shape[1]
    terms = positive * np.logaddexp(0, -call.input) + (1 - target) * np.logaddexp(0, call.input)
    return output, terms / size, (positive * (output - 1) + (1 - target) * output) / size


def _squared_error(call: Any, target: Array) -> Terms:
    error = call.input - target
    return call.input, error**2 / 2, error


def _mean_squared_error(call: Any, target: Array) -> Terms:
    error, size = call.input - target, target.shape[1]
    return call.input, error**2 / size, 2 * error / size


def _huber(call: Any, target: Array) -> Terms:
    error, size = call.input - target, target.shape[1]
    clipped = error.clip(-call.delta, call.delta)
    return call.input, clipped * (error - clipped / 2) / size, clipped / size


LOSSES: dict[str, Callable[[Any, Array], Terms]] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "squared_error": _squared_error,
    "mean_squared_error": _mean_squared_error,
    "huber": _huber,
}


def loss(call: Any, step: Step) -> None:
    """Compute a `Loss`: blend the targets of mixed samples, weigh the samples, and average."""
    target, weight = call.target, np.ones_like(call.losses)
    if call.labels is not None:
        target = (call.labels == np.arange(call.input.shape[1])).astype(call.input.dtype)
        if call.weight is not None:
            weight = call.weight[call.labels]
    if call.mixing is not None:
        others, share = partners(call.mixing), call.mixing[:, 6:]
        own, weight = share * weight, share * weight + (1 - share) * weight[others]
        share = np.where(weight > 0, own / weight, 1)
        target = share * target + (1 - share) * target[others]
    call.output[...], terms, gradient = LOSSES[call.kind](call, target)
    count = step.global_rows or max(step.rows, 1)
    call.losses[...] = weight * terms.sum(axis=1, keepdims=True)
    call.mean[...] = call.losses.sum(dtype=np.float64) / count
    if call.gradient is not None:
        call.gradient[...] = weight * gradient / count


def clip_factor(call: Any, step: Step) -> None:
    """Compute the factor that scales the gradient's norm down to `limit`, or else 1."""
    norm = np.sqrt(np.square(call.input, dtype=np.float64).sum())
    call.output[...] = np.minimum(1, call.limit / (norm + 1e-6))


def orthogonalize(call: Any, step: Step) -> None:
    """Compute Muon's direction by the Newton-Schulz iteration, after Nesterov momentum."""
    change = call.input if call.scale is None else call.input * call.scale
    if call.first is not None:
        call.first[...] = call.momentum * call.first + change
        change = change + call.momentum * call.first
    matrix = change.reshape(-1, call.channels) / (np.linalg.norm(change) + 1e-7)
    a, b, c = QUINTIC
    # The result is the same for the transpose, whose square may be smaller.
    wide = len(matrix) < call.channels
    matrix = matrix.T if wide else matrix
    for _ in range(call.iterations):
        square = matrix.T @ matrix
        matrix = a * matrix + matrix @ (b * square + c * square @ square)
    call.output[...] = (matrix.T if wide else matrix).ravel()


def update(call: Any, step: Step) -> None:
    """Take an optimizer step, and update any moving average of the weights."""
    _move_weight(call, step)
    if call.average is not None:
        share = (1 - call.average_decay) / (1 - call.average_decay ** (step.number + 1))
        call.average += share * (call.weight - call.average)


def _move_weight(call: Any, step: Step) -> None:
    """Take one step of SGD, Adam or RMSProp. `first` and `second` are the gradient's moments."""
    rate = step.learning_rate * call.rate_scale
    change = call.gradient if call.scale is None else call.gradient * call.scale
    if call.decoupled:
        call.weight *= 1 - rate * call.weight_decay
    else:
        change = change + call.weight_decay * call.weight
    if call.rule != "sgd":
        call.second += (1 - call.square_decay) * (change**2 - call.second)
    if call.rule == "adam":
        call.first += (1 - call.momentum) * (change - call.first)
        mean = call.first / (1 - call.momentum ** (step.number + 1))
        square = call.second / (1 - call.square_decay ** (step.number + 1))
        call.weight -= rate * mean / (np.sqrt(square) + call.epsilon)
        return
    if call.rule == "rmsprop":
        change = change / (np.sqrt(call.second) + call.epsilon)
    if call.first is not None:
        call.first[...] = call.momentum * call.first + change
        change = change + call.momentum * call.first if call.nesterov else call.first
    call.weight -= rate * change

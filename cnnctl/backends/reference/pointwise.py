"""Activations and other per-pixel operations in NumPy. `call` holds an operation's operands."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import random_bits
from cnnctl.program.program import Step


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def normal_cdf(x: Array) -> Array:
    values: Array = np.fromiter(map(math.erfc, (x * -math.sqrt(0.5)).flat), x.dtype, x.size) / 2
    return values.reshape(x.shape)


ACTIVATIONS: dict[str, Callable[[Array, float], Array]] = {
    "identity": lambda x, slope: x,
    "relu": lambda x, slope: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "relu6": lambda x, slope: np.clip(x, 0, 6),
    "sigmoid": lambda x, slope: sigmoid(x),
    "tanh": lambda x, slope: np.tanh(x),
    "gelu": lambda x, slope: x * normal_cdf(x),
    "silu": lambda x, slope: x * sigmoid(x),
    "hard_swish": lambda x, slope: x * np.clip(x + 3, 0, 6) / 6,
    "hard_sigmoid": lambda x, slope: np.clip(x + 3, 0, 6) / 6,
}

# Derivatives take the output y where that is enough, so that the input x need not be kept.
DERIVATIVES: dict[str, Callable[[Array, float], Array]] = {
    "relu": lambda y, slope: y > 0,
    "leaky_relu": lambda y, slope: np.where(y > 0, 1, slope),
    "relu6": lambda y, slope: (y > 0) & (y < 6),
    "sigmoid": lambda y, slope: y * (1 - y),
    "tanh": lambda y, slope: 1 - y * y,
    "gelu": lambda x, slope: normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "silu": lambda x, slope: sigmoid(x) * (1 + x * sigmoid(-x)),
    "hard_swish": lambda x, slope: np.where(abs(x) < 3, x / 3 + 0.5, x > 0),
    "hard_sigmoid": lambda y, slope: ((y > 0) & (y < 1)) / 6,
}


def epilogue(call: Any, value: Array) -> None:
    """Apply an operation's fused steps: an addition, an activation, and per-channel sums."""
    value = value.reshape(call.output.shape)
    if call.addend is not None:
        value = value + call.addend
    if call.saved is None:
        call.output[...] = ACTIVATIONS[call.activation](value, call.slope)
    else:
        call.output[...] = value * DERIVATIVES[call.activation](call.saved, call.slope)
    if call.total is not None:
        _take_sums(call, call.output)


def sums(call: Any, step: Step) -> None:
    _take_sums(call, call.input)


def _take_sums(call: Any, values: Array) -> None:
    """Write each channel's total, and its sum of products with the centred `partner`."""
    partner = values if call.partner is None else call.partner
    values, partner = values.reshape(-1, call.channels), partner.reshape(-1, call.channels)
    call.total[...] = values.sum(axis=0, dtype=np.float64)
    if call.covariance is not None:
        mean = partner.sum(axis=0, dtype=np.float64) / max(len(partner), 1)
        call.covariance[...] = (values * (partner - mean)).sum(axis=0)


def scale_and_shift(call: Any, values: Array) -> Array:
    """Apply a primitive's `scale` and `shift`, where it has them, along the last axis."""
    if call.scale is not None:
        values = values * call.scale
    return values if call.shift is None else np.asarray(values + call.shift)


def pointwise(call: Any, step: Step) -> Array:
    return scale_and_shift(call, call.input.reshape(-1, call.channels))


def multiply(call: Any, step: Step) -> Array:
    values, factors = (
        each.reshape(len(each), each.shape[1] // call.channels, call.channels)
        for each in (call.input, call.second)
    )
    return np.asarray(values * factors)


def join(call: Any, step: Step) -> Array:
    rest = call.second.reshape(-1, call.channels - call.input_channels)
    return np.hstack([call.input.reshape(-1, call.input_channels), rest])


def slice(call: Any, step: Step) -> Array:
    values: Array = call.input.reshape(-1, call.input_channels)
    return values[:, call.first_channel : call.first_channel + call.channels]


def dropout(call: Any, step: Step) -> Array:
    values: Array = call.input.ravel()
    first = step.position * call.input.shape[1]
    bits = random_bits(call.key, step.number, np.arange(first, first + values.size))
    return np.asarray(values * (bits >= int(call.rate * 2**32)) / (1 - call.rate))


def probabilities(logits: Array) -> Array:
    """Return the softmax over the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def softmax(call: Any, step: Step) -> None:
    """Compute a softmax or, given its `saved` output, its backward pass."""
    values = call.input.reshape(-1, call.channels)
    if call.saved is None:
        result = probabilities(values)
    else:
        saved = call.saved.reshape(values.shape)
        result = saved * (values - (values * saved).sum(axis=-1, keepdims=True))
    call.output[...] = result.reshape(call.output.shape)

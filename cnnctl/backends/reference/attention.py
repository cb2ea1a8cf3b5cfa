"""Multi-head self-attention and its gradient in NumPy. `call` holds an operation's operands."""

from typing import Any

import numpy as np

from cnnctl.backends.reference.pointwise import probabilities
from cnnctl.core.arrays import Array
from cnnctl.program.program import Step


def _split(values: Array, parts: int, heads: int, channels: int) -> Array:
    """Rearrange rows of [tokens, parts, channels] as [parts, rows, heads, tokens, head size]."""
    tokens = values.shape[1] // (parts * channels)
    shape = (len(values), tokens, parts, heads, channels // heads)
    return values.reshape(shape).transpose(2, 0, 3, 1, 4)


def _attention_weights(queries: Array, keys: Array) -> Array:
    return probabilities(queries @ keys.swapaxes(2, 3) * keys.shape[3] ** -0.5)


def attention(call: Any, step: Step) -> Array:
    queries, keys, values = _split(call.input, 3, call.heads, call.channels)
    return np.asarray(_attention_weights(queries, keys) @ values).swapaxes(1, 2)


def attention_back(call: Any, step: Step) -> Array:
    """Return the gradient of the joined queries, keys and values."""
    queries, keys, values = _split(call.source, 3, call.heads, call.channels // 3)
    (gradient,) = _split(call.input, 1, call.heads, call.channels // 3)
    weights, to_weights = _attention_weights(queries, keys), gradient @ values.swapaxes(2, 3)
    to_scores = weights * (to_weights - (weights * to_weights).sum(axis=3, keepdims=True))
    to_scores *= keys.shape[3] ** -0.5
    parts = to_scores @ keys, to_scores.swapaxes(2, 3) @ queries, weights.swapaxes(2, 3) @ gradient
    return np.stack(parts).transpose(1, 3, 0, 2, 4)

"""Multi-head self-attention and its gradient in NumPy. `call` holds an operation's operands."""

from typing import Any

import numpy as np

from cnnctl.backends.reference.int8 import PATCH_LEVELS, rounded_patches, rounded_weight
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


def _attention_in_int8(queries: Array, keys: Array, values: Array) -> Array:
    """Attend with one head. Keys and attention weights are rounded as a layer's inputs are."""
    scores = (rounded_patches(keys) @ rounded_weight(queries.T)).T * keys.shape[1] ** -0.5
    # The running sum is rounded, so that the many weights below half a step still count.
    sums = np.cumsum(PATCH_LEVELS * np.exp(scores - scores.max(axis=1, keepdims=True)), axis=1)
    return np.asarray(np.diff(np.rint(sums), prepend=0) @ rounded_weight(values) / sums[:, -1:])


def attention(call: Any, step: Step) -> Array:
    queries, keys, values = _split(call.input, 3, call.heads, call.channels)
    if call.int8:
        each_head = np.vectorize(
            _attention_in_int8, [values.dtype], signature="(t,d),(t,d),(t,d)->(t,d)"
        )
        return np.asarray(each_head(queries, keys, values) if len(keys) else keys).swapaxes(1, 2)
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

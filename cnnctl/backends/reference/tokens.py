"""Attention among the tokens of each row."""

from typing import Any

import numpy as np

from cnnctl.backends.reference.pointwise import probabilities
from cnnctl.core.arrays import Array
from cnnctl.program.program import Step


def _split(values: Array, parts: int, heads: int, channels: int) -> Array:
    """Rows of [tokens, parts, channels] as [parts, rows, heads, tokens, channels / heads]."""
    tokens = values.shape[1] // (parts * channels)
    shape = (len(values), tokens, parts, heads, channels // heads)
    return values.reshape(shape).transpose(2, 0, 3, 1, 4)


def _shares(queries: Array, keys: Array) -> Array:
    return probabilities(queries @ keys.swapaxes(2, 3) * keys.shape[3] ** -0.5)


def attention(call: Any, step: Step) -> Array:
    queries, keys, values = _split(call.input, 3, call.heads, call.channels)
    return np.asarray(_shares(queries, keys) @ values).swapaxes(1, 2)


def attention_back(call: Any, step: Step) -> Array:
    queries, keys, values = _split(call.source, 3, call.heads, call.channels // 3)
    (gradient,) = _split(call.input, 1, call.heads, call.channels // 3)
    shares, to_shares = _shares(queries, keys), gradient @ values.swapaxes(2, 3)
    to_scores = shares * (to_shares - (shares * to_shares).sum(axis=3, keepdims=True))
    to_scores *= keys.shape[3] ** -0.5
    parts = to_scores @ keys, to_scores.swapaxes(2, 3) @ queries, shares.swapaxes(2, 3) @ gradient
    return np.stack(parts).transpose(1, 3, 0, 2, 4)

"""Batch and layer normalisation in NumPy. `call` holds an operation's arrays and settings."""

from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.program.program import Step


def norm_coefficients(call: Any, step: Step) -> None:
    """Turn batch norm into a scale and a shift, and update its running statistics."""
    mean, variance = call.running_mean, call.running_var
    count = step.rows * call.pixels
    if call.total is not None and count > 0:
        mean, variance = call.total / count, np.maximum(call.covariance, 0) / count
        if count > 1:
            momentum = call.momentum or 1 / (step.number + 1)
            call.running_mean += momentum * (mean - call.running_mean)
            call.running_var += momentum * (variance * count / (count - 1) - call.running_var)
    call.scale[...] = call.weight / np.sqrt(variance + call.epsilon)
    call.shift[...] = call.bias - mean * call.scale


def norm_back(call: Any, step: Step) -> Array:
    """Return the gradient of a batch norm's input, and write that of its weight."""
    gradient = call.input.reshape(-1, call.channels)
    count = max(len(gradient), 1)
    centred = call.source.reshape(gradient.shape) - call.source_total / count
    inverse = 1 / np.sqrt(np.maximum(call.source_covariance, 0) / count + call.epsilon)
    call.weight_gradient[...] = call.input_covariance * inverse
    through_statistics = (call.input_total + centred * inverse**2 * call.input_covariance) / count
    return np.asarray(call.weight * inverse * (gradient - through_statistics))


def _standardised(call: Any, values: Array) -> tuple[Array, Array]:
    """Return each pixel's channels with mean 0 and variance 1, and 1 / their deviation."""
    values = values.reshape(-1, call.channels)
    inverse = 1 / np.sqrt(values.var(axis=1, keepdims=True) + call.epsilon)
    return (values - values.mean(axis=1, keepdims=True)) * inverse, inverse


def layer_norm(call: Any, step: Step) -> Array:
    return np.asarray(_standardised(call, call.input)[0] * call.weight + call.bias)


def layer_norm_back(call: Any, step: Step) -> Array:
    """Return the gradient of a layer norm's input, and write those of its parameters."""
    standard, inverse = _standardised(call, call.source)
    gradient = call.input.reshape(standard.shape)
    if call.weight_gradient is not None:
        call.weight_gradient[...] = (gradient * standard).sum(axis=0)
    if call.bias_gradient is not None:
        call.bias_gradient[...] = gradient.sum(axis=0)
    gradient = gradient * call.weight
    through_variance = standard * (gradient * standard).mean(axis=1, keepdims=True)
    through_mean = gradient.mean(axis=1, keepdims=True)
    return np.asarray(inverse * (gradient - through_mean - through_variance))

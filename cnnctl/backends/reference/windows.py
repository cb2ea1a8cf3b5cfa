"""Convolutions and pools in NumPy, as a loop over the kernel's positions, which are its taps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cnnctl.backends.reference.int8 import rounded_patches, rounded_weight
from cnnctl.backends.reference.pointwise import scale_and_shift
from cnnctl.core.arrays import Array
from cnnctl.program.program import Step
from cnnctl.program.window import Window

Region = tuple[slice, slice, slice]
"""An index into [samples, height, width]."""


def _overlap(start: int, stride: int, inputs: int, outputs: int) -> tuple[slice, slice]:
    """Return the inputs start + stride * i that exist along an axis, and their outputs i."""
    first = max(0, -(start // stride))
    count = max(0, min(outputs, -((start - inputs) // stride)) - first)
    begin = start + first * stride
    return slice(begin, begin + count * stride, stride), slice(first, first + count)


def _taps(window: Window) -> Iterator[tuple[int, Region, Region]]:
    """Yield each tap's number, the input pixels that it reads, and the outputs that they feed."""
    for tap in range(window.taps):
        row, column = divmod(tap, window.kernel_width)
        top = row * window.dilation_y - window.pad_top
        left = column * window.dilation_x - window.pad_left
        y = _overlap(top, window.stride_y, window.input_height, window.output_height)
        x = _overlap(left, window.stride_x, window.input_width, window.output_width)
        yield tap, (slice(None), y[0], x[0]), (slice(None), y[1], x[1])


def _input_map(values: Array, window: Window) -> Array:
    channels = values.shape[1] // window.input_pixels
    return values.reshape(len(values), window.input_height, window.input_width, channels)


def _output_map(values: Array, window: Window) -> Array:
    channels = values.shape[1] // window.output_pixels
    return values.reshape(len(values), window.output_height, window.output_width, channels)


def _grouped(values: Array, groups: int) -> Array:
    """Rearrange [..., channels] as [groups, pixels, channels / groups]."""
    return values.reshape(-1, groups, values.shape[-1] // groups).swapaxes(0, 1)


def _multiply(values: Array, matrices: Array) -> Array:
    """Multiply each group of channels by its own matrix."""
    groups, _, columns = matrices.shape
    product = _grouped(values, groups) @ matrices
    return np.asarray(product.swapaxes(0, 1).reshape(*values.shape[:-1], groups * columns))


def _matrices(call: Any, weight: Array) -> Array:
    """Return a view of the weight as [taps, groups, inputs / groups, filters / groups]."""
    shape = (call.window.taps, -1, call.groups, call.filters // call.groups)
    return weight.reshape(shape).swapaxes(1, 2)


def _rounded(call: Any, values: Array) -> Array:
    """Round values to the nearest bfloat16, ties to even, if the primitive asks for that."""
    if not call.bfloat16:
        return values
    bits = values.astype(np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return np.where(np.isnan(values), values, rounded.view(np.float32))


def _int8_products(call: Any) -> Array:
    """Multiply each output pixel's patch by the weight, with both rounded to 8 bits."""
    window, channels = call.window, call.input_channels
    scale = np.ones(channels) if call.input_scale is None else call.input_scale
    scale, source = scale.astype(np.float32), _input_map(call.input, window).astype(np.float32)
    places = _output_map(call.output, window).shape[:3]
    patches = np.zeros((*places, window.taps, channels), np.float32)
    for tap, inputs, outputs in _taps(window):
        patches[(*outputs, tap)] = source[inputs] * scale
    weight = call.weight.astype(np.float32).reshape(-1, channels, call.filters) / scale[:, None]
    weight = rounded_weight(weight.reshape(-1, call.filters), call.weight_step)
    return np.asarray(
        rounded_patches(patches.reshape(*places, len(weight))) @ weight.astype(call.output.dtype)
    )


def convolve(call: Any, step: Step) -> Array:
    bias = np.zeros(call.filters, call.output.dtype) if call.bias is None else call.bias
    scale = 1 if call.scale is None else call.scale
    if call.int8:
        return np.asarray(_int8_products(call) * scale + scale_and_shift(call, bias))
    source = _input_map(_rounded(call, call.input), call.window)
    weight = _matrices(call, _rounded(call, call.weight.reshape(-1, call.filters) * scale))
    result = np.zeros_like(_output_map(call.output, call.window))
    for tap, inputs, outputs in _taps(call.window):
        result[outputs] += _multiply(source[inputs], weight[tap])
    return result + scale_and_shift(call, bias)


def convolve_back(call: Any, step: Step) -> Array:
    """Return the gradient of a convolution's input."""
    gradient = _output_map(_rounded(call, call.input), call.window)
    weight = _matrices(call, _rounded(call, call.weight))
    result = np.zeros_like(_input_map(call.output, call.window))
    for tap, inputs, outputs in _taps(call.window):
        result[inputs] += _multiply(gradient[outputs], weight[tap].swapaxes(1, 2))
    return result


def weight_gradient(call: Any, step: Step) -> None:
    source = _input_map(_rounded(call, call.input), call.window)
    gradient = _output_map(_rounded(call, call.gradient), call.window)
    result = _matrices(call, call.output)
    for tap, inputs, outputs in _taps(call.window):
        transposed = _grouped(source[inputs], call.groups).swapaxes(1, 2)
        result[tap] = transposed @ _grouped(gradient[outputs], call.groups)


def max_pool(call: Any, step: Step) -> Array:
    """Return each window's maximum, and note its tap in `choices` for the backward pass."""
    source = scale_and_shift(call, _input_map(call.input, call.window))
    result = np.full_like(_output_map(call.output, call.window), -np.inf)
    choices = np.zeros(result.shape, np.int32)
    for tap, inputs, outputs in _taps(call.window):
        choices[outputs][source[inputs] > result[outputs]] = tap
        result[outputs] = np.maximum(result[outputs], source[inputs])
    if call.choices is not None:
        call.choices[...] = choices.reshape(call.choices.shape)
    return result


def sum_pool(call: Any, step: Step) -> Array:
    terms = call.input if call.second is None else call.input * call.second
    source = _input_map(terms, call.window)
    result = np.zeros_like(_output_map(call.output, call.window))
    for _, inputs, outputs in _taps(call.window):
        result[outputs] += source[inputs]
    return result * float(call.factor)


def spread(call: Any, step: Step) -> Array:
    """Return the gradient of a pool: each value goes to its whole window, or to its maximum."""
    source = _output_map(call.input, call.window)
    result = np.zeros_like(_input_map(call.output, call.window))
    for tap, inputs, outputs in _taps(call.window):
        chosen = call.choices is None or _output_map(call.choices, call.window)[outputs] == tap
        result[inputs] += np.where(chosen, source[outputs], 0)
    return result * float(call.factor)

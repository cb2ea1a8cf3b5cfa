"""Resizing maps, warping masks and the mask loss in NumPy. `call` holds an operation's operands."""

from typing import Any

import numpy as np

from cnnctl.backends.reference.pointwise import log_softmax
from cnnctl.backends.reference.pointwise import slice as slice_channels
from cnnctl.core.arrays import Array
from cnnctl.program.primitives import VOID
from cnnctl.program.program import Step


def _interpolation_matrix(call: Any, inputs: int, outputs: int) -> Array:
    """Return the [outputs, inputs] weights that resize one axis."""
    places = np.arange(outputs)
    if call.interpolation == "nearest":
        sources = places * inputs // outputs
    else:
        sources = ((places + 0.5) * inputs / outputs - 0.5).clip(0, inputs - 1)
    shares: Array = np.maximum(0, 1 - abs(sources[:, None] - np.arange(inputs)))
    return shares.astype(call.input.dtype)


def _both_axes(call: Any) -> tuple[Array, Array]:
    """Return the interpolation matrices of the height and of the width."""
    window = call.window
    down = _interpolation_matrix(call, window.input_height, window.output_height)
    return down, _interpolation_matrix(call, window.input_width, window.output_width)


def _resized(values: Array, down: Array, across: Array) -> Array:
    """Resize maps, given as [pixels, channels], by a matrix for each axis."""
    height, width, channels = down.shape[1], across.shape[1], values.shape[1]
    lines = down @ values.reshape(-1, height, width * channels)
    return np.asarray(across @ lines.reshape(-1, width, channels)).reshape(-1, channels)


def resize(call: Any, step: Step) -> Array:
    values = _resized(call.input.reshape(-1, call.input_channels), *_both_axes(call))
    if call.second is None:
        return values
    return np.hstack([values, call.second.reshape(-1, call.channels - call.input_channels)])


def resize_back(call: Any, step: Step) -> Array:
    down, across = _both_axes(call)
    return _resized(slice_channels(call, step), down.T, across.T)


def warp_mask(call: Any, step: Step) -> None:
    """Apply each picture's affine warp and cutout to its mask, by nearest neighbour."""
    height, width = call.window.input_height, call.window.input_width
    y, x = np.indices((height, width), np.float64)
    for mask, settings, output in zip(call.input, call.settings, call.output, strict=True):
        framed = np.pad(mask.reshape(height, width), 1, constant_values=VOID)
        rows = np.floor(settings[0] * y + settings[1] * x + settings[2] + 0.5).clip(-1, height)
        columns = np.floor(settings[3] * y + settings[4] * x + settings[5] + 0.5).clip(-1, width)
        warped = framed[rows.astype(int) + 1, columns.astype(int) + 1]
        top, left, bottom, right = settings[8:]
        warped[(y >= top) & (y < bottom) & (x >= left) & (x < right)] = VOID
        output[...] = warped.ravel()


def _dice(output: Array, one_hot: Array, labelled: Array) -> tuple[Array, Array]:
    """Return each sample's Dice loss times its labelled pixels, and the gradient of that."""
    overlap, predicted, actual = (
        each.sum(axis=1, keepdims=True, dtype=np.float64)
        for each in (output * one_hot, output * labelled, one_hot)
    )
    present = actual > 0
    classes = np.maximum(present.sum(axis=2, keepdims=True), 1)
    shares = present * actual.sum(axis=2, keepdims=True) / classes
    sizes = predicted + actual + 1
    scores = (2 * overlap + 1) / sizes
    return (shares * (1 - scores)).sum(axis=2), labelled * shares * (scores - 2 * one_hot) / sizes


def mask_loss(call: Any, step: Step) -> None:
    """Compute a `MaskLoss`: cross entropy plus Dice loss, and the pixel counts for IoU."""
    classes, pixels = np.arange(call.channels), call.target.shape[1]
    logits = call.input.reshape(-1, pixels, call.channels)
    one_hot = call.target[..., None] == classes
    labelled = one_hot.any(axis=2, keepdims=True)
    predicted = labelled & (logits.argmax(axis=2)[..., None] == classes)
    call.counts[...] = np.hstack(
        [each.sum(axis=1) for each in (one_hot & predicted, predicted, one_hot)]
    )

    logarithms = log_softmax(logits)
    output = np.exp(logarithms)
    weight = labelled if call.weight is None else (one_hot * call.weight).sum(axis=2, keepdims=True)
    target = one_hot * (1 - call.smoothing) + call.smoothing / call.channels
    entropy = -(weight * target * logarithms).sum(axis=(1, 2))
    dice, slopes = _dice(output, one_hot, labelled)
    count = step.global_rows or max(step.rows, 1)
    call.losses[...] = (entropy[:, None] + call.dice * dice) / pixels
    call.mean[...] = call.losses.sum(dtype=np.float64) / count
    if call.output is not None:
        call.output[...] = output.reshape(call.output.shape)
    if call.gradient is not None:
        slopes = output * (slopes - (output * slopes).sum(axis=2, keepdims=True))
        gradient = weight * (output - target) + call.dice * slopes
        call.gradient[...] = gradient.reshape(call.gradient.shape) / (pixels * count)

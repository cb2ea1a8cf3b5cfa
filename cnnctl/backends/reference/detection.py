"""A detector's loss in NumPy. `call` holds the operands of the `BoxLoss`."""

from typing import Any

import numpy as np

from cnnctl.backends.reference.pointwise import log_softmax
from cnnctl.core.arrays import Array
from cnnctl.program.primitives import BIN_WIDTH, CLASS_PRIOR, SIDE_BINS
from cnnctl.program.program import Step

MIN_LENGTH = 1e-3
ENTROPY_WEIGHT = 1 / 16


def _area(sides: Array) -> tuple[Array, Array]:
    """Return the areas of boxes, given a point's distances to their sides, and their gradient."""
    lengths = sides[:, :2] + sides[:, 2:]
    capped = np.maximum(lengths, MIN_LENGTH)
    return capped.prod(axis=1, keepdims=True), np.tile(capped[:, ::-1] * (lengths > MIN_LENGTH), 2)


def _overlaps(sides: Array, true: Array) -> tuple[Array, Array, Array]:
    """Return the IoU, the generalised IoU (Rezatofighi et al., 2019), and the latter's gradient."""
    area, area_slope = _area(sides)
    shared, shared_slope = _area(np.minimum(sides, true))
    hull, hull_slope = _area(np.maximum(sides, true))
    shared_slope, hull_slope = shared_slope * (sides < true), hull_slope * (sides >= true)
    union, union_slope = area + _area(true)[0] - shared, area_slope - shared_slope
    iou, filled = shared / union, union / hull
    slope = (shared_slope - iou * union_slope) / union + (union_slope - filled * hull_slope) / hull
    return iou, iou + filled - 1, slope


def _compare_boxes(logits: Array, true: Array) -> tuple[Array, Array, Array]:
    """Return each cell's IoU, its box's loss, and the gradient of that loss."""
    bins = np.arange(SIDE_BINS, dtype=logits.dtype)
    logarithms = log_softmax(logits.reshape(-1, 4, SIDE_BINS))
    given = np.exp(logarithms)
    expected = given @ bins
    iou, generalised, slope = _overlaps(np.sinh(BIN_WIDTH * expected), true)
    slope = slope * BIN_WIDTH * np.cosh(BIN_WIDTH * expected)
    place = (np.arcsinh(true) / BIN_WIDTH).clip(0, SIDE_BINS - 1)
    wanted = np.maximum(0, 1 - abs(bins - place[..., None]))
    loss = 1 - generalised - ENTROPY_WEIGHT * (wanted * logarithms).sum(axis=(1, 2))[:, None]
    of_overlap = slope[..., None] * given * (bins - expected[..., None])
    return iou, loss, (ENTROPY_WEIGHT * (given - wanted) - of_overlap).reshape(logits.shape)


def box_loss(call: Any, step: Step) -> None:
    """Compute a `BoxLoss`, which is the generalised focal loss of Li et al. (2020)."""
    classes, cells = call.channels - 4 * SIDE_BINS, call.input.shape[1] // call.channels
    logits, sides = np.split(call.input.reshape(-1, call.channels), [classes], axis=1)
    label, heat, weight, true = np.split(call.target.reshape(-1, 7), [1, 2, 3], axis=1)
    iou, box_losses, of_sides = _compare_boxes(sides, true)

    logits = logits + CLASS_PRIOR
    softplus = np.logaddexp(0, logits)
    probability, wanted = np.exp(logits - softplus), (label == np.arange(classes)) * heat * iou
    error, entropy = (probability - wanted) * (label >= 0), softplus - wanted * logits
    losses = (error**2 * entropy).sum(axis=1, keepdims=True) + weight * box_losses
    count = step.global_rows or max(step.rows, 1)
    call.losses[...] = call.factor * losses.reshape(-1, cells).sum(axis=1, keepdims=True)
    call.mean[...] = call.losses.sum(dtype=np.float64) / count
    if call.gradient is not None:
        of_logits = error**3 + 2 * error * probability * (1 - probability) * entropy
        gradient = np.hstack([of_logits, weight * of_sides])
        call.gradient[...] = call.factor / count * gradient.reshape(call.gradient.shape)

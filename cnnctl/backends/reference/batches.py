"""Gathering, augmenting and mixing a batch in NumPy. `call` holds an operation's operands."""

from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.program.program import Step


def gather(call: Any, step: Step) -> None:
    """Copy the rows at `indices` out of the samples, and normalise them if a mean is given."""
    values = call.samples[call.indices[:, 0]]
    if call.mean is not None:
        values = (values.reshape(-1, call.channels) - call.mean) * call.scale
    call.output[...] = values.reshape(call.output.shape)


def augment(call: Any, step: Step) -> None:
    """Apply each sample's affine warp (bilinear), brightness, contrast and cutout."""
    height, width = call.window.input_height, call.window.input_width
    y, x = np.indices((height, width), call.input.dtype)
    for sample, settings, output in zip(call.input, call.settings, call.output, strict=True):
        # With the fill subtracted, whatever lies outside the picture adds nothing.
        picture = np.pad(sample.reshape(height, width, -1) - call.fill, ((1, 1), (1, 1), (0, 0)))
        source_y = settings[0] * y + settings[1] * x + settings[2]
        source_x = settings[3] * y + settings[4] * x + settings[5]
        warped = np.zeros_like(picture[1:-1, 1:-1])
        for row in (np.floor(source_y), np.floor(source_y) + 1):
            for column in (np.floor(source_x), np.floor(source_x) + 1):
                share = (1 - abs(source_y - row)) * (1 - abs(source_x - column))
                rows = row.clip(-1, height).astype(int) + 1
                columns = column.clip(-1, width).astype(int) + 1
                warped += share[..., None] * picture[rows, columns]
        brightness, contrast, top, left, bottom, right = settings[6:]
        result = contrast * (brightness * warped + call.fill)
        result[(y >= top) & (y < bottom) & (x >= left) & (x < right)] = 0
        output[...] = result.ravel()


def partners(mixing: Array) -> Array:
    """Return the row that each sample is mixed with."""
    wanted, rows = mixing[:, 0], len(mixing)
    return np.where((wanted >= 0) & (wanted < rows), wanted, np.arange(rows)).astype(int)


def mix(call: Any, step: Step) -> None:
    """Blend each sample with its partner (mixup), and paste in any box of it (cutmix)."""
    height, width = call.window.input_height, call.window.input_width
    y, x, _ = np.indices((height, width, 1))
    share, top, left, bottom, right = call.mixing.T[1:6].reshape(5, step.rows, 1, 1, 1)
    share = np.where((y >= top) & (y < bottom) & (x >= left) & (x < right), 0, share)
    own = call.input.reshape(step.rows, height, width, call.channels)
    mixed = share * own + (1 - share) * own[partners(call.mixing)]
    call.output[...] = mixed.reshape(call.output.shape)

"""Converts the tensors in a backbone's weights file to the arrays of its layers."""

import math

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.network.graph import Node
from cnnctl.network.layers.tokens import Tokens

CUBIC = -0.75
"""The slope at a distance of 1 of the kernel in PyTorch's bicubic interpolation."""


def converted(tensors: list[Array], node: Node, shape: Shape) -> Array | None:
    """Return one array of the node, or None if the tensors do not make one of this shape."""
    try:
        if isinstance(node.layer, Tokens):
            array = _positions(tensors[0], tensors[1], node.site.shape[:-1])
        else:
            array = _channels_last(np.concatenate(tensors) if tensors[1:] else tensors[0])
    except (ValueError, IndexError):
        return None
    # A dense layer and a conv of kernel 1 can stand for each other.
    fits = array.squeeze().shape == tuple(size for size in shape if size != 1)
    return array.reshape(shape) if fits else None


def _channels_last(tensor: Array) -> Array:
    """Transpose PyTorch's [out, in, height, width] or [out, in] so that `out` is last."""
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T


def _positions(token: Array, positions: Array, grid: Shape) -> Array:
    """Resize the position embeddings to the grid, and add the class token to the first."""
    positions = positions[0].astype(np.float32, copy=False)
    side, channels = math.isqrt(len(positions) - 1), positions.shape[-1]
    rows = _bicubic(side, grid[0]) @ positions[1:].reshape(side, side * channels)
    resized = _bicubic(side, grid[1]) @ rows.reshape(-1, side, channels)
    return np.vstack([token[0] + positions[0], resized.reshape(-1, channels)])


def _bicubic(inputs: int, outputs: int) -> Array:
    """Return the matrix that resizes one axis, with the edges repeated and no antialiasing."""
    centres = (np.arange(outputs)[:, None] + 0.5) * inputs / outputs - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(taps - centres)
    near = ((CUBIC + 2) * distance - (CUBIC + 3)) * distance**2 + 1
    far = CUBIC * (distance - 1) * (distance - 2) ** 2
    matrix = np.zeros((outputs, inputs), np.float32)
    places = np.arange(outputs)[:, None], taps.clip(0, inputs - 1)
    np.add.at(matrix, places, np.where(distance <= 1, near, far))
    return matrix

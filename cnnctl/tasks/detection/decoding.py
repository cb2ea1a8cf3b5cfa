"""What the map at the end of a detector means, as in FCOS (Tian et al., 2019).

The map is a grid of cells over the tile. Each cell scores each class, and gives a distribution of
the distance from its centre to each side of a box. `BoxLoss` defines how those are written.
"""

import math

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.network.layer import OnnxBuilder
from cnnctl.program.primitives import BIN_WIDTH, CLASS_PRIOR, SIDE_BINS

SIDES = 4
BOX_CHANNELS = SIDES * SIDE_BINS
BINS = BIN_WIDTH * np.arange(SIDE_BINS, dtype=np.float32)
DIRECTIONS = np.array([-1, -1, 1, 1], np.float32)
"""The way from a cell's centre to the left, top, right and bottom."""


def output_channels(classes: int) -> int:
    return classes + BOX_CHANNELS


def cell_size(grid: Shape, tile: Shape) -> Array:
    """Return a cell's width, height, width and height, by which corners in cells become pixels."""
    return np.tile([tile[1] / grid[1], tile[0] / grid[0]], 2).astype(np.float32)


def centres(rows: Array, columns: Array) -> Array:
    """Return the centres of some cells as corners (x, y, x, y), counted in cells."""
    return np.stack([columns, rows, columns, rows], axis=-1).astype(np.float32) + 0.5


def decode(cells: Array, tile: Shape, min_confidence: float) -> Boxes:
    """Return a box, in the tile's pixels, for each cell and class of at least this confidence."""
    least = min(max(min_confidence, 1e-9), 1 - 1e-9)
    rows, columns, classes = np.nonzero(
        cells[..., :-BOX_CHANNELS] >= math.log(least / (1 - least)) - CLASS_PRIOR
    )
    confidences = 1 / (1 + np.exp(-CLASS_PRIOR - cells[rows, columns, classes]))
    logits = cells[rows, columns, -BOX_CHANNELS:].reshape(-1, SIDES, SIDE_BINS)
    powers = np.exp(logits - logits.max(axis=2, keepdims=True))
    distances = np.sinh(powers @ BINS / powers.sum(axis=2))
    corners = (centres(rows, columns) + DIRECTIONS * distances) * cell_size(cells.shape, tile)
    return Boxes.of(corners, classes, confidences)


def decode_in_onnx(graph: OnnxBuilder, source: str, shape: Shape, tile: Shape) -> tuple[str, str]:
    """Add `decode` for a channels-last map of this shape, without its threshold.

    The results are the corners [batch, cells, 4] and the confidences [batch, cells, classes].
    """
    count = shape[0] * shape[1]
    cells = graph.reshape(source, (count, shape[2]))

    def channels(start: int, end: int) -> str:
        bounds = (graph.constant("slice", [each], np.int64) for each in (start, end, 2))
        return graph.add("Slice", cells, *bounds)

    logits = graph.reshape(channels(-BOX_CHANNELS, shape[2]), (count, SIDES, SIDE_BINS))
    expected = graph.add("MatMul", graph.add("Softmax", logits), graph.constant("bins", BINS))
    distances = graph.add("Sinh", expected)
    size, grid = cell_size(shape, tile), centres(*np.indices(shape[:2]).reshape(2, -1))
    offsets = graph.add("Mul", distances, graph.constant("size", DIRECTIONS * size))
    corners = graph.add("Add", offsets, graph.constant("centres", grid * size))
    scores = graph.add("Add", channels(0, -BOX_CHANNELS), graph.constant("prior", CLASS_PRIOR))
    return corners, graph.add("Sigmoid", scores)

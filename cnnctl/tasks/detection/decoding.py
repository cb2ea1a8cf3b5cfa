"""What the map at the end of a detector means, as in FCOS (Tian et al., 2019).

The map is a grid of cells over the tile. Each cell scores each class, and gives the distances from
its centre to the four sides of a box. `BoxLoss` defines how those are written.
"""

import math

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.network.layer import OnnxBuilder
from cnnctl.program.primitives import CLASS_PRIOR, MAX_SIDE, SIDE_PRIOR

SIDES = 4
DIRECTIONS = np.array([-1, -1, 1, 1], np.float32)
"""The way from a cell's centre to the left, top, right and bottom."""


def output_channels(classes: int) -> int:
    return classes + SIDES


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
        cells[..., :-SIDES] >= math.log(least / (1 - least)) - CLASS_PRIOR
    )
    confidences = 1 / (1 + np.exp(-CLASS_PRIOR - cells[rows, columns, classes]))
    distances = np.sinh((cells[rows, columns, -SIDES:] + SIDE_PRIOR).clip(-MAX_SIDE, MAX_SIDE))
    corners = (centres(rows, columns) + DIRECTIONS * distances) * cell_size(cells.shape, tile)
    return Boxes.of(corners, classes, confidences)


def decode_in_onnx(graph: OnnxBuilder, source: str, shape: Shape, tile: Shape) -> tuple[str, str]:
    """Add `decode` for a channels-last map of this shape, without its threshold.

    The results are the corners [batch, cells, 4] and the confidences [batch, cells, classes].
    """
    cells = graph.reshape(source, (shape[0] * shape[1], shape[2]))

    def channels(start: int, end: int, prior: float) -> str:
        bounds = (graph.constant("slice", [each], np.int64) for each in (start, end, 2))
        return graph.add("Add", graph.add("Slice", cells, *bounds), graph.constant("prior", prior))

    limits = (graph.constant("limit", each) for each in (-MAX_SIDE, MAX_SIDE))
    distances = graph.add(
        "Sinh", graph.add("Clip", channels(-SIDES, shape[2], SIDE_PRIOR), *limits)
    )
    size, grid = cell_size(shape, tile), centres(*np.indices(shape[:2]).reshape(2, -1))
    offsets = graph.add("Mul", distances, graph.constant("size", DIRECTIONS * size))
    corners = graph.add("Add", offsets, graph.constant("centres", grid * size))
    return corners, graph.add("Sigmoid", channels(0, -SIDES, CLASS_PRIOR))

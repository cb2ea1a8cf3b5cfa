"""A detector's loss, and which cells of its map learn which object.

Each object heats the cells around its centre in a Gaussian, as in TTFNet (Liu et al., 2020), and a
cell learns the object that heats it most. All of an object's cells learn its box from the first
step, which suits short training.
"""

import math

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.network.builder import Builder
from cnnctl.network.network import OUTPUT
from cnnctl.network.objective import LOSSES, Gradients, Objective
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import BoxLoss
from cnnctl.tasks.detection.decoding import DIRECTIONS, cell_size, centres

TARGET_CHANNELS = 7
"""A cell's target is a class, a heat, a weight and four distances; see `BoxLoss`."""
SPREAD = 0.15
"""The Gaussian's deviation, as a share of the box's side."""
MIN_SPREAD = 0.45
"""The least deviation in cells, so that more than one cell learns a tiny object."""
MIN_HEAT = 0.08
BOX_WEIGHT = 2.0
LOSS_FACTOR = 0.05
"""This brings a tile's loss near 1, where the usual learning rates of SGD work."""


class BoxObjective(Objective):
    """Compares a detector's map with the targets that `cell_targets` makes."""

    def settings(self) -> set[str]:
        return set()

    def emit_loss(self, builder: Builder) -> Gradients:
        cells, (*grid, channels) = self.emit_scores(builder), builder.network.output_shape
        gradient = builder.gradient_of(cells)
        loss = BoxLoss(
            input=cells,
            target=builder.targets(Buffer(math.prod(grid) * TARGET_CHANNELS), "float32"),
            channels=channels,
            losses=builder.row_port(LOSSES, 1),
            mean=builder.port("loss", Buffer.persistent(1)),
            gradient=gradient,
            factor=LOSS_FACTOR,
        )
        builder.append_loss(loss)
        if gradient:
            return {cells: gradient}
        builder.expose(OUTPUT, cells)
        return {}


def cell_targets(boxes: Boxes, grid: Shape, tile: Shape) -> Array:
    """Return the targets of a tile's cells, as [rows, columns, TARGET_CHANNELS]."""
    corners = boxes.corners / cell_size(grid, tile)
    targets = np.zeros((*grid[:2], TARGET_CHANNELS), np.float32)
    for left, top, right, bottom in corners[boxes.ignored].clip(0):
        targets[int(top) : math.ceil(bottom), int(left) : math.ceil(right), 0] = -1
    heats, owners = np.full(grid[:2], MIN_HEAT, np.float32), np.full(grid[:2], -1)
    downs, acrosses = _bells(corners[:, 1::2], grid[0]), _bells(corners[:, ::2], grid[1])
    for index in np.flatnonzero(~boxes.ignored):
        heat = np.outer(downs[index], acrosses[index])
        owners[heat > heats] = index
        np.maximum(heats, heat, out=heats)
    rows, columns = np.nonzero(owners >= 0)
    owner, heat = owners[rows, columns], heats[rows, columns]
    # A large object has many cells, but counts only as the root of their number.
    weight = BOX_WEIGHT * heat / np.sqrt(np.bincount(owner, heat)[owner])
    distances = DIRECTIONS * (corners[owner] - centres(rows, columns))
    targets[rows, columns] = np.column_stack([boxes.classes[owner], heat, weight, distances])
    return targets


def _bells(ends: Array, cells: int) -> Array:
    """Return each box's Gaussian along one axis. It is 1 at the cell nearest to the centre."""
    deviations = np.maximum(SPREAD * np.diff(ends), MIN_SPREAD)
    squares = ((np.arange(cells) + 0.5 - ends.mean(axis=1, keepdims=True)) / deviations) ** 2
    return np.asarray(np.exp((squares.min(axis=1, keepdims=True) - squares) / 2), np.float32)

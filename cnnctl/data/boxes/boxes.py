"""The objects in one picture, as bounding boxes, and how much boxes overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cnnctl.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Boxes:
    """Objects that a person marked or a model found. Each field has a row for each object."""

    corners: Array
    """The left, top, right and bottom, in pixels from the upright picture's top left corner."""
    classes: Array
    confidences: Array
    """The model's confidence in each object, which is 1 for one that a person marked."""
    ignored: Array
    """Flags for the boxes marked `iscrowd` or `difficult`. To find or miss one costs nothing."""

    @classmethod
    def of(
        cls,
        corners: ArrayLike = (),
        classes: ArrayLike = (),
        confidences: ArrayLike = 1,
        ignored: ArrayLike = False,
    ) -> Self:
        """Return boxes with the usual types. Without arguments, there are none."""
        corners = np.asarray(corners, np.float32).reshape(-1, 4)
        return cls(
            corners,
            np.full(len(corners), classes, np.int32),
            np.full(len(corners), confidences, np.float32),
            np.full(len(corners), ignored, bool),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the boxes of all the parts, in order."""
        fields = zip(*(vars(part).values() for part in [cls.of(), *parts]), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.corners)

    def select(self, rows: Array | slice) -> Self:
        """Return the boxes with these indices or flags."""
        return type(self)(*(field[rows] for field in vars(self).values()))

    def moved(self, scale: ArrayLike = (1, 1), shift: ArrayLike = (0, 0)) -> Self:
        """Return the boxes scaled and then shifted, both as (x, y). A negative scale mirrors."""
        points = self.corners.reshape(-1, 2, 2) * np.asarray(scale) + np.asarray(shift)
        return replace(self, corners=np.sort(points, axis=1).reshape(-1, 4).astype(np.float32))

    def clipped(self, height: float, width: float) -> Self:
        """Return the boxes cut at the edges of a picture of this size."""
        limits = np.array([width, height, width, height], np.float32)
        return replace(self, corners=self.corners.clip(0, limits))


def areas(corners: Array) -> Array:
    """Return the area of each box."""
    area: Array = (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])
    return area


def intersections(first: Array, second: Array) -> Array:
    """Return the area that each of the `first` boxes shares with each of the `second`."""
    first = first[:, None]
    width = np.minimum(first[..., 2], second[:, 2]) - np.maximum(first[..., 0], second[:, 0])
    height = np.minimum(first[..., 3], second[:, 3]) - np.maximum(first[..., 1], second[:, 1])
    shared: Array = width.clip(0) * height.clip(0)
    return shared


def ious(first: Array, second: Array) -> Array:
    """Return the intersection over union (IoU) of each `first` box with each `second` one."""
    shared = intersections(first, second)
    ratios: Array = shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9)
    return ratios

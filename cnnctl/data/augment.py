"""Draws augmentations as twelve numbers per sample, which the engine applies to each batch.

Columns 0-5 map an output pixel (y, x) to its source: `p0*y + p1*x + p2, p3*y + p4*x + p5`.
Column 6 is brightness, 7 contrast, and 8-11 a box (top, left, bottom, right) that is set to zero.
However many steps a config lists, each picture is resampled once.
"""

import operator
from collections.abc import Sequence
from itertools import product
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.randomness import random_bits, stream_key, uniform
from cnnctl.core.strict import StrictModel
from cnnctl.data.mixing import Blend, Cutmix, Mixup, mixing_table

IDENTITY = np.array([1, 0, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0], np.float64)
DRAWS_PER_STEP = 4


class TransformTable:
    """The composition of the steps so far, for each sample. Positions count from the centre."""

    def __init__(self, count: int, height: int, width: int) -> None:
        self.height, self.width = height, width
        self.columns = np.repeat(IDENTITY[:, None], count, axis=1)
        self._from_y, self._from_x, self._offset = (self.columns[i:6:3] for i in range(3))

    def shift(self, y: Array | float, x: Array | float) -> None:
        self._offset += self._from_y * y + self._from_x * x

    def stretch(self, y: Array | float, x: Array | float) -> None:
        self._from_y *= y
        self._from_x *= x

    def rotate(self, radians: Array) -> None:
        cosine, sine = np.cos(radians), np.sin(radians)
        from_y = self._from_y * cosine + self._from_x * sine
        self._from_x[:] = self._from_x * cosine - self._from_y * sine
        self._from_y[:] = from_y

    def finish(self) -> Array:
        """Return the engine's float32 [count, 12], with positions counted from the top left."""
        y, x = (self.height - 1) / 2, (self.width - 1) / 2
        self.shift(-y, -x)
        self._offset += [[y], [x]]
        return np.ascontiguousarray(self.columns.T, np.float32)


class Transform(StrictModel):
    """The base of the augmentations that change each sample on its own."""

    type: str
    """The kind of augmentation."""

    @property
    def needs_image(self) -> bool:
        """Whether the step has no meaning for a signal."""
        return False

    def apply(self, table: TransformTable, draws: Array) -> None:
        """Add this step, given uniform draws of shape [DRAWS_PER_STEP, samples]."""
        raise NotImplementedError


class Flip(Transform):
    """Mirrors half of the samples."""

    type: Literal["flip"]
    direction: Literal["horizontal", "vertical", "both"] = "horizontal"
    """`horizontal` also reverses a signal. `both` mirrors each axis independently."""
    alternate: bool = False
    """Whether a sample's mirror images alternate from epoch to epoch instead of being random."""

    @property
    def needs_image(self) -> bool:
        return self.direction != "horizontal"

    def apply(self, table: TransformTable, draws: Array) -> None:
        y, x = np.where(draws[:2] < 0.5, -1.0, 1.0)
        table.stretch(
            1.0 if self.direction == "horizontal" else y, 1.0 if self.direction == "vertical" else x
        )


class PadCrop(Transform):
    """Shifts a sample by whole pixels, as if it were padded and then cropped at a random place."""

    type: Literal["pad_crop"]
    padding: int = Field(default=4, ge=1, le=100_000)
    """The largest shift, in pixels or a signal's steps."""

    def apply(self, table: TransformTable, draws: Array) -> None:
        y, x = np.floor(draws[:2] * (2 * self.padding + 1)) - self.padding
        table.shift(y if table.height > 1 else 0.0, x)


class ResizedCrop(Transform):
    """Crops a random region and enlarges it to the whole size."""

    type: Literal["resized_crop"]
    scale: list[float] = Field(default=[0.5, 1.0], min_length=2, max_length=2)
    """The least and the greatest share of the area that is kept."""
    ratio: list[float] = Field(default=[3 / 4, 4 / 3], min_length=2, max_length=2)
    """The least and the greatest aspect ratio of the crop, relative to the picture's."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (0 < self.scale[0] <= self.scale[1] <= 1 and 0 < self.ratio[0] <= self.ratio[1]):
            raise ValueError("`scale` and `ratio` are [low, high] above 0, `scale` at most 1")
        return self

    def apply(self, table: TransformTable, draws: Array) -> None:
        area = self.scale[0] + draws[0] * (self.scale[1] - self.scale[0])
        ratio = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** draws[1]
        width = np.minimum(np.sqrt(area * ratio), 1) if table.height > 1 else area
        height = np.minimum(area / width, 1)
        # Shifts are measured between pixel centres, so that no output pixel reads beyond the edge.
        table.shift(
            (draws[2] - 0.5) * (1 - height) * (table.height - 1),
            (draws[3] - 0.5) * (1 - width) * (table.width - 1),
        )
        table.stretch(height, width)


class Rotation(Transform):
    """Rotates a picture about its centre by a random angle."""

    type: Literal["rotation"]
    degrees: float = Field(default=15, gt=0, le=180)
    """The largest angle, in either direction."""
    step: float | None = Field(default=None, gt=0, le=180, exclude_if=operator.not_)
    """Angles are rounded to multiples of this. With 90, a square picture is not blurred or cut."""

    @property
    def needs_image(self) -> bool:
        return True

    def apply(self, table: TransformTable, draws: Array) -> None:
        angles = (2 * draws[0] - 1) * np.radians(self.degrees)
        if self.step:
            angles = np.rint(angles / np.radians(self.step)) * np.radians(self.step)
        table.rotate(angles)


class RandomFactor(Transform):
    """The base of the augmentations that multiply one column of the table by a random factor."""

    column: ClassVar[int]
    amount: float = Field(default=0.2, gt=0, le=1)
    """The factor lies between 1 − amount and 1 + amount."""

    def apply(self, table: TransformTable, draws: Array) -> None:
        table.columns[self.column] *= 1 + (2 * draws[0] - 1) * self.amount


class Brightness(RandomFactor):
    """Scales the distance of each value from black by a random factor."""

    column = 6
    type: Literal["brightness"]


class Contrast(RandomFactor):
    """Scales the distance of each normalised value from zero by a random factor."""

    column = 7
    type: Literal["contrast"]


class Cutout(Transform):
    """Blanks a square at a random place, after all other steps (DeVries and Taylor, 2017)."""

    type: Literal["cutout"]
    size: int = Field(default=8, ge=1, le=100_000)
    """The square's side, in pixels or a signal's steps. It may hang over the edge."""

    def apply(self, table: TransformTable, draws: Array) -> None:
        extent = np.array([[table.height], [table.width]])
        corner = np.floor(draws[:2] * extent) - self.size // 2
        table.columns[8:10] = np.maximum(corner, 0)
        table.columns[10:12] = np.minimum(corner + self.size, extent)


class Mosaic(Transform):
    """For detection: rescales each picture, and fills the rest of its tile with other pictures."""

    type: Literal["mosaic"]
    scale: float = Field(default=1.4, ge=1, le=10)
    """The largest factor by which a picture is enlarged or shrunk."""
    tiles: int | None = Field(default=None, ge=1, le=10_000_000)
    """The number of tiles in an epoch. Behind a frozen backbone they are drawn only once, so that
    it runs once on each. Default: as many as cover the pictures, times their mirror images."""


Moves = Flip | PadCrop | ResizedCrop | Rotation | Mosaic
Augmentation = Annotated[
    Moves | Brightness | Contrast | Cutout | Mixup | Cutmix, Field(discriminator="type")
]


class Augmenter:
    """Draws each batch's augmentations, which depend only on the seed, the step and its samples."""

    def __init__(self, steps: Sequence[Transform | Blend], shape: Shape, seed: int) -> None:
        _check_steps(steps, shape)
        self._steps = [step for step in steps if isinstance(step, Transform)]
        self.steps = steps
        self._blends = [step for step in steps if isinstance(step, Blend)]
        self.changes, self.mixes = bool(self._steps), bool(self._blends)
        self._height, self._width = (1, 1, *shape[:-1])[-2:]
        self._key, self._mixing_key = stream_key(seed, "augment"), stream_key(seed, "mix")

    def parameters(self, step: int, epoch: int, positions: Array) -> Array:
        """Return float32 [samples, 12] for the batch with these `positions` in its split."""
        count = len(positions)
        shape = (count, len(self._steps), DRAWS_PER_STEP)
        draws = uniform(self._key, step, count * shape[1] * shape[2]).reshape(shape)
        table = TransformTable(count, self._height, self._width)
        for index, augmentation in enumerate(self._steps):
            if isinstance(augmentation, Flip) and augmentation.alternate:
                # A sample starts in a random phase, and its flip then alternates by epoch.
                phases = random_bits(self._key + index, 0, positions) + np.uint32(epoch)
                draws[:, index, 0] = phases % 2
                draws[:, index, 1] = phases // (2 if augmentation.direction == "both" else 1) % 2
            augmentation.apply(table, draws[:, index].T)
        return table.finish()

    def mixing(self, step: int, rows: range) -> Array:
        """Return float32 [rows, 7] for one rank's rows of a step's batch."""
        extent = np.array([self._height, self._width])
        return mixing_table(self._blends, extent, self._mixing_key, step, rows)


def mirrors(steps: Sequence[Transform | Blend]) -> list[tuple[int, int]]:
    """Return the signs (y, x) of each mirror image that the steps can give, the original first."""
    directions = {step.direction for step in steps if isinstance(step, Flip)}
    ys = (1, -1) if directions - {"horizontal"} else (1,)
    xs = (1, -1) if directions - {"vertical"} else (1,)
    return list(product(ys, xs))


def mirrors_to_average(steps: Sequence[Flip | PadCrop]) -> list[tuple[int, int]]:
    """Return the mirror images that `--tta` averages a tile over, refusing a model with none."""
    if len(ways := mirrors(steps)) == 1:
        raise InputError(
            "the model records no flips to average over; remove it, or train with `flip` in "
            "data.augment",
            place="--tta",
        )
    return ways


def views(steps: Sequence[Flip | PadCrop], shape: Shape) -> Array:
    """Return float32 [views, 12] for test-time augmentation: mirror images and diagonal shifts."""
    # Views shift half as far as training did, which the network saw often and which hides little.
    reach = -(-max((step.padding for step in steps if isinstance(step, PadCrop)), default=0) // 2)
    y, x, shift = np.array(
        [(*way, shift) for way in mirrors(steps) for shift in sorted({-reach, 0, reach})],
        np.float64,
    ).T
    table = TransformTable(len(shift), *(1, *shape[:-1])[-2:])
    table.stretch(y, x)
    table.shift(shift if table.height > 1 else 0.0, shift)
    return table.finish()


def _check_steps(steps: Sequence[Transform | Blend], shape: Shape) -> None:
    """Refuse steps that make no sense for inputs of this shape."""
    found = f"the input is {format_shape(shape)}"
    if len(shape) == 1 and not all(isinstance(step, Mixup) for step in steps):
        raise InputError(
            f"needs images or signals, but {found}; remove it or give `network.input` their shape",
            place="data.augment",
        )
    for index, step in enumerate(steps):
        place = f"data.augment[{index}]"
        if isinstance(step, Transform) and step.needs_image and len(shape) < 3:
            raise InputError(f"needs images, but {found}, a signal; remove it", place=place)
        if isinstance(step, Cutout) and any(isinstance(other, Cutout) for other in steps[:index]):
            raise InputError("is a second cutout; keep one, with a larger `size`", place=place)
        if isinstance(step, PadCrop) and step.padding >= max(shape[:-1]):
            raise InputError(
                f"a padding of {step.padding} can shift all out of sight: {found}", place=place
            )

"""Draws mixup and cutmix as seven numbers per sample, which the engine applies to each batch.

Column 0 is the other sample's row, and 1 the share of its own values that a sample keeps. Columns
2-5 are a box (top, left, bottom, right) that comes from the other sample alone, and 6 is the share
of its own target that a sample keeps.
"""

from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import uniform
from cnnctl.core.strict import StrictModel

UNMIXED = np.array([0, 1, 0, 0, 0, 0, 1], np.float32)


class Blend(StrictModel):
    """The base of the augmentations that mix two samples of a batch, and their targets."""

    type: str
    """The kind of augmentation."""
    alpha: float

    def apply(self, table: Array, share: Array, draws: Array, extent: Array) -> None:
        """Fill in the rows of the mixing table.

        `share` is the other sample's share, `draws` holds two uniform numbers for each row, and
        `extent` is a sample's height and width.
        """
        raise NotImplementedError


class Mixup(Blend):
    """Blends each sample, and its target, with another one in the batch (Zhang et al., 2018)."""

    type: Literal["mixup"]
    alpha: float = Field(default=0.2, ge=0.01, le=100)
    """The shares follow Beta(alpha, alpha): small values mix little, and 1 mixes evenly."""

    def apply(self, table: Array, share: Array, draws: Array, extent: Array) -> None:
        table[:, 1] = table[:, 6] = 1 - share


class Cutmix(Blend):
    """Pastes in a box from another sample, and blends the targets by area (Yun et al., 2019)."""

    type: Literal["cutmix"]
    alpha: float = Field(default=1.0, ge=0.01, le=100)
    """The areas follow Beta(alpha, alpha): small values mix little, and 1 mixes evenly."""

    def apply(self, table: Array, share: Array, draws: Array, extent: Array) -> None:
        is_long = extent > 1
        sides = np.round(extent * share[:, None] ** (is_long / max(is_long.sum(), 1)))
        table[:, 2:4] = np.floor(draws * (extent - sides + 1))
        table[:, 4:6] = table[:, 2:4] + sides
        table[:, 6] = 1 - sides.prod(axis=1) / extent.prod()


def mixing_table(blends: Sequence[Blend], extent: Array, key: int, step: int, rows: range) -> Array:
    """Return float32 [rows, 7]. Each row is mixed with the next, by one of the blends at random."""
    draws = uniform(key, step, 4 * rows.stop).reshape(-1, 4)[rows.start :]
    table = np.tile(UNMIXED, (len(rows), 1))
    for index, blend in enumerate(blends):
        chosen = np.floor(draws[:, 0] * len(blends)) == index
        own_rows, share = table[chosen], np.interp(draws[chosen, 1], *_lesser_shares(blend.alpha))
        blend.apply(own_rows, share, draws[chosen, 2:], extent)
        table[chosen] = own_rows
    table[:, 0] = np.roll(np.arange(len(rows)), -1)
    return table


@cache
def _lesser_shares(alpha: float) -> tuple[Array, Array]:
    """Tabulate the quantile function of min(x, 1 - x), for x from Beta(alpha, alpha).

    With the lesser share from the other sample, a sample's own label still serves for the running
    accuracy.
    """
    # Over the log-odds the density is smooth, and has no pole.
    log_odds = -(np.linspace(np.sqrt(3 + 12 / alpha), 0, 2000) ** 2)
    logarithms = -np.logaddexp(0, -log_odds)
    density = np.exp(alpha * (2 * logarithms - log_odds))
    mass = np.append(0, np.cumsum(np.diff(log_odds) * (density[1:] + density[:-1])))
    return mass / mass[-1], np.exp(logarithms)

"""Choosing the pretrained networks for `audit`'s features, and converting pictures for them.

The choice depends on the number of pictures and not on the clock, so an audit can be repeated.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, PixelStandard
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.pictures import PictureRule, resize_pixels
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.data.store import Store
from cnnctl.data.targets import TargetCoding
from cnnctl.figures.thumbnails import as_image
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import Backbone, obtain_backbone
from cnnctl.tasks.recipes.backbones import (
    BACKBONES,
    CONVNEXT,
    DINOV2,
    EFFICIENTNET,
    PHOTO_SIDE,
    download,
)

FULL_SIDE = 224
MAX_ENLARGEMENT = 4
MAX_FOR_DINOV2 = 2500
MAX_FOR_TWO_BACKBONES = 100_000
WHITE = 255.0


class Budget(NamedTuple):
    """How a backbone's input shrinks as the set grows, so that its work stays about the same."""

    count_at_full_side: int
    min_side: int
    stride: int
    """The side is a multiple of this."""


BUDGETS = {
    EFFICIENTNET: Budget(10_000, 96, 32),
    DINOV2: Budget(1200, 112, 14),
    CONVNEXT: Budget(1700, 64, 32),
}


def affordable_side(name: str, count: int, side: int = FULL_SIDE) -> int:
    """Return the side at which the named backbone looks at `count` pictures of this side."""
    budget = BUDGETS.get(name, BUDGETS[CONVNEXT])
    shrinkage = min(1, math.sqrt(budget.count_at_full_side / count))
    wanted = min(FULL_SIDE * shrinkage, MAX_ENLARGEMENT * side)
    return max(budget.min_side, budget.stride * int(wanted / budget.stride))


def choose_backbones(count: int, side: int, own: str | None, reporter: Reporter) -> list[Backbone]:
    """Return up to two backbones for so many pictures of this side."""
    second = DINOV2 if side >= PHOTO_SIDE and count <= MAX_FOR_DINOV2 else CONVNEXT
    wanted = [EFFICIENTNET, second] if count <= MAX_FOR_TWO_BACKBONES else [EFFICIENTNET]
    return backbones_at_hand(wanted, own, reporter)


def backbones_at_hand(wanted: list[str], own: str | None, reporter: Reporter) -> list[Backbone]:
    """Return the wanted backbones. Offline, any that are here serve, the config's `own` first."""
    found = {}
    for name in wanted:
        try:
            found[name] = download(name, reporter)
        except InputError:
            reporter.notice(f"{name} cannot be downloaded, so the results may be worse.")
            break  # Asking for another would wait again.
    for name in filter(None, (own, *wanted, *BACKBONES)):
        is_needed = len(found) < len(wanted) and name not in found
        if is_needed and files.find_here(name, files.WEIGHTS) and (spare := obtain_backbone(name)):
            found[name] = spare
    return list(found.values())


class PhotoStore(Store):
    """Turns pictures of any size, depth and bands into 8-bit colour squares as they are fetched."""

    def __init__(self, store: Store, preprocessing: Preprocessing, side: int) -> None:
        super().__init__(store.count, (side, side, 3), np.dtype(np.uint8))
        self._store = store
        self._preprocessing = preprocessing
        self._rule = PictureRule(self.shape, "stretch", deep=False)

    def take(self, rows: Array) -> Array:
        samples = self._store.take(rows)
        if samples.dtype != self.dtype or samples.shape[3:] not in ((1,), (3,)):
            images = (as_image(sample, self._preprocessing) for sample in samples)
            samples = np.stack([np.atleast_3d(np.asarray(image)) for image in images])
        if samples.shape[1:] == self.shape:
            return samples
        return np.stack([resize_pixels(sample, self._rule) for sample in samples])


def as_photos(splits: Iterable[Split], original: Preprocessing, side: int) -> list[Split]:
    """Return the splits as 8-bit colour squares of this side."""
    return [replace(split, store=PhotoStore(split.store, original, side)) for split in splits]


def photo_preprocessing(side: int, standard: PixelStandard) -> Preprocessing:
    """Return how such squares are normalised for a network that only gives features."""
    return Preprocessing(
        shape=[side, side, 3],
        mean=[WHITE * mean for mean in standard.mean],
        scale=[1 / (WHITE * deviation) for deviation in standard.deviation],
        low=[0.0] * 3,
        high=[WHITE] * 3,
        targets=TargetCoding(task="features"),
    )

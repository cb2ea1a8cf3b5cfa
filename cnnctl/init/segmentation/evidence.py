"""What the training masks say of a set, before anything is tried."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.masks.mask import resized_mask
from cnnctl.data.splits.split import Split, evenly_spaced
from cnnctl.tasks.segmentation.targets import masks_of

SURVEYED_MASKS, SURVEYED_PIXELS = 48, 4_000_000
COARSE_STEP, THIN_IOU = 10, 0.45
"""A class is thin if a mask with one pixel in so many along each axis leaves it no better IoU."""
LOPSIDED = 0.3
"""The share of pixels whose class would have to change, for one half to be like the other."""
SIDED = 0.05
"""A class with less of its pixels in one half, as a left lung, would be another in the mirror."""


class Evidence(NamedTuple):
    size: Shape
    """The median height and width."""
    is_varied: bool
    """Whether the pictures differ much in size, but little in shape, as people's photos do."""
    is_thin: bool
    """Whether all classes but the commonest are, as vessels, cracks and membranes are."""
    flips: str | None
    """The `direction` in which a mirror image is as likely a picture."""


def gather_evidence(train: Split) -> Evidence:
    masks = masks_of(train)
    sizes = np.array([mask.size for mask in masks.values])
    size, classes = np.median(sizes, axis=0), masks.pixel_counts.shape[1]
    small, large = np.quantile(sizes.prod(axis=1), [0.1, 0.9])
    stretch = sizes[:, 0] / sizes[:, 1] / (size[0] / size[1])
    is_varied = large > 1.5 * small and np.quantile(np.maximum(stretch, 1 / stretch), 0.9) < 2.1

    def count(mask: Array) -> Array:
        return np.bincount(mask.ravel(), minlength=classes)[:classes]

    kept, either, halves = np.zeros(classes), np.zeros(classes), np.zeros((2, 2, classes))
    most = int(np.clip(4 * SURVEYED_PIXELS / size.prod(), 4, SURVEYED_MASKS))
    for position in evenly_spaced(len(train), most):
        mask = masks.read(position)
        coarse = resized_mask(mask, tuple(-(-side // COARSE_STEP) for side in mask.shape))
        coarse = resized_mask(coarse, mask.shape)
        kept += (same := count(mask[mask == coarse]))
        either += count(mask) + count(coarse) - same
        halves += [list(map(count, np.array_split(mask, 2, axis))) for axis in (0, 1)]
    is_rarer = (either > 0) & (either < either.max())
    shares = halves / np.maximum(halves.sum(axis=2, keepdims=True), 1)
    is_usual = (masks.pixel_counts > 0).mean(axis=0) > 0.5
    is_sided = is_usual & (halves.min(axis=1) < SIDED * halves.sum(axis=1))
    is_even = abs(shares[:, 0] - shares[:, 1]).sum(axis=1) / 2 < LOPSIDED
    down, across = (is_even & ~is_sided.any(axis=1)).tolist()
    return Evidence(
        tuple(int(side) for side in size),
        bool(is_varied),
        bool(is_rarer.any() and (kept < THIN_IOU * either)[is_rarer].all()),
        [[None, "horizontal"], ["vertical", "both"]][down][across],
    )

"""What the training masks show of a data set, from which `init` chooses sizes and flips."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.masks.mask import resized_mask
from cnnctl.data.splits.split import Split, evenly_spaced
from cnnctl.tasks.segmentation.regions import components, merged
from cnnctl.tasks.segmentation.targets import masks_of

MIN_SURVEYED = 4
MAX_SURVEYED = 48
SURVEYED_PIXELS = 16_000_000
COARSE_STEP = 10
THIN_IOU = 0.45
"""A class is thin if its IoU is lower in a mask that keeps one pixel in `COARSE_STEP` each way."""
LOPSIDED = 0.3
"""Two halves differ if this share of pixels would have to change class to make them alike."""
SIDED = 0.05
"""A class with under this share in one half, such as a left lung, changes when mirrored."""
MIN_OBJECT_SIDE = 16
MIN_OBJECTS = 5
"""A class with fewer objects in the surveyed masks says too little of their size."""
FLIPS = {(False, True): "horizontal", (True, False): "vertical", (True, True): "both"}
"""The direction of the flips, by whether the masks are symmetric downwards and across."""


class MaskTraits(NamedTuple):
    """The traits of the training masks."""

    size: Shape
    """The median height and width."""
    is_varied: bool
    """Whether the pictures differ much in size but little in shape, as people's photos do."""
    is_thin: bool
    """Whether all classes but the commonest are thin, as vessels, cracks and membranes are."""
    flips: str | None
    """The direction of a flip after which a picture is just as likely."""
    small: float
    """The root of the area of a typical object in the class with the smallest ones, in pixels."""

    @property
    def min_zoom(self) -> float:
        """The zoom below which the small objects would be lost."""
        return min(1.0, MIN_OBJECT_SIDE / self.small)


def mask_traits(train: Split) -> MaskTraits:
    """Measure the traits on the sizes of all masks, and on the pixels of a few."""
    masks = masks_of(train)
    sizes = np.array([mask.size for mask in masks.values])
    size = np.median(sizes, axis=0)
    small, large = np.quantile(sizes.prod(axis=1), [0.1, 0.9])
    stretch = sizes[:, 0] / sizes[:, 1] / (size[0] / size[1])
    is_varied = large > 1.5 * small and np.quantile(np.maximum(stretch, 1 / stretch), 0.9) < 2.1
    count = int(np.clip(SURVEYED_PIXELS / size.prod(), MIN_SURVEYED, MAX_SURVEYED))
    surveyed = [masks.read(position) for position in evenly_spaced(len(train), count)]
    is_usual = (masks.pixel_counts > 0).mean(axis=0) > 0.5
    down, across = (_is_symmetric(surveyed, axis, is_usual) for axis in (0, 1))
    flips = FLIPS.get((down, across))
    is_thin = _are_thin(surveyed, classes=len(is_usual))
    small = min(_object_sides(surveyed, classes=len(is_usual)), default=float(size.min()))
    return MaskTraits(tuple(map(int, size)), bool(is_varied), is_thin, flips, small)


def _object_sides(masks: list[Array], classes: int) -> Iterator[float]:
    """Yield the side of each class's typical object: half of its pixels lie in smaller ones."""
    found = []
    for mask in masks:
        runs, ids = components(mask)
        found.append(merged(runs.as_regions(runs.read(mask)), ids)[0])
    regions = np.concatenate(found)
    for label in range(classes):
        if len(areas := regions["area"][regions["label"] == label]) >= MIN_OBJECTS:
            yield math.sqrt(np.quantile(areas, 0.5, weights=areas, method="inverted_cdf"))


def _are_thin(masks: list[Array], classes: int) -> bool:
    """Return whether every class but the commonest is lost when the masks are made coarse."""
    intersection = np.zeros(classes)
    union = np.zeros(classes)
    for mask in masks:
        coarse = resized_mask(mask, tuple(-(-side // COARSE_STEP) for side in mask.shape))
        coarse = resized_mask(coarse, mask.shape)
        same = _pixel_counts(mask[mask == coarse], classes)
        intersection += same
        union += _pixel_counts(mask, classes) + _pixel_counts(coarse, classes) - same
    is_rarer = (union > 0) & (union < union.max())
    return bool(is_rarer.any() and (intersection < THIN_IOU * union)[is_rarer].all())


def _is_symmetric(masks: list[Array], axis: int, is_usual: Array) -> bool:
    """Return whether both halves hold the same classes. `is_usual` flags those in most masks."""
    halves = np.zeros((2, len(is_usual)))
    for mask in masks:
        halves += [_pixel_counts(half, len(is_usual)) for half in np.array_split(mask, 2, axis)]
    first, second = halves / np.maximum(halves.sum(axis=1, keepdims=True), 1)
    is_sided = is_usual & (halves.min(axis=0) < SIDED * halves.sum(axis=0))
    return bool(abs(first - second).sum() / 2 < LOPSIDED and not is_sided.any())


def _pixel_counts(mask: Array, classes: int) -> Array:
    return np.bincount(mask.ravel(), minlength=classes)[:classes]

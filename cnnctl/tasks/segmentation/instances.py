"""What the training masks say of single objects: how small they can be, and where they touch.

Two objects of one class are told apart by their numbers, shapes or files, or by a gap between
them. An object's *border* is the part of it that lies close to another object of its class.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.parallel import map_ahead
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.edges import over_window
from cnnctl.data.masks.mask import Mask, resized_mask
from cnnctl.data.masks.reading import read_instances, read_mask
from cnnctl.data.splits.split import evenly_spaced
from cnnctl.tasks.segmentation.regions import Runs, components, merged

MIN_SURVEYED = 4
MAX_SURVEYED = 250
SURVEYED_PIXELS = 16_000_000
BORDER_WIDTH = 3
"""In pixels as the network sees them. Objects with a narrower gap between them have borders."""
BACKGROUND_SPAN = 0.6
"""The background has a piece whose box covers more than this share of a picture, on average."""
MIN_TOUCHING = 0.03
"""A class gets borders if at least this share of its objects touch another."""
MAX_BORDER_SHARE = 0.5
"""A class with more of its pixels in borders is too fine to leave interiors."""


class TrueObjects(NamedTuple):
    """The objects of one training mask."""

    classes: Array
    """The class of each pixel."""
    runs: Runs
    ids: Array
    """Each run's index into `regions`."""
    regions: Array

    @classmethod
    def read(cls, mask: Mask, coding: MaskCoding, size: Shape | None = None) -> "TrueObjects":
        """Read a mask, and find its objects at its own size or at the given one."""
        layers = [read_mask(mask, coding), *read_instances(mask, coding)]
        layers = [resized_mask(layer, size or layer.shape) for layer in layers]
        runs, firsts = components(*layers)
        regions, distinct = merged(runs.as_regions(runs.read(layers[0])), firsts)
        return cls(layers[0], runs, distinct.searchsorted(firsts), regions)

    def border(self, label: int, min_area: float) -> Array:
        """Flag the pixels of a class that lie close to another of its objects. Specks have none."""
        counts = (self.regions["label"] == label) & (self.regions["area"] >= min_area)
        numbers = self.runs.paint(np.where(counts[self.ids], self.ids + 1, 0).astype(np.int32))
        highest = over_window(numbers, np.maximum, BORDER_WIDTH)
        lowest = over_window(np.where(numbers, numbers, len(counts)), np.minimum, BORDER_WIDTH)
        return np.asarray((numbers > 0) & (lowest < highest))


def with_borders(mask: Mask, coding: MaskCoding, size: Shape) -> Array:
    """Return the channel that the network should choose for each pixel of the resized mask."""
    if not coding.borders:
        return resized_mask(read_mask(mask, coding), size)
    objects = TrueObjects.read(mask, coding, size)
    channels, shrinkage = objects.classes.copy(), math.prod(size) / math.prod(mask.size)
    for channel, label in enumerate(coding.borders, len(coding.classes)):
        channels[objects.border(label, shrinkage * (coding.min_areas[label] or 0))] = channel
    return channels


def learn_min_areas(masks: Sequence[Mask], coding: MaskCoding) -> list[int | None]:
    """Return the least area of an object of each class, with None for the background."""
    found, spans = [], []
    for objects in _survey(masks, coding):
        regions = objects.regions[objects.regions["label"] < len(coding.classes)]
        boxes = (regions["right"] - regions["left"]) * (regions["bottom"] - regions["top"])
        spans.append(np.zeros(len(coding.classes)))
        np.maximum.at(spans[-1], regions["label"], boxes / objects.classes.size)
        found.append(regions)
    regions, span = np.concatenate(found), np.mean(spans, axis=0)
    background = int(span.argmax()) if span.max() > BACKGROUND_SPAN else None
    if coding.instances or coding.form == "shapes":
        background = 0
    return [
        None if label == background else _min_area(regions["area"][regions["label"] == label])
        for label in range(len(coding.classes))
    ]


def _min_area(areas: Array) -> int:
    """Return half the area of the smallest true objects, among components that include specks.

    Specks may outnumber the objects, but they hold few of the pixels. So the yardstick is the area
    below which 5% of the class's pixels lie, and what has less than a tenth of it is a speck.
    """
    if not len(areas):
        return 1
    yardstick = np.quantile(areas, 0.05, weights=areas, method="inverted_cdf")
    return max(1, int(np.quantile(areas[10 * areas >= yardstick], 0.02, method="lower") / 2))


def touching_classes(masks: Sequence[Mask], coding: MaskCoding) -> list[int]:
    """Return the classes whose objects touch often enough for the network to learn borders."""
    if None not in coding.min_areas:
        return []  # In a scene without background, a thin gap is something that stands in front.
    labels = {label: least for label, least in enumerate(coding.min_areas) if least}
    touching, count, border_pixels, pixels = np.zeros((4, len(coding.classes)))
    for objects in _survey(masks, coding):
        ids, regions = objects.runs.paint(objects.ids), objects.regions
        for label, least in labels.items():
            areas = regions["area"][(regions["label"] == label) & (regions["area"] >= least)]
            count[label] += len(areas)
            pixels[label] += areas.sum()
            if len(areas) > 1:
                on_border = ids[objects.border(label, least)]
                touching[label] += len(np.unique(on_border))
                border_pixels[label] += len(on_border)
    is_learnable = (touching > MIN_TOUCHING * count) & (border_pixels < MAX_BORDER_SHARE * pixels)
    return [label for label in labels if is_learnable[label]]


def _survey(masks: Sequence[Mask], coding: MaskCoding) -> Iterator[TrueObjects]:
    """Yield the objects of as many evenly spaced masks as are quick to read."""
    pixels = np.mean([np.prod(mask.size) for mask in masks])
    count = int(np.clip(SURVEYED_PIXELS / pixels, MIN_SURVEYED, MAX_SURVEYED))
    chosen = [masks[position] for position in evenly_spaced(len(masks), count)]
    return map_ahead(lambda mask: TrueObjects.read(mask, coding), chosen)

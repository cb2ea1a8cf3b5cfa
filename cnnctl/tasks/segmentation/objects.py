"""Finding the objects in a predicted mask, a band of rows at a time.

An object is a connected component of one class. A model with borders also marks where objects
touch. Its objects are the components of the interiors, which then grow back over the borders.
"""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.splits.splitter import link_groups
from cnnctl.program.primitives import VOID
from cnnctl.tasks.segmentation.instances import BORDER_WIDTH
from cnnctl.tasks.segmentation.regions import REGION, components, find_runs, merged
from cnnctl.tasks.tiling.pictures import Picture

OBJECT_COLUMNS = ("label", "area", "x", "y", "left", "top", "right", "bottom")
USUAL_MIN_AREA = 20
"""The least area of an object, for a model that has stored none."""
BYTES_PER_PIXEL = 500
"""Labelling a pixel of noise takes half of this, which leaves the rest to the network."""
GROWTH = 3 * BORDER_WIDTH
"""How far an interior grows at most, in pixels as the network sees them."""


def min_areas(coding: MaskCoding, given: int | None) -> Array:
    """Return the least area of an object of each class. That of the background is infinite."""
    stored = coding.min_areas or [None] + [USUAL_MIN_AREA] * (len(coding.classes) - 1)
    return np.array([np.inf if n is None else n if given is None else given for n in stored])


class ObjectFinder:
    """Collects one picture's objects from its mask's bands, which hold the network's channels."""

    def __init__(self, picture: Picture, coding: MaskCoding, least: Array, memory: int) -> None:
        """Prepare to keep the objects that have at least the area `least` of their class."""
        self._height, width = picture.size
        self._classes = np.array(coding.channel_classes)
        self._least = least
        enlargement = max(np.divide(picture.size, picture.zoomed))
        self._reach = math.ceil(GROWTH * enlargement) if coding.borders else 0
        self._rows_at_once = max(1, self._reach, memory // BYTES_PER_PIXEL // width)
        self._finished: list[Array] = []
        # The last rows are kept, since objects may go on below them or grow into them.
        self._tail, self._tail_ids = np.empty((0, width), np.uint8), np.empty((0, width), int)
        self._top = 0  # The row of the picture at which the tail starts.
        self._measured = 0  # How many rows of the tail have been measured.
        self._open, self._open_ids = np.empty(0, REGION), np.empty(0, int)

    def add(self, band: Array) -> None:
        """Take the next rows of the mask."""
        for top in range(0, len(band), self._rows_at_once):
            self._advance(np.concatenate([self._tail, band[top : top + self._rows_at_once]]))

    def objects(self) -> Array:
        """Return each object's `REGION` from the top down, once all bands have been added."""
        found = np.concatenate([*self._finished, self._without_specks(self._open)])
        return np.sort(found, order=["top", "left"])

    def _advance(self, window: Array) -> None:
        """Measure the rows of the window that later ones cannot change, and keep its new tail."""
        ids, open_ids = self._label(window)
        is_last = self._top + len(window) == self._height
        end = len(window) if is_last else max(self._measured, len(window) - self._reach)
        rows = slice(self._measured, end)
        grown = self._grown(window, ids)[rows]
        runs = find_runs(grown)
        pieces = runs.as_regions(self._classes[runs.read(window[rows])], self._top + rows.start)
        regions, region_ids = merged(
            np.concatenate([self._open, pieces]), np.concatenate([open_ids, runs.read(grown)])
        )
        cut = max(0, end - max(1, self._reach))
        self._tail, self._tail_ids = window[cut:], ids[cut:]
        self._top, self._measured = self._top + cut, end - cut
        is_open = np.isin(region_ids, self._tail_ids)
        self._open, self._open_ids = regions[is_open], region_ids[is_open]
        self._finished.append(self._without_specks(regions[~is_open]))

    def _label(self, window: Array) -> tuple[Array, Array]:
        """Return each pixel's component, and the components to which the open regions belong."""
        runs, ids = components(window)
        # Runs of the tail that had one id are linked, through rows that are no longer held.
        held = runs.starts < self._tail.size
        before = self._tail_ids.ravel()[runs.starts[held]]
        old_ids, firsts, inverse = np.unique(before, return_index=True, return_inverse=True)
        pairs = np.stack([ids[held], ids[firsts][inverse]], axis=1)
        ids = link_groups(len(ids), [], pairs)[ids]
        return runs.paint(ids), ids[firsts][old_ids.searchsorted(self._open_ids)]

    def _grown(self, window: Array, ids: Array) -> Array:
        """Return the ids after each border pixel has joined the nearest interior of its class."""
        if not self._reach:
            return ids
        channels, grown = np.pad(window, 1, constant_values=VOID).ravel(), np.pad(ids, 1)
        row = grown.shape[1]
        steps = np.array([-row, -1, 1, row, -row - 1, -row + 1, row - 1, row + 1])
        waiting = np.flatnonzero((channels >= len(self._least)) & (channels != VOID))
        for _ in range(self._reach):
            own = self._classes[channels[waiting]]
            is_source = channels[waiting[:, None] + steps] == own[:, None]
            is_reached = is_source.any(axis=1)
            reached = waiting[is_reached]
            grown.flat[reached] = grown.flat[reached + steps[is_source[is_reached].argmax(axis=1)]]
            channels[reached], waiting = own[is_reached], waiting[~is_reached]
        return grown[1:-1, 1:-1]

    def _without_specks(self, regions: Array) -> Array:
        return np.asarray(regions[regions["area"] >= self._least[regions["label"]]])


def object_columns(objects: Array, names: list[str]) -> dict[str, Array]:
    """Return the `OBJECT_COLUMNS`. A centre counts from the picture's corner, as a box does."""
    x, y = (np.round(objects[key] / objects["area"] + 0.5, 2) for key in ("sum_x", "sum_y"))
    derived = {"label": np.array(names, object)[objects["label"]], "x": x, "y": y}
    return {key: derived[key] if key in derived else objects[key] for key in OBJECT_COLUMNS}

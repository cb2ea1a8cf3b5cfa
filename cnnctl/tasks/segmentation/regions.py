"""Connected components of a mask, and their measures.

The work is done on runs, which are stretches of equal pixels in a row. A mask has far fewer runs
than pixels, so NumPy suffices. Pixels that touch at a corner are connected.
"""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.splits.splitter import link_groups

MEASURES = ("label", "area", "sum_x", "sum_y", "left", "top", "right", "bottom")
REGION = np.dtype([(name, np.int64) for name in MEASURES])
"""A region's class, pixel count, sums of coordinates and box. `right` and `bottom` lie outside."""
MERGERS = (np.maximum, np.add, np.add, np.add, np.minimum, np.minimum, np.maximum, np.maximum)
"""How the pieces of a region combine in each of the `MEASURES`."""


class Runs(NamedTuple):
    """The runs that make up a picture, row by row."""

    starts: Array
    """The flat index of each run's first pixel."""
    lengths: Array
    width: int

    def read(self, pixels: Array) -> Array:
        """Return each run's value in a picture."""
        return np.asarray(pixels.ravel()[self.starts])

    def paint(self, values: Array) -> Array:
        """Return the picture in which each run has its value."""
        return values.repeat(self.lengths).reshape(-1, self.width)

    def as_regions(self, labels: Array, first_row: int = 0) -> Array:
        """Return each run as a `REGION` of its own."""
        y, x = np.divmod(self.starts + first_row * self.width, self.width)
        area = self.lengths
        sums = area * (2 * x + area - 1) // 2, area * y
        return np.rec.fromarrays([labels, area, *sums, x, y, x + area, y + 1], dtype=REGION)


def find_runs(*layers: Array) -> Runs:
    """Return the runs along which none of these pictures changes."""
    is_start = np.zeros(layers[0].shape, bool)
    is_start[:, 0] = True
    for layer in layers:
        is_start[:, 1:] |= layer[:, 1:] != layer[:, :-1]
    starts = np.flatnonzero(is_start)
    return Runs(starts, np.diff(starts, append=is_start.size), layers[0].shape[1])


def components(*layers: Array) -> tuple[Runs, Array]:
    """Return the runs, and for each the first run of its connected component."""
    runs = find_runs(*layers)
    starts, lengths, width = runs
    upper = np.flatnonzero(starts < layers[0].size - width)
    # A run touches those in the next row from the one before its start to the one after its end.
    left, right = starts[upper] + width, (starts + lengths)[upper] + width
    first = starts.searchsorted(left - (left % width > 0), "right") - 1
    counts = starts.searchsorted(right - (right % width == 0), "right") - first
    lower = np.arange(counts.sum()) + (first + counts - counts.cumsum()).repeat(counts)
    pairs = np.stack([upper.repeat(counts), lower], axis=1)
    for layer in layers:
        values = runs.read(layer)[pairs]
        pairs = pairs[values[:, 0] == values[:, 1]]
    return runs, link_groups(len(starts), [], pairs)


def merged(pieces: Array, ids: Array) -> tuple[Array, Array]:
    """Join the regions that have the same id, and return the results with their ascending ids."""
    order = np.argsort(ids)
    distinct, firsts = np.unique(ids[order], return_index=True)
    regions = np.empty(len(distinct), REGION)
    for name, merger in zip(MEASURES, MERGERS, strict=True):
        regions[name] = merger.reduceat(pieces[name][order], firsts)
    return regions, distinct

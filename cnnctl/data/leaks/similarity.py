"""A rank test of whether pictures look more like their partners than like other pictures.

An *anchor* is compared with a few *partners*, which may be of its group, and with *controls*, which
are not. Its score is the chance that as many controls would all look less like it than its closest
partner does. The mean score is 0.5 for unrelated partners, and 1 for those of a perfect group.

There is a score for each of four *aspects*: colour, texture, both together, and layout.
"""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.layout_index import LAYOUT_SIZE, turn_invariant_layouts

COLOUR, TEXTURE, LAYOUT = slice(0, 6), slice(6, 14), slice(14, 14 + LAYOUT_SIZE)
"""These are the columns of the features."""
BATCH_SIZE = 512
MIN_Z = 4
"""A mean score must lie this many standard errors above 0.5, since many groupings are tried."""
CHANCE_VARIANCE = 1 / 12
"""The variance of one score by chance, when it is uniform between 0 and 1."""


def least_significant_score(independent_scores: float) -> float:
    """Return the lowest mean of this many scores that chance does not explain."""
    return 0.5 + MIN_Z * math.sqrt(CHANCE_VARIANCE / independent_scores)


class SimilarityTest:
    """Scores the pictures in `rows`, which are in random order and are named by position there.

    Features are computed on first use, since a large set is tested on few of its pictures.
    """

    def __init__(self, colours: Array, thumbnails: Array, rows: Array) -> None:
        self._colours, self._thumbnails, self._rows = colours, thumbnails, rows
        self._features = np.zeros((len(rows), LAYOUT.stop), np.float32)
        self._is_computed = np.zeros(len(rows), bool)
        deviations = self._compute(rows[:BATCH_SIZE]).std(0, dtype=np.float64)
        # Colour and texture count alike in their sum, however many features each has.
        self._scales = np.ones(LAYOUT.stop)
        for columns in (COLOUR, TEXTURE):
            spread = deviations[columns] * math.sqrt(columns.stop - columns.start)
            self._scales[columns] = np.where(spread > 0, spread, 1)

    def scores(self, anchors: Array, partners: Array, controls: Array) -> Array:
        """Return [aspect, anchor] scores, which are NaN where partners or controls are lacking.

        `partners` and `controls` have a row for each anchor, which is padded with -1.
        """
        partner_counts, control_counts = (partners >= 0).sum(1), (controls >= 0).sum(1)
        closest = np.where(partners >= 0, self._distances(anchors, partners), np.inf).min(-1)
        signs = np.sign(self._distances(anchors, controls) - closest[..., None])
        farther = ((signs + 1) / 2 * (controls >= 0)).sum(-1)  # A tie counts half.
        shares = farther / np.maximum(control_counts, 1)
        return np.where(partner_counts * control_counts > 0, shares**partner_counts, np.nan)

    def _distances(self, anchors: Array, others: Array) -> Array:
        """Return the squared distances as [aspect, anchor, other]."""
        needed = np.union1d(anchors, others[others >= 0])
        needed = needed[~self._is_computed[needed]]
        for start in range(0, len(needed), BATCH_SIZE):
            batch = needed[start : start + BATCH_SIZE]
            self._features[batch] = self._compute(self._rows[batch]) / self._scales
        self._is_computed[needed] = True
        gaps = self._features[others] - self._features[anchors, None]
        colour, texture, layout = (
            np.vecdot(gaps[..., columns], gaps[..., columns])
            for columns in (COLOUR, TEXTURE, LAYOUT)
        )
        return np.stack([colour, texture, colour + texture, layout])

    def _compute(self, rows: Array) -> Array:
        thumbnails = self._thumbnails[rows]
        colours = self._colours[rows] if self._colours.size else np.zeros((len(rows), COLOUR.stop))
        return np.hstack([colours, _textures(thumbnails), turn_invariant_layouts(thumbnails)])


def _textures(thumbnails: Array) -> Array:
    """Return the mean and deviation of the grey levels, and the edges' strength at three scales."""
    grey: Array = thumbnails.astype(np.float32)
    features = [grey.mean((1, 2)), grey.std((1, 2))]
    for _ in range(3):
        edges = [np.abs(np.diff(grey, axis=axis)).mean((1, 2)) for axis in (1, 2)]
        features += [np.log1p(np.minimum(*edges)), np.log1p(np.maximum(*edges))]
        rows = grey[:, ::2] + grey[:, 1::2]
        grey = (rows[..., ::2] + rows[..., 1::2]) / 4
    return np.column_stack(features)

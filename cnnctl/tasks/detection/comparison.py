"""How `compare` tests two detectors against each other."""

from collections.abc import Collection
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.comparison import Comparison, PairedSamples
from cnnctl.metrics.paired import Paired, compare_means
from cnnctl.tasks.detection.matching import LEVELS_OF_SCORES, Matching, Ranking, class_mean
from cnnctl.tasks.detection.metrics import blocks_of


class BoxComparison(Comparison):
    """Tests `map50` and `map`.

    They are not sums over pictures, so the paired test takes the jackknife's pseudo-values (Tukey,
    1958), which say what each block of pictures adds to a score.
    """

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """Give each picture's `Matching` as its truth, since the other fields hold only numbers."""
        return super().samples(spec, measured)._replace(truth=measured.results.matchings)

    def same_truth(self, first: Array, second: Array) -> Array:
        def is_same(ours: Matching, theirs: Matching) -> bool:
            return np.array_equal(ours.true.corners, theirs.true.corners)

        return np.fromiter(map(is_same, first, second), bool)

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        blocks = blocks_of(group_ids)
        models = [Ranking.of_each_class(each.truth).values() for each in (first, second)]
        scores = {}
        for key, levels in LEVELS_OF_SCORES.items():
            ours, theirs = (_pseudo_values(rankings, levels, blocks) for rankings in models)
            scores[key] = compare_means(ours, theirs, np.arange(len(ours)))
        return scores


def _pseudo_values(rankings: Collection[Ranking], levels: range, blocks: Array) -> Array:
    """Return a value for each block, with the score as their mean and the jackknife's spread."""
    others = [np.float64(1) * (blocks != block) for block in range(blocks.max() + 1)]
    without = np.array([class_mean(rankings, levels, weights) for weights in others])
    return np.asarray(class_mean(rankings, levels) + (len(others) - 1) * (without.mean() - without))

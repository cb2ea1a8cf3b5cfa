"""How two segmentation models are compared."""

from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.comparison import Comparison, PairedSamples
from cnnctl.metrics.formulas import mean_iou
from cnnctl.metrics.paired import Paired, compare_sums


class MaskComparison(Comparison):
    """Tests the mean IoU, from each picture's count table."""

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """A mask is known by its classes' areas, since their order and names do not matter."""
        tables = measured.results.tables
        return PairedSamples(np.sort(tables[:, 2], axis=1), measured.results.errors, tables)

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        return {"mean_iou": compare_sums(mean_iou, first.extra, second.extra, group_ids)}

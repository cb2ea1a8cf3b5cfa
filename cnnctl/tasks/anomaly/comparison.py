"""How two anomaly detectors are compared."""

from typing import Any

from cnnctl.core.arrays import Array
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.comparison import Comparison, PairedSamples
from cnnctl.metrics.paired import Paired, compare_rankings, compare_shares


class AnomalyComparison(Comparison):
    """Tests the ROC AUC or, with only one kind of sample, the recall or the false alarm rate."""

    def samples(self, spec: ModelSpec, measured: Measurement[Any]) -> PairedSamples:
        """Add the scores in thresholds, so that those of several folds can be ranked together."""
        scores = measured.results.severity / (spec.threshold or 1)
        return super().samples(spec, measured)._replace(extra=scores)

    def scores(
        self, first: PairedSamples, second: PairedSamples, group_ids: Array
    ) -> dict[str, Paired]:
        is_faulty = first.truth == 1
        if is_faulty.all():
            return {"recall": compare_shares(1 - first.errors, 1 - second.errors, group_ids)}
        if not is_faulty.any():
            return {"false_alarm_rate": compare_shares(first.errors, second.errors, group_ids)}
        return {"roc_auc": compare_rankings(first.extra, second.extra, is_faulty, group_ids)}

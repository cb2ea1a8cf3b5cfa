"""What `audit` does with good and faulty samples."""

from cnnctl.core.arrays import Array
from cnnctl.tasks.label_checks.base import Evidence, LabelCheck


class FaultCheck(LabelCheck):
    """Leaves the labels alone, and lets only the samples that are labelled good be odd."""

    def may_be_odd(self, targets: Array) -> Array:
        return targets.astype(bool)

    def judge(self, evidence: Evidence) -> str:
        return (
            "labels, as faults are of no one kind; look for faults among the odd samples, which "
            "are all labelled good"
        )

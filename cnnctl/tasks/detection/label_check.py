"""What `audit` checks of boxes, besides all that loading them reports."""

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.tasks.label_checks.base import Evidence, LabelCheck


class BoxCheck(LabelCheck):
    """Flags the copies of a picture that are marked with other objects."""

    def photo_shape(self, preferred: Shape) -> None:
        """Return None, so that pictures are loaded at the size that training would use."""
        return None

    def conflicting(self, targets: Array, sets: list[list[int]]) -> list[list[int]]:
        def classes(sample: int) -> bytes:
            return np.sort(targets[sample].classes).tobytes()

        return [samples for samples in sets if len(set(map(classes, samples))) > 1]

    def judge(self, evidence: Evidence) -> str:
        """Return what is not checked, in words that follow "Not checked:"."""
        return (
            "whether the boxes are drawn rightly; after training, the report shows the pictures "
            "in which the model disagrees with them most"
        )

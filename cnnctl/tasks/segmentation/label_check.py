"""What `audit` checks of masks: that they are there, and can be decoded."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.core.parallel import map_ahead
from cnnctl.core.reporter import Reporter, Skipped
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.masks.class_marks import count_file
from cnnctl.data.masks.mask import Mask
from cnnctl.data.targets import RawTargets, TargetCoding, Targets
from cnnctl.tasks.label_checks.base import Evidence, LabelCheck
from cnnctl.tasks.segmentation.targets import MaskReader


class MaskCheck(LabelCheck):
    """Loads pictures as training does, and leaves what the masks show unjudged."""

    def tolerant(self, source: SourceConfig) -> SourceConfig:
        """Leave the settings as they are, which keeps pictures without a mask in the audit."""
        return source  # A picture without a mask is then listed as unreadable.

    def photo_shape(self, preferred: Shape) -> None:
        """Return None, so that pictures are loaded at the size that training would use."""
        return None

    def judge(self, evidence: Evidence) -> str:
        """Return what is not checked, in words that follow "Not checked:"."""
        return (
            "whether the masks are drawn rightly; after training, the report shows those that the "
            "model disagrees with most"
        )


class MaskInspector(MaskReader):
    """Reports what is wrong with the masks without stopping, and keeps none of them."""

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        """Report unreadable masks and whatever training would refuse, and return no classes."""
        readable = []
        for raw in sources:
            errors = list(map_ahead(_error_of, raw.values[:, 0]))
            if faults := {str(error.file): error.message for error in errors if error}:
                reporter.notice(Skipped.of(f"{raw.origin}: cannot read {list(faults)}", faults))
            if not all(errors):
                readable.append(raw.select(np.array([not error for error in errors])))
        try:
            if readable:
                super().coding(config, readable, reporter)
        except InputError as error:
            reporter.notice(f"train would refuse this: {error}")
        return TargetCoding(task=self.task)

    def encode(self, coding: TargetCoding, raw: RawTargets) -> Targets:
        return Targets.empty(len(raw.values))

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> Iterator[str]:
        return iter(())


def _error_of(mask: Mask) -> InputError | None:
    """Return the error that decoding a mask's files raises, if any."""
    try:
        for path in mask.files if mask.shapes is None else ():
            count_file(path)
    except InputError as error:
        return error
    return None

"""What `audit` asks of a task, in order to find wrong labels and other targets.

They are found as in confident learning (Northcutt et al., 2021): each one is compared with
out-of-fold predictions, which come from models that have not seen its sample. In place of that
paper's thresholds, a model of the noise gives the posterior odds that a target is wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.config import SourceConfig
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import TargetCoding

EM_STEPS = 60
"""The steps of expectation maximisation by which a noise model is fitted."""
INITIAL_NOISE_RATE = 0.05
MAX_NOISE_RATE = 0.4
MIN_GROUPS = 12
TOO_FEW_GROUPS = (
    f"labels, which takes {MIN_GROUPS} samples that are neither copies nor of one group"
)


class Evidence(NamedTuple):
    """What is known of all samples when their targets are judged."""

    targets: Array
    coding: TargetCoding
    group_ids: Array
    """An id for each sample, which it shares with its copies and the members of its group."""
    copy_ids: Array
    """An id for each sample, which it shares with the copies that must have its target."""
    predict: Callable[[Array], Array]
    """Maps [samples, outputs] values to their out-of-fold predictions by a few models, as
    [samples, outputs, models]."""

    @property
    def has_enough_groups(self) -> bool:
        """Whether there are enough independent samples to predict one from the others."""
        return len(np.unique(self.group_ids)) >= MIN_GROUPS


class Judgement(NamedTuple):
    """What a check says of each sample's target."""

    log_odds: Array
    """The log-odds that each target is wrong, or minus infinity if it was not judged."""
    suggested: Array
    """The likeliest correction of each target, coded like the targets."""
    agreement: float
    """How well the other samples predict the targets, where 1 is perfectly."""
    is_uninformed: bool
    """Whether the features say so little that any rare target would pass for a wrong one."""
    unchecked: tuple[str, ...] = ()
    """Which targets were not judged, and why."""


@dataclass(frozen=True)
class LabelCheck:
    """How one task's data is audited. This base class serves a task that has no labels."""

    reader: TargetReader
    """What loads the targets."""

    agreement_text: ClassVar[str] = "{:.0%} of the labels are predicted as given"
    """A template that puts `Judgement.agreement` into words."""

    def tolerant(self, source: SourceConfig) -> SourceConfig:
        """Return the source with settings under which a missing target does not stop loading."""
        if source.missing_targets != "stop":
            return source
        return source.model_copy(update={"missing_targets": "drop"})

    def photo_shape(self, preferred: Shape) -> Shape | None:
        """Return the shape in which photos are loaded, or None to leave that to the reader."""
        return preferred

    def may_be_odd(self, targets: Array) -> Array:
        """Flag the samples that are expected to be unlike the others."""
        return np.zeros(len(targets), bool)

    def label(self, target: Array, coding: TargetCoding) -> Any:
        """Decode one target to the name or number that `--json` shows."""
        return None

    def conflicting(self, targets: Array, sets: list[list[int]]) -> list[list[int]]:
        """Return those sets of copies whose targets disagree."""
        return []

    def judge(self, evidence: Evidence) -> Judgement | str:
        """Judge every target, or say why not in words that follow "Not checked:"."""
        return f"labels, as the {self.reader.task} task has none that can be checked"


def noise_rate(chances_right: Array) -> float:
    """Estimate the share of wrong targets. One is added, since no set is known to be clean."""
    return min(1 - float(chances_right.sum()) / (len(chances_right) + 1), MAX_NOISE_RATE)

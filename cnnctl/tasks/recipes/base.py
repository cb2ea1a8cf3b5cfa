"""The interface of a recipe, which is how `init` chooses a config for a task.

A recipe proposes `Candidate` configs, and compares them through `Trials`, which `init` supplies.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.files import ArrayFile
from cnnctl.data.collection import TableRows
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import Fold
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.metrics.scores import Scores
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes.backbones import BackboneOption
from cnnctl.training.plan import Plan

Fields = dict[str, Any]
"""A section of a config, as its JSON has it."""
Effort = Literal["quick", "normal", "best"]

MIN_GROUPS_TO_CROSS_VALIDATE = 10


@dataclass(frozen=True)
class Candidate:
    """A config that a recipe may choose, with the data loaded as that config would load it."""

    dataset: Dataset
    data: Fields = field(default_factory=dict)
    """The keys that the recipe adds to the `data` section."""
    network: Fields = field(default_factory=dict)
    training: Fields = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """What the user is told of each choice, by its subject."""
    may_resize: bool = False
    """Whether the recipe may change the shape: not if the user gave it or flat rows showed it."""
    cost: float | None = None
    """The multiplications left for `train`, if a backbone's share of them needs counting."""

    def updated(self, **sections: Fields) -> Self:
        """Return a copy with keys added to `data`, `network`, `training` or `reasons`."""
        return replace(self, **{name: getattr(self, name) | new for name, new in sections.items()})

    @property
    def shape(self) -> Shape:
        """The shape of the network's input."""
        return self.dataset.preprocessing.input_shape

    @property
    def sample_count(self) -> int:
        """The number of samples in all splits together."""
        splits = self.dataset.train, self.dataset.validation, self.dataset.test
        return sum(len(split) for split in splits if split)

    @property
    def group_count(self) -> int:
        """The number of independent groups in the training split."""
        return len(np.unique(self.dataset.train.group_ids))

    @property
    def can_cross_validate(self) -> bool:
        return self.group_count >= MIN_GROUPS_TO_CROSS_VALIDATE


class Trials(ABC):
    """The user's request and data, and the means to try candidates inside the training split."""

    effort: Effort
    stated_shape: Shape | None
    """The shape that `--input` gives."""
    backbones: BackboneOption
    has_bfloat16: bool
    """Whether this processor has bfloat16, with which it trains about twice as fast."""
    reporter: Reporter

    @property
    @abstractmethod
    def spent(self) -> float:
        """The multiplications of all trials so far. Results from a cache count in full."""

    @abstractmethod
    def explain(self, subject: str, text: str) -> None:
        """Tell the user of a choice or, under "tried" and "not tried", of one more trial."""

    @abstractmethod
    def inputs(self) -> ArrayFile | ImageFiles | TableRows | None:
        """Return the training inputs without loading them, or None for a table of features."""

    @abstractmethod
    def source_sizes(self) -> list[int]:
        """Return the number of samples in each source, that for training first."""

    @abstractmethod
    def load(
        self, shape: Shape | None, backbone: Backbone | None = None, data: Fields | None = None
    ) -> Dataset:
        """Load the data in this shape, normalised for the backbone, with further `data` keys."""

    @abstractmethod
    def plan(self, candidate: Candidate) -> Plan:
        """Return a candidate's plan, checked as `train` will check it."""

    @abstractmethod
    def folds(self, candidate: Candidate) -> list[Fold]:
        """Return folds of the training split that respect its groups and its order in time."""

    @abstractmethod
    def train(self, candidate: Candidate, split: Split) -> Evaluator:
        """Train a candidate on some training samples, and return what scores its model."""

    @abstractmethod
    def cross_validate(self, candidate: Candidate) -> Scores:
        """Return a candidate's out-of-fold scores. The loss is infinite if training diverges."""

    @abstractmethod
    def leave_one_out(self, candidate: Candidate) -> Scores:
        """Return the left-out scores of a candidate whose solver finds them in closed form."""

    @abstractmethod
    def features(self, plan: Plan, split: Split) -> Array:
        """Return what the last layer of a plan's network reads for each sample."""


class Recipe(ABC):
    """How `init` arrives at a config for one task. No choice may depend on a clock."""

    @abstractmethod
    def choose(self, trials: Trials) -> Candidate:
        """Load the data, try what the effort allows, and return the config to write."""


def best_candidate(
    trials: Trials, losses: dict[str, tuple[Candidate, float]], lead: float
) -> Candidate:
    """Return the first named candidate, unless another's loss is lower by the share `lead`."""
    first, first_loss = next(iter(losses.values()))
    best, least = min(losses.values(), key=lambda pair: pair[1])
    chosen = best if least < (1 - lead) * first_loss else first
    listed = "; ".join(f"{name} {loss:.3g}" for name, (_, loss) in losses.items())
    too_close = "" if chosen is best else " (too close to tell, so the first stays)"
    trials.explain("tried", f"error on left-out samples (less is better): {listed}{too_close}")
    return chosen

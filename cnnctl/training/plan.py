"""All that a run trains from."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cnnctl.data.augment import Augmenter
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import ModelSpec
from cnnctl.training.config import TrainingConfig
from cnnctl.training.schedules import Length


@dataclass(frozen=True)
class Plan:
    spec: ModelSpec
    training: TrainingConfig
    train: Split
    validation: Split | None = None
    test: Split | None = None
    augmenter: Augmenter | None = None
    cache: Path | None = None
    """Where the outputs of a frozen backbone are kept between runs."""
    pictures: dict[str, Split] = field(default_factory=dict)
    """Where the parts are of tiles, the whole pictures on which each is scored in the end."""

    @cached_property
    def length(self) -> Length:
        return self.training.length(len(self.train))

    @cached_property
    def batch_size(self) -> int:
        """Of a full batch, which cannot be larger than the training part."""
        return min(self.training.batch_size, len(self.train))

    @cached_property
    def held_out(self) -> dict[str, Split]:
        """The parts that are scored but not trained on."""
        parts = {"validation": self.validation, "test": self.test}
        return {name: part for name, part in parts.items() if part is not None}

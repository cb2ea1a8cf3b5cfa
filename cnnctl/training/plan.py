"""A plan holds everything that a model is trained from: its description, settings and data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnctl.backends.base import Backend
from cnnctl.data.augment import Augmenter
from cnnctl.data.splits.split import Split
from cnnctl.inference.detector import Detector
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.base import Metrics
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.training.config import TrainingConfig
from cnnctl.training.context import Context
from cnnctl.training.schedules import Length

if TYPE_CHECKING:  # These modules import this one.
    from cnnctl.training.batches import Batches
    from cnnctl.training.head import Head
    from cnnctl.training.solvers.base import Fitted, Solver

DetectorFitter = Callable[[Model, "Head", Backend, int], Detector | None]
"""Fits an out-of-distribution detector to the trained layers, on at most so many samples."""
IntervalFitter = Callable[[Model, "Fitted", Context], list[list[float]]]
"""Measures the errors on unseen samples from which prediction intervals are made."""


@dataclass(frozen=True)
class Plan:
    """The model to train, its settings, its data, and the objects that the task supplies."""

    spec: ModelSpec
    training: TrainingConfig
    train: Split
    validation: Split | None = None
    test: Split | None = None
    augmenter: Augmenter | None = None
    cache: Path | None = None
    """The folder in which the outputs of a frozen backbone are kept between runs."""
    solver: "Solver" = field(kw_only=True)
    batches: "Batches" = field(kw_only=True)
    metrics: type[Metrics[Any]] = field(kw_only=True)
    fit_detector: DetectorFitter | None = field(default=None, kw_only=True)
    fit_intervals: IntervalFitter | None = field(default=None, kw_only=True)

    @cached_property
    def length(self) -> Length:
        return self.solver.length(self.training, len(self.train))

    @cached_property
    def batch_size(self) -> int:
        """The size of a full batch, which cannot be larger than the training split."""
        return min(self.training.batch_size, len(self.train))

    @cached_property
    def held_out(self) -> dict[str, Split]:
        """The splits that are scored but not trained on."""
        splits = {"validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train} | self.held_out

    def evaluator(self, model: Model, context: Context) -> Evaluator:
        """Return what scores a model on this plan's splits."""
        return Evaluator(model, self.metrics, context.backend, context.ranks)

"""Anomaly detection: whether a sample is unlike the good ones, which are all that training sees.

The method is PatchCore (Roth et al., 2022). The network gives each patch's distance from a memory
bank of good patches, and the largest distances make the score.
"""

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.targets import Targets
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.layers.nearest import Nearest
from cnnctl.tasks.anomaly.bank import BankSolver
from cnnctl.tasks.anomaly.scoring import AnomalyMetrics, DistanceObjective, DistancePostprocessing
from cnnctl.tasks.anomaly.targets import FaultReader, FaultTargets
from cnnctl.tasks.base import Task, lazy
from cnnctl.tasks.label_checks.base import Evidence, LabelCheck
from cnnctl.training.config import TrainingConfig
from cnnctl.training.solvers.base import Solver


class FaultCheck(LabelCheck):
    """What `cnnctl audit` checks: it judges no labels, and seeks outliers among good samples."""

    def may_be_odd(self, targets: Array) -> Array:
        """Flag the faulty samples, which are expected to be outliers."""
        return targets.astype(bool)

    def judge(self, evidence: Evidence) -> str:
        """Return why the labels are not checked, in words that follow "Not checked:"."""
        return (
            "labels, as faults are of no one kind; look for faults among the odd samples, which "
            "are all labelled good"
        )


class Anomaly(Task):
    """The task of telling whether a sample is unlike the good ones that were trained on."""

    targets = FaultReader()
    losses = ("mean_squared_error",)
    objective = DistanceObjective
    postprocessing = DistancePostprocessing
    metrics = AnomalyMetrics
    own_keys = frozenset({"training.false_alarm_rate"})
    recipe = lazy("anomaly.recipe.AnomalyRecipe")
    report = lazy("anomaly.report.AnomalyReport")
    explainer = lazy("anomaly.report.AnomalyExplainer")
    comparison = lazy("comparisons.AnomalyComparison")

    def solver(self, training: TrainingConfig) -> Solver:
        return BankSolver()

    def label_check(self) -> LabelCheck:
        return FaultCheck(self.targets)

    def check_network(self, spec: ModelSpec) -> None:
        if not isinstance((last := spec.network.nodes[-1]).layer, Nearest):
            raise last.site.error(
                f'is {last.layer.type}, but anomaly detection ends in {{"type": "nearest"}}; '
                "`cnnctl init --task anomaly` writes such a network"
            )

    def output_count(self, output_shape: Shape) -> int:
        return 0

    def random_targets(self, spec: ModelSpec, count: int, random: "np.random.Generator") -> Targets:
        return FaultTargets(np.zeros(count, np.int32))

"""Anomaly detection: whether a sample is unlike the good ones, which are all that training sees.

The method is PatchCore (Roth et al., 2022). The network gives each patch's distance from a memory
bank of good patches, and the largest distances make the score.
"""

from typing import TYPE_CHECKING

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Shape
from cnnctl.data.targets import Targets
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.layers.nearest import Nearest
from cnnctl.tasks.anomaly.bank import BankSolver
from cnnctl.tasks.anomaly.scoring import AnomalyMetrics, DistanceObjective, DistancePostprocessing
from cnnctl.tasks.anomaly.targets import FaultReader, FaultTargets
from cnnctl.tasks.base import Task
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.training.config import TrainingConfig
from cnnctl.training.solvers.base import Solver

if TYPE_CHECKING:
    from cnnctl.metrics.comparison import Comparison
    from cnnctl.tasks.explainers import Explainer
    from cnnctl.tasks.recipes.base import Recipe
    from cnnctl.tasks.reports.base import Report


class Anomaly(Task):
    targets = FaultReader()
    losses = ("mean_squared_error",)
    objective = DistanceObjective
    postprocessing = DistancePostprocessing
    metrics = AnomalyMetrics
    own_keys = frozenset({"training.false_alarm_rate"})

    def explainer(self, model: Model, backend: Backend, layer: str | None = None) -> "Explainer":
        from cnnctl.tasks.anomaly.explainer import AnomalyExplainer

        return AnomalyExplainer(model, backend, layer)

    def solver(self, training: TrainingConfig) -> Solver:
        return BankSolver()

    def label_check(self) -> LabelCheck:
        from cnnctl.tasks.anomaly.label_check import FaultCheck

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

    def recipe(self) -> "Recipe":
        from cnnctl.tasks.anomaly.recipe import AnomalyRecipe

        return AnomalyRecipe()

    def report(self) -> "Report":
        from cnnctl.tasks.anomaly.report import AnomalyReport

        return AnomalyReport()

    def comparison(self) -> "Comparison":
        from cnnctl.tasks.anomaly.comparison import AnomalyComparison

        return AnomalyComparison()

"""The base class of tasks.

A task supplies objects (a target reader, a loss, metrics and so on), so that no other code has to
ask which task it has.

A `ModelSpec` describes a model apart from its weights. A `Plan` adds the training settings and the
data splits. A `TargetCoding` says which class or target each output stands for. A `place` is the
config key that an error message points to.
"""

import math
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.augment import Augmenter, Mosaic
from cnnctl.data.config import DataConfig
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import TargetCoding, Targets
from cnnctl.inference.postprocessing import Postprocessing
from cnnctl.inference.predictor import Predictor
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.base import Metrics
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.network.network import Network, Output
from cnnctl.network.objective import Objective, check_output
from cnnctl.program.primitives import LossKind
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.training.batches import Batches
from cnnctl.training.config import TrainingConfig
from cnnctl.training.losses import LossConfig
from cnnctl.training.plan import DetectorFitter, IntervalFitter, Plan
from cnnctl.training.solvers.base import Solver
from cnnctl.training.solvers.gradient import GradientSolver
from cnnctl.training.solvers.ridge import RidgeSolver

if TYPE_CHECKING:
    from cnnctl.metrics.comparison import Comparison
    from cnnctl.tasks.explainers import Explainer
    from cnnctl.tasks.recipes.base import Recipe
    from cnnctl.tasks.reports.base import Report


def lazy(path: str) -> Any:
    """Return a stand-in for a class in this package, which imports the class when it is called.

    `predict` then starts without loading recipes, reports and the like.
    """
    module, _, name = f"{__package__}.{path}".rpartition(".")
    return staticmethod(lambda *arguments: getattr(import_module(module), name)(*arguments))


class Task:
    """What one kind of learning needs. A subclass names its objects, and inherits the others."""

    targets: ClassVar[TargetReader]
    losses: ClassVar[tuple[LossKind, ...]]
    """The losses that a config may choose. The first is the default."""
    objective: ClassVar[type[Objective]] = Objective
    batches: ClassVar[Batches] = Batches()
    postprocessing: ClassVar[type[Postprocessing]]
    predictor: ClassVar[type[Predictor]] = Predictor
    metrics: ClassVar[type[Metrics[Any]]]
    evaluator: ClassVar[type[Evaluator]] = Evaluator
    fit_detector: DetectorFitter | None = None
    """What fits the model's out-of-distribution detector, if it gets one."""
    fit_intervals: IntervalFitter | None = None
    """What measures the errors for the model's prediction intervals, if it gets them."""
    own_keys: ClassVar[frozenset[str]] = frozenset()
    """The config keys that this task takes, of those that most tasks refuse."""

    @property
    def name(self) -> str:
        return self.targets.task

    def solver(self, training: TrainingConfig) -> Solver:
        """Return the solver that the settings ask for."""
        return RidgeSolver() if training.is_ridge else GradientSolver()

    def make_objective(self, loss: LossConfig) -> Objective:
        """Return the objective for a config's loss, refusing settings that do not apply to it."""
        kind = loss.type or self.losses[0]
        if kind not in self.losses:
            raise InputError(
                f"found {kind}, which does not suit {self.name}; use {listing(self.losses)}",
                place="training.loss",
            )
        allowed = self.objective(kind).settings()
        if unsuited := [key for key in loss.settings if key not in allowed]:
            raise InputError(
                f"does not apply to {kind} for {self.name}; remove it",
                place=f"training.loss.{unsuited[0]}",
            )
        weighted, dice = loss.class_weights is not None, loss.dice if "dice" in allowed else 0.0
        return self.objective(kind, loss.label_smoothing, loss.delta, weighted, dice)

    def make_plan(
        self,
        spec: ModelSpec,
        training: TrainingConfig,
        train: Split,
        validation: Split | None = None,
        test: Split | None = None,
        augmenter: Augmenter | None = None,
        cache: Path | None = None,
    ) -> Plan:
        """Return a plan on these splits as they are, with this task's objects."""
        return Plan(
            *(spec, training, train, validation, test, augmenter, cache),
            solver=self.solver(training),
            batches=self.batches,
            metrics=self.metrics,
            fit_detector=self.fit_detector,
            fit_intervals=self.fit_intervals,
        )

    def make_evaluator(self, model: Model, backend: Backend, tta: bool = False) -> Evaluator:
        """Return what scores a finished model on samples as they are loaded."""
        return self.evaluator(model, self.metrics, backend, tta=tta)

    def label_check(self) -> LabelCheck:
        """Return what `audit` checks the targets with. The default says that there are none."""
        return LabelCheck(self.targets)

    def explainer(self, model: Model, backend: Backend, layer: str | None = None) -> "Explainer":
        """Return what `explain` and `serve` draw with, or raise the reason why there is none."""
        raise InputError(f"the task {self.name} has no class or target to explain")

    def embedding(self, network: Network) -> Output:
        """Return the features that sum a sample up: those that the last dense layer reads.

        A network that ends in a map gives the means of its widest map, which has seen the most.
        """
        weighted = [node for node in network.nodes if node.flops]
        if not weighted or weighted[-1].layer.is_dense:
            return Output(weighted[-1].inputs[0] if weighted else network.input)
        maps = (node.inputs[0] for node in reversed(weighted))
        return Output(max(maps, key=lambda value: value.shape[-1]), is_pooled=True)

    def check_keys(self, data: DataConfig, training: TrainingConfig) -> None:
        """Refuse the config keys that only other tasks take."""
        for_masks = "applies only to segmentation"
        for_anomalies = f"applies to anomaly detection, not to {self.name}"
        has_mosaic = any(isinstance(step, Mosaic) for step in data.augment)
        keys = {
            "data.void": (data.void is not None, for_masks),
            "data.zoom": (data.zoom != 1, "applies only to segmentation and detection"),
            "data.augment": (has_mosaic, "has a mosaic, which applies only to detection"),
            "data.borders": (data.borders, for_masks),
            "training.false_alarm_rate": (training.false_alarm_rate, for_anomalies),
        }
        for place, (is_set, reason) in keys.items():
            if is_set and place not in self.own_keys:
                raise InputError(f"{reason}; remove it", place=place)

    def check_network(self, spec: ModelSpec) -> None:
        """Refuse a network that cannot give what the task needs."""
        shape, meaning = spec.postprocessing.shape, spec.postprocessing.describe_outputs()
        check_output(spec.network, spec.objective.link, shape, meaning)

    def check_plan(self, plan: Plan) -> None:
        """Refuse a plan whose settings do not suit its data."""

    def check_threshold_goal(self, plan: Plan, place: str) -> None:
        """Refuse to search for a threshold, unless there is one positive class to search for."""
        message = f"needs exactly two classes, but this is {self.name}; remove it"
        raise InputError(message, place=place)

    def check_coding(self, coding: TargetCoding) -> bool:
        """Return whether a model file's coding of the targets is whole, and is this task's."""
        return not (coding.mean or coding.deviation or coding.masks)

    def output_count(self, output_shape: Shape) -> int:
        """Return how many classes or targets a network with this output has."""
        return math.prod(output_shape)

    def random_targets(self, spec: ModelSpec, count: int, random: "np.random.Generator") -> Targets:
        """Return targets for `count` samples of noise, for the commands that run without data."""
        return Targets(random.integers(2, size=(count, spec.targets.outputs)).astype(np.float32))

    def recipe(self) -> "Recipe":
        """Return what chooses the network and its training for `init`."""
        raise InputError(f"the task {self.name} has no recipe; write its config by hand")

    def report(self) -> "Report":
        """Return what the report and the terminal show of this task's models."""
        from cnnctl.tasks.reports.base import Report

        return Report()

    def comparison(self) -> "Comparison | None":
        """Return what `compare` tests two of this task's models by, if anything."""
        return None

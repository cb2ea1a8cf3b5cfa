"""Semantic segmentation: a class for each pixel.

Loading, splitting and the search for leaks work on small views of whole pictures. Training is fed
tiles of the network's input size, and prediction and the final scores take whole pictures again.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.data.targets import TargetCoding, Targets
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.tasks.base import Task
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.tasks.segmentation.batches import TileBatches
from cnnctl.tasks.segmentation.metrics import MaskMetrics, PictureEvaluator
from cnnctl.tasks.segmentation.objective import MaskObjective
from cnnctl.tasks.segmentation.predictor import MaskPostprocessing, TiledPredictor
from cnnctl.tasks.segmentation.targets import MaskReader
from cnnctl.training.config import TrainingConfig
from cnnctl.training.solvers.base import Solver

if TYPE_CHECKING:
    from cnnctl.metrics.comparison import Comparison
    from cnnctl.tasks.explainers import Explainer
    from cnnctl.tasks.recipes.base import Recipe
    from cnnctl.tasks.reports.base import Report


class Segmentation(Task):
    targets = MaskReader()
    losses = ("cross_entropy",)
    objective = MaskObjective
    batches = TileBatches()
    postprocessing = MaskPostprocessing
    predictor = TiledPredictor
    metrics = MaskMetrics
    evaluator = PictureEvaluator
    own_keys = frozenset({"data.void", "data.zoom"})

    def explainer(self, model: Model, backend: Backend, layer: str | None = None) -> "Explainer":
        from cnnctl.tasks.segmentation.explainer import MaskExplainer

        return MaskExplainer(model, backend, layer)

    def solver(self, training: TrainingConfig) -> Solver:
        if training.is_ridge:
            raise InputError("cannot learn masks; remove it", place="training.solver")
        return super().solver(training)

    def label_check(self) -> LabelCheck:
        from cnnctl.tasks.segmentation.label_check import MaskCheck, MaskInspector

        return MaskCheck(MaskInspector())

    def check_coding(self, coding: TargetCoding) -> bool:
        return bool(coding.masks and len(coding.masks.classes) == coding.outputs)

    def output_count(self, output_shape: Shape) -> int:
        return output_shape[-1]

    def random_targets(self, spec: ModelSpec, count: int, random: "np.random.Generator") -> Targets:
        pixels = math.prod(spec.network.input_shape[:-1])
        return Targets(random.integers(spec.targets.outputs, size=(count, pixels), dtype=np.uint8))

    def recipe(self) -> "Recipe":
        from cnnctl.tasks.segmentation.recipe import SegmentationRecipe

        return SegmentationRecipe()

    def report(self) -> "Report":
        from cnnctl.tasks.segmentation.report import MaskReport

        return MaskReport()

    def comparison(self) -> "Comparison":
        from cnnctl.tasks.segmentation.comparison import MaskComparison

        return MaskComparison()

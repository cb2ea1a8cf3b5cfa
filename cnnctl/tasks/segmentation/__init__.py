"""Semantic segmentation: a class for each pixel.

Loading, splitting and the search for leaks work on small views of whole pictures. Training is fed
tiles of the network's input size, and prediction and the final scores take whole pictures again.
"""

import math

import numpy as np

from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.data.targets import TargetCoding, Targets
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.objective import check_output
from cnnctl.tasks.base import Task, lazy
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.tasks.segmentation.batches import TileBatches
from cnnctl.tasks.segmentation.metrics import MaskMetrics, PictureEvaluator
from cnnctl.tasks.segmentation.objective import MaskObjective
from cnnctl.tasks.segmentation.predictor import MaskPostprocessing, TiledPredictor
from cnnctl.tasks.segmentation.targets import MaskReader
from cnnctl.training.config import TrainingConfig
from cnnctl.training.solvers.base import Solver


class Segmentation(Task):
    """The task of giving each pixel a class."""

    targets = MaskReader()
    losses = ("cross_entropy",)
    objective = MaskObjective
    batches = TileBatches()
    postprocessing = MaskPostprocessing
    predictor = TiledPredictor
    metrics = MaskMetrics
    evaluator = PictureEvaluator
    own_keys = frozenset({"data.borders", "data.void", "data.zoom"})
    recipe = lazy("segmentation.recipe.SegmentationRecipe")
    report = lazy("segmentation.report.MaskReport")
    explainer = lazy("segmentation.report.MaskExplainer")
    comparison = lazy("comparisons.MaskComparison")

    def solver(self, training: TrainingConfig) -> Solver:
        if training.is_ridge:
            raise InputError("cannot learn masks; remove it", place="training.solver")
        return super().solver(training)

    def label_check(self) -> LabelCheck:
        from cnnctl.tasks.segmentation.label_check import MaskCheck, MaskInspector

        return MaskCheck(MaskInspector())

    def check_network(self, spec: ModelSpec) -> None:
        """Refuse a network that lacks a channel for each class and for each class's borders."""
        *size, classes = spec.postprocessing.shape
        borders = len(spec.targets.masks.borders) if spec.targets.masks else 0
        meaning = spec.postprocessing.describe_outputs()
        if borders:
            meaning += f", and data.borders asks for {borders} more"
        check_output(spec.network, spec.objective.link, (*size, classes + borders), meaning)

    def check_coding(self, coding: TargetCoding) -> bool:
        """Return whether a model file says how masks mark each of its classes."""
        return bool(coding.masks and len(coding.masks.classes) == coding.outputs)

    def output_count(self, output_shape: Shape) -> int:
        return output_shape[-1]

    def random_targets(self, spec: ModelSpec, count: int, random: "np.random.Generator") -> Targets:
        pixels = math.prod(spec.network.input_shape[:-1])
        return Targets(random.integers(spec.targets.outputs, size=(count, pixels), dtype=np.uint8))

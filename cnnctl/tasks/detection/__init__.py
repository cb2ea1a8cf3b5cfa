"""Object detection: a box and a class for each object.

A detector is a network that ends in a map of cells, which `decoding` explains. Training is fed
mosaics of the network's input size. Prediction and the final scores take whole pictures, in tiles
if they are larger than that.
"""

import numpy as np

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.data.targets import Targets
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.objective import closing_node
from cnnctl.tasks.base import Task, lazy
from cnnctl.tasks.detection.batches import MosaicBatches
from cnnctl.tasks.detection.decoding import BOX_CHANNELS, output_channels
from cnnctl.tasks.detection.evaluation import BoxEvaluator
from cnnctl.tasks.detection.label_check import BoxCheck
from cnnctl.tasks.detection.metrics import BoxMetrics
from cnnctl.tasks.detection.objective import BoxObjective
from cnnctl.tasks.detection.postprocessing import BoxPostprocessing
from cnnctl.tasks.detection.predictor import BoxPredictor
from cnnctl.tasks.detection.targets import BoxReader
from cnnctl.tasks.detection.threshold import ThresholdSolver
from cnnctl.tasks.detection.tiles import ColdTargets
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.training.config import TrainingConfig
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Solver


class Detection(Task):
    """The task of finding each object in a picture."""

    targets = BoxReader()
    losses = ("binary_cross_entropy",)
    objective = BoxObjective
    batches = MosaicBatches()
    postprocessing = BoxPostprocessing
    predictor = BoxPredictor
    metrics = BoxMetrics
    evaluator = BoxEvaluator
    own_keys = frozenset({"data.augment", "data.zoom"})
    recipe = lazy("detection.recipe.DetectionRecipe")
    report = lazy("detection.report.BoxReport")
    explainer = lazy("detection.explainer.BoxExplainer")
    comparison = lazy("detection.comparison.BoxComparison")

    def solver(self, training: TrainingConfig) -> Solver:
        if training.is_ridge:
            raise InputError("cannot learn boxes; remove it", place="training.solver")
        return ThresholdSolver()

    def label_check(self) -> LabelCheck:
        return BoxCheck(self.targets)

    def check_threshold_goal(self, plan: Plan, place: str) -> None:
        message = "takes no goal for detection; give a confidence, or remove it to have one chosen"
        raise InputError(message, place=place)

    def check_network(self, spec: ModelSpec) -> None:
        """Refuse a network that does not end in a map with the channels that `decoding` reads."""
        nodes, shape, classes = spec.network.nodes, spec.network.output_shape, spec.targets.outputs
        if shape[2:] != (output_channels(classes),):
            raise nodes[-1].site.error(
                f"the network ends in {format_shape(shape)}, but a detector ends in a map with a "
                f"channel for each class ({classes:,}) and {BOX_CHANNELS} for "
                f'the box; end it in {{"type": "conv", "filters": {output_channels(classes)}, '
                '"kernel": 1}'
            )
        if (closing := closing_node(nodes)).layer.output_range:
            raise closing.site.error(f"{closing.layer.type} would distort the boxes; remove it")

    def output_count(self, output_shape: Shape) -> int:
        return max(1, output_shape[-1] - BOX_CHANNELS)

    def random_targets(self, spec: ModelSpec, count: int, random: "np.random.Generator") -> Targets:
        """Return one box for each tile."""
        tile = spec.network.input_shape
        corners = random.random((count, 1, 4)) / 2 + [0, 0, 0.5, 0.5]
        boxes = np.fromiter((Boxes.of(each, 0).moved(tile[1::-1]) for each in corners), object)
        return ColdTargets(boxes, spec.network.output_shape, tile)

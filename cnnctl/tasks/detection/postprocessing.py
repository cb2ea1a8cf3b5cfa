"""What a detector's boxes look like to users: as rows, as counts and in an ONNX file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.inference.postprocessing import OnnxOutput, Outputs, Postprocessing
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import Network
from cnnctl.tasks.detection.suppression import MAX_OBJECTS

BOXES, SIZE = "boxes", "size"
"""The outputs that hold each picture's `Boxes`, and its height and width."""
OBJECT_COLUMNS = ("label", "confidence", "left", "top", "right", "bottom")
DEFAULT_THRESHOLD = 0.25
TILING = (
    "Resize the picture by `zoom`, and cut it into tiles of the input's size that overlap by a "
    "fifth. Fill what lies beyond the picture with 114. Add each tile's corner to its boxes, and "
    "merge two boxes of neighbouring tiles if their parts within the overlap have an IoU of 0.5."
)


class BoxPostprocessing(Postprocessing):
    """Gives each picture its `objects` and a count for each class, as `serve` answers."""

    meaning = (
        "a row for each object, the most confident first: left, top, right and bottom in the "
        "input's pixels, the confidence, and the index in `classes`; unused rows are zeros"
    )
    decision_columns = ("objects",)
    why_no_labels = "this model finds objects; use predict_objects or predict_counts"

    @property
    def classes(self) -> list[str]:
        return self.names

    @property
    def shape(self) -> Shape:
        """The shape of what the ONNX file gives for one picture."""
        return (MAX_OBJECTS, len(OBJECT_COLUMNS))

    @property
    def min_confidence(self) -> float:
        """The threshold, or the usual one for a model whose training ended before it was chosen."""
        return DEFAULT_THRESHOLD if self.threshold is None else self.threshold

    def describe_outputs(self) -> str:
        return f"boxes of {len(self.names):,} classes ({listing(self.names, 5)})"

    def value_columns(self, probabilities: bool) -> list[str]:
        return self.names

    def check_probabilities(self, place: str) -> None:
        raise InputError("each object's row has its confidence; remove it", place=place)

    def check_threshold(self, threshold: float, place: str) -> None:
        if not 0 <= threshold <= 1:
            raise InputError(f"found {threshold:g}; use a confidence from 0 to 1", place=place)

    def object_columns(self, boxes: Boxes) -> dict[str, Array]:
        """Return a table with a row for each of a picture's objects."""
        labels = np.array(self.names, object)[boxes.classes]
        numbers = boxes.confidences.astype(float).round(6), *boxes.corners.astype(float).round(2).T
        return dict(zip(OBJECT_COLUMNS, (labels, *numbers), strict=True))

    def objects(self, outputs: Outputs) -> list[list[dict[str, Any]]]:
        """Return a dictionary for each object of each picture."""
        tables = (np.array([*self.object_columns(boxes).values()]) for boxes in outputs[BOXES])
        return [[dict(zip(OBJECT_COLUMNS, row, strict=True)) for row in each.T] for each in tables]

    def counts(self, outputs: Outputs) -> Array:
        """Return the number of objects as [pictures, classes]."""
        classes = len(self.names)
        return np.array([np.bincount(boxes.classes, minlength=classes) for boxes in outputs[BOXES]])

    def cells(self, outputs: Outputs, probabilities: bool = False) -> list[Array]:
        return [np.fromiter(self.objects(outputs), object), *self.counts(outputs).T]

    def python_results(self, network: Network) -> dict[str, Callable[[Outputs], Any]]:
        return {"objects": self.objects, "counts": self.counts}

    def onnx_facts(self) -> dict[str, Any]:
        is_whole = self.preprocessing.zoom == "fit"
        stretch = "Stretch the upright picture to the input's size, and scale its boxes back."
        return {"classes": self.names, "feeding": stretch if is_whole else TILING}

    def onnx_outputs(
        self, graph: OnnxBuilder, network: Network, outputs: str
    ) -> dict[str, OnnxOutput]:
        from cnnctl.inference.onnx.graph import Graph
        from cnnctl.tasks.detection.onnx import FinalBoxes

        assert isinstance(graph, Graph)
        boxes = FinalBoxes(graph, network, len(self.names), self.min_confidence).add(outputs)
        return {"output": OnnxOutput(boxes, np.float32, self.shape)}
